"""Attention, a block of scores at a time: products, with `attention_weights` of csrc/softmax.cu between them."""

from collections.abc import Iterator
from itertools import product as cartesian

from nntrainer_py.backends.cuda.bind.elementwise import add_elementwise
from nntrainer_py.backends.cuda.bind.products import add_product
from nntrainer_py.backends.cuda.bind.reductions import Reduction
from nntrainer_py.backends.cuda.launches import Launches, Scratch
from nntrainer_py.backends.cuda.products import matmul
from nntrainer_py.backends.cuda.tuning import attention_block
from nntrainer_py.program.program import Call
from nntrainer_py.program.tensor import Tensor, dense_strides


class _Block:
    """Some samples, heads and queries, with all the keys."""

    def __init__(self, launches: Launches, call: Call, ranges: tuple[range, ...]) -> None:
        self._launches, self._call, self._ranges = launches, call, ranges
        self.scratch = Scratch(call)
        self.scores_shape = (*map(len, ranges), call.inputs["k"].shape[2])
        self.is_first, self.is_last = ranges[2].start == 0, ranges[2].stop == call.inputs["q"].shape[2]

    def _cut(self, name: str, axes: int) -> Tensor:
        tensor = self._call.tensors[name]
        for axis, indices in enumerate(self._ranges[:axes]):
            tensor = tensor.slice(axis, indices.start, indices.stop)
        return tensor

    def by_query(self, name: str) -> Tensor:
        return self._cut(name, 3)

    def by_key(self, name: str) -> Tensor:
        return self._cut(name, 2)

    def weights(self, derivatives: Tensor | None = None) -> Tensor:
        """After dropout. `derivatives`, those of the weights, become those of the scores."""
        launches, call, settings = self._launches, self._call, self._call.attributes
        scores = self.scratch.take(self.scores_shape)
        mask = {"add": self.by_query("mask")} if "mask" in call.inputs else {}
        add_product(launches, matmul(scores, self.by_query("q"), self.by_key("k").T, mask, alpha=settings["alpha"]))

        numbering = dense_strides((*call.inputs["q"].shape[:3], self.scores_shape[3]))
        first = settings["first"] + sum(r.start * step for r, step in zip(self._ranges, numbering, strict=False))
        tensors = {"scores": scores} | ({"derivatives": derivatives} if derivatives else {})
        r = Reduction(launches, tensors, "scores", [3], 1, query=(0, 0, 1, 0), position=numbering)
        r.add(
            "attention_weights", r.terms.count, r.per_term("scores"), r.per_term("derivatives"),
            r.rows.counter("query", self._ranges[2].start), r.rows.counter("position", first),
            launches.dropout(call), int(settings["causal"]),
        )  # fmt: skip
        return scores


def _blocks(launches: Launches, call: Call) -> Iterator[_Block]:
    """The blocks of the same heads follow each other."""
    shape = call.inputs["q"].shape
    cuts = (
        [range(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, attention_block(shape, call.attributes["block_rows"]), strict=False)
    )
    return (_Block(launches, call, ranges) for ranges in cartesian(*cuts))


def forward(launches: Launches, call: Call) -> None:
    for block in _blocks(launches, call):
        add_product(launches, matmul(block.by_query("y"), block.weights(), block.by_key("v")))


def backward(launches: Launches, call: Call) -> None:
    """Each output may lie on its input. So dk and dv gather in scratch, and dq comes after the last use of q."""
    alpha = call.attributes["alpha"]
    for block in _blocks(launches, call):
        gathered = {name: block.scratch.take(block.by_key(name).shape) for name in ("dk", "dv") if name in call.outputs}
        dy, dscores = block.by_query("dy"), block.scratch.take(block.scores_shape)
        add_product(launches, matmul(dscores, dy, block.by_key("v").T))
        factors = {"dv": (block.weights(dscores).T, dy, 1.0), "dk": (dscores.T, block.by_query("q"), alpha)}
        for name, total in gathered.items():
            a, b, scale = factors[name]
            add_product(launches, matmul(total, a, b, {} if block.is_first else {"add": total}, alpha=scale))
        if "dq" in call.outputs:
            add_product(launches, matmul(block.by_query("dq"), dscores, block.by_key("k"), alpha=alpha))
        if block.is_last:
            for name, total in gathered.items():
                add_elementwise(launches, {"y": block.by_key(name), "x": total})
