"""Activations and dropout."""

from collections.abc import Callable
from typing import Any

from nntrainer_py import ops
from nntrainer_py.config.keys import FRACTION, Key
from nntrainer_py.errors import ConfigError
from nntrainer_py.layers.base import ACTIVATION, ACTIVATIONS, SOFTMAX_AXIS, Layer, register_layer
from nntrainer_py.program.functions import FUNCTIONS, PYTHON_FUNCTIONS, PythonFunction
from nntrainer_py.program.manager import Manager
from nntrainer_py.program.var_grad import VarGrad


def register_activation(
    name: str, function: Callable[[Any], Any], derivative: Callable[[Any], Any], *, from_output: bool = True
) -> None:
    """Make `activation = name` available to configs.

    Both functions map a numpy array to one of the same shape, element by element. `derivative` is given the
    activation's output, which lets that overwrite the input; with `from_output=False` it is given the input.
    """
    name = name.lower()
    if name in (*FUNCTIONS, "softmax"):
        raise ConfigError(f"the activation '{name}' is built in; choose another name")
    if name not in PYTHON_FUNCTIONS:
        ACTIVATIONS.append(name)
    PYTHON_FUNCTIONS[name] = PythonFunction(function, derivative, from_output)


def as_rows(x: VarGrad) -> VarGrad:
    return ops.reshape(x, (x.shape[0], 1, 1, x.value.size // x.shape[0]))


def activate(x: VarGrad, activation: str, softmax_axis: str = "3") -> VarGrad:
    if activation != "softmax":
        return ops.apply(x, activation)
    if softmax_axis == "all":
        return ops.reshape(ops.softmax(as_rows(x)), x.shape)
    return ops.softmax(x, int(softmax_axis) - 4)


@register_layer("activation")
class Activation(Layer):
    """Applies a function to each value, or softmax along an axis."""

    activation = Key(ACTIVATION, "The function.")
    axis = Key(SOFTMAX_AXIS, "The axis over which softmax sums; the same as `softmax_axis`.", None)

    def forward(self, m: Manager, x: VarGrad) -> VarGrad:
        return activate(x, self.activation, self.axis or self.softmax_axis)


@register_layer("dropout")
class Dropout(Layer):
    """In training, zeroes each value with probability p and scales the rest by 1 / (1 - p)."""

    dropout_rate = Key(FRACTION, "p. Rates up to 0.001 count as 0.", "0")

    def forward(self, m: Manager, x: VarGrad, *more: VarGrad) -> list[VarGrad]:
        return [ops.dropout(each, self.dropout_rate) for each in (x, *more)]
