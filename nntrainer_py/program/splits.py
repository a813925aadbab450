"""The ways in which each kernel's work can be cut into independent pieces.

A split names an axis for some operands. Calling the kernel on matching slices of those, with the other inputs
whole, gives slices of the outputs that it names. An output that it does not name is the sum of the pieces.
"""

from collections.abc import Iterator
from math import prod

from nntrainer_py.program import kernels as k
from nntrainer_py.program.program import Call

Split = dict[str, int]

_SHARED = ("clock", "w", "scratch")  # by all samples
_BY_ANY_AXIS = (k.FILL, k.PYTHON_FUNCTION, k.CHECK_INDEX, k.SOFTMAX, k.SOFTMAX_BACKWARD, k.SOFTMAX_LOSS)
_BY_FIRST_AXIS = (
    *(k.DROPOUT, k.UNIFORM, k.CONVOLVE, k.CONVOLVE_BACKWARD, k.POOL, k.POOL_BACKWARD),
    *(k.RECURRENT, k.RECURRENT_BACKWARD, k.ATTENTION, k.ATTENTION_BACKWARD),
)
_OVER_LAST_AXIS = (k.SOFTMAX, k.SOFTMAX_BACKWARD, k.SOFTMAX_LOSS)


def splits(call: Call) -> Iterator[Split]:
    kernel, tensors = call.kernel, call.tensors
    rank = min(len(tensor.shape) for tensor in tensors.values())
    is_linear = call.attributes.get("function") == "none" and not tensors.keys() & set(k.EPILOGUE_INPUTS)
    if kernel.elementwise or kernel in _BY_ANY_AXIS:
        counts_columns = kernel in _OVER_LAST_AXIS or (kernel is k.FILL and call.attributes["step"])
        yield from (dict.fromkeys(tensors, axis) for axis in range(rank - bool(counts_columns)))
    elif kernel in _BY_FIRST_AXIS:
        shared = (*_SHARED, "bias") if kernel is k.RECURRENT else _SHARED
        yield {name: 0 for name in tensors if name not in shared}
    elif kernel in (k.SUMS, k.MOMENTS, k.MAXIMUM):
        for axis, size in enumerate(tensors["x"].shape):
            if next(iter(call.outputs.values())).shape[axis] == size:
                yield dict.fromkeys(tensors, axis)
            elif kernel is k.SUMS:
                yield dict.fromkeys(call.inputs, axis)
    elif kernel is k.MATMUL:
        yield from (dict.fromkeys(tensors, axis) for axis in range(rank - 2))
        yield {name: rank - 2 for name in tensors if name != "b"}
        if is_linear:
            yield {"a": rank - 1, "b": rank - 2}
    elif kernel is k.CONVOLVE_GRADIENT and is_linear:
        yield {"x": 0, "dy": 0}
    elif kernel in (k.GATHER, k.SCATTER):
        table = "x" if kernel is k.GATHER else "y"
        yield from ({name: axis + (name == table) for name in tensors} for axis in range(rank))


def draws_per_index(call: Call) -> int:
    """How many random positions each index of a call's first axis takes up."""
    tensors = call.tensors
    if "q" in tensors:
        return prod(tensors["q"].shape[1:3]) * tensors["k"].shape[2]
    return prod(tensors["states" if "states" in tensors else "y"].shape[1:])
