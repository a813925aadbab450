"""A layer, a loss and an optimizer that the engine does not have. None needs a backward pass of its own."""

import nntrainer_py as nn
from nntrainer_py import ops
from nntrainer_py.extend import FRACTION, POSITIVE, Manager, Update, VarGrad


@nn.register_layer("prelu")
class ParametricRelu(nn.Layer):
    """y = x above zero and slope * x below it. Each column learns a slope of its own, starting at 0."""

    def forward(self, m: Manager, x: VarGrad) -> VarGrad:
        slope = m.weight("slope", (x.shape[3],), "zeros")
        above = ops.apply(x, "relu")
        return ops.add(above, ops.multiply(ops.subtract(x, above), slope))


@nn.register_layer("squared_hinge")
class SquaredHinge(nn.Loss):
    """Pushes the score of the right class above the margin, and the others below minus the margin."""

    margin = nn.Key(POSITIVE, "How far from zero each score should be.", "1")

    def losses(self, x: VarGrad, label: VarGrad) -> VarGrad:
        wrong_way = ops.add(ops.multiply(label, -2.0), 1.0)  # -1 for the right class, 1 for the others
        shortfall = ops.apply(ops.add(ops.multiply(x, wrong_way), self.margin), "relu")
        return ops.apply(shortfall, "pow", 2)


@nn.register_optimizer("rmsprop")
class RmsProp(nn.Optimizer):
    """w -= rate * g / (sqrt(s) + epsilon), where s is a moving mean of g * g."""

    rho = nn.Key(FRACTION, "The share of s that a step keeps.", "0.9")
    epsilon = nn.Key(POSITIVE, "Added to the root.", "1e-7")

    def update(self, update: Update) -> None:
        gradient, old = update.gradient, update.state("mean_square")
        square = ops.multiply(ops.multiply(gradient, gradient), 1 - self.rho)
        mean_square = update.assign(old, ops.add(ops.multiply(old, self.rho), square))
        direction = ops.divide(gradient, ops.add(ops.apply(mean_square, "sqrt"), self.epsilon))
        update.assign(update.weight, ops.subtract(update.weight, ops.multiply(direction, update.rate)))
