"""Dense layers and embeddings."""

from nntrainer_py import ops
from nntrainer_py.config.keys import COUNT, NAME, POSITIVE, SHAPE, Key, Kind, choice
from nntrainer_py.layers.base import WeightedLayer, expect_shape, register_layer
from nntrainer_py.program.manager import Manager
from nntrainer_py.program.var_grad import VarGrad


@register_layer("fully_connected")
class FullyConnected(WeightedLayer):
    """y = x @ weight + bias on the last axis: C:H:W gives C:H:unit. It does not flatten.

    With LoRA it adds (lora_alpha / lora_rank) * x @ A @ B, and only A and B train.
    """

    unit = Key(COUNT, "The width of the output.")
    lora_rank = Key(COUNT, "The rank of a LoRA adapter.", None)
    lora_alpha = Key(POSITIVE, "Scales the adapter; by default equal to its rank.", None)

    def forward(self, m: Manager, x: VarGrad) -> VarGrad:
        width, rank = x.shape[3], self.lora_rank
        weight = self.weight(m, "weight", (width, self.unit), trainable=not rank)
        y = ops.linear(x, weight, self.bias(m, "bias", (self.unit,), trainable=not rank))
        if not rank:
            return y
        down = m.weight("lora_a", (width, rank), "zeros")
        up = m.weight("lora_b", (rank, self.unit), "lecun_normal")
        narrow = ops.multiply(ops.linear(x, down), (self.lora_alpha or rank) / rank)
        return ops.add(y, ops.linear(narrow, up))


@register_layer("embedding")
class Embedding(WeightedLayer):
    """Looks each index up in a table: 1:1:L gives 1:L:out_dim. Indices count from 0, and are truncated."""

    in_dim = Key(COUNT, "The number of rows of the table.")
    out_dim = Key(COUNT, "The width of a row.")

    def forward(self, m: Manager, x: VarGrad) -> VarGrad:
        expect_shape(x, "1:1:L")
        if self.in_dim > 2**24:
            raise self.error("in_dim can be 16777216 at most, since indices are 32-bit floats", "in_dim")
        table = self.weight(m, "table", (self.in_dim, self.out_dim))
        return ops.gather(ops.reshape(table, (1, 1, *table.shape)), 2, ops.permute(x, (0, 1, 3, 2)))


@register_layer("weight")
class WeightLayer(WeightedLayer):
    """Outputs a tensor of weights, the same for each sample. As in nntrainer it has an input, which it ignores."""

    dim = Key(
        Kind(SHAPE.expected, lambda text: SHAPE.parse(text.replace(",", ":"))),  # a list arrives with commas
        "The shape of the tensor; by default that of the input.",
        None,
    )
    weight_name = Key(NAME, "Its name among the weights.", "weight")
    tensor_dtype = Key(choice("fp32"), "The only type there is.", "fp32")

    def forward(self, m: Manager, x: VarGrad) -> VarGrad:
        shape = self.dim or x.shape[1:]
        return ops.broadcast(self.weight(m, self.weight_name, (1, *shape)), (x.shape[0], *shape))
