"""Pooling."""

from nntrainer_py import ops
from nntrainer_py.config.keys import BOOLEAN, PAIR, Key, choice
from nntrainer_py.layers.base import Layer, register_layer
from nntrainer_py.layers.padding import PADDING_2D, padded
from nntrainer_py.program.manager import Manager
from nntrainer_py.program.var_grad import VarGrad


@register_layer("pooling2d")
class Pooling2D(Layer):
    """The maximum or the mean of each window, or of the whole image (C:1:1).

    Of equal maxima, `max` gives the derivative to the first, and `global_max` shares it.
    """

    pooling = Key(choice("max", "average", "global_max", "global_average"), "What to take.")
    pool_size = Key(PAIR, "The size of a window. The global kinds ignore it.", None)
    stride = Key(PAIR, "The step between windows.", "1,1")
    padding = Key(PADDING_2D, "Cells around the input, which no maximum or mean counts.", "valid")
    count_padding = Key(BOOLEAN, "Count the padding after all, as zeros.", "false")

    def forward(self, m: Manager, x: VarGrad) -> VarGrad:
        if self.pooling.startswith("global"):
            if self.stride != (1, 1) or self.padding not in ("valid", (0, 0, 0, 0)):
                raise self.error(f"{self.pooling} pooling takes no stride and no padding", "pooling")
            return (ops.reduce_max if self.pooling == "global_max" else ops.reduce_mean)(x, (2, 3))
        if self.pool_size is None:
            raise self.error(f"the key 'pool_size' is missing; it takes {PAIR.expected}")
        window = padded(ops.Window(self.pool_size, self.stride), self.padding, x.shape[2:])
        if not self.count_padding:
            return ops.pool(x, self.pooling, window)
        if self.pooling == "average":
            return ops.pool(x, "padded_average", window)
        for axis in (0, 1):
            x = ops.pad(x, 2 + axis, window.before[axis], window.after[axis])
        return ops.pool(x, "max", ops.Window(self.pool_size, self.stride))
