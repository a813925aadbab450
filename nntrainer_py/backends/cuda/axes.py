"""Index spaces, as the kernels walk them."""

import struct
from collections.abc import Mapping, Sequence
from math import prod

from nntrainer_py.errors import BackendError
from nntrainer_py.program.tensor import MAX_RANK, Tensor

MOST_ELEMENTS = 2**31 - 1  # kernels count in 32 bits


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def check_size(elements: int) -> None:
    if elements > MOST_ELEMENTS:
        raise BackendError(
            f"the cuda backend takes tensors of up to {MOST_ELEMENTS:,} elements, and this model has one of "
            f"{elements:,}; set a budget, or lower the batch size"
        )


def words(*numbers: int) -> bytes:
    """32-bit integers, signed or not."""
    return struct.pack(f"{len(numbers)}I", *(number % 2**32 for number in numbers))


class Axes:
    """A shape, and the strides of several named things over it, with the innermost axis first.

    The axes are ordered as they lie in memory for `lead`. Neighbours merge where all strides allow it, since each
    axis that is left costs every thread a division.
    """

    def __init__(self, shape: Sequence[int], strides: Mapping[str, Sequence[int]], lead: str) -> None:
        self.count = prod(shape)
        check_size(self.count)
        self.sizes: list[int] = []
        self.steps: dict[str, list[int]] = {name: [] for name in strides}
        kept = [axis for axis in reversed(range(len(shape))) if shape[axis] != 1]
        for axis in sorted(kept, key=lambda axis: abs(strides[lead][axis]) or MOST_ELEMENTS):
            if self.sizes and all(strides[name][axis] == s[-1] * self.sizes[-1] for name, s in self.steps.items()):
                self.sizes[-1] *= shape[axis]
                continue
            self.sizes.append(shape[axis])
            for name, steps in self.steps.items():
                steps.append(strides[name][axis])

    @classmethod
    def of(
        cls, tensors: Mapping[str, Tensor], lead: str, axes: Sequence[int] | None = None, **counters: Sequence[int]
    ) -> "Axes":
        """Some axes of tensors that have the rank of `lead`, or all of them. `counters` are further strides."""
        shape = tensors[lead].shape
        axes = range(len(shape)) if axes is None else axes
        strides = {name: tensor.strides for name, tensor in tensors.items()} | counters
        return cls([shape[a] for a in axes], {name: [s[a] for a in axes] for name, s in strides.items()}, lead)

    def innermost(self, name: str) -> int:
        """The step of `name` along the innermost axis; 0 if there is none."""
        return next(iter(self.steps.get(name, ())), 0)

    def is_closer(self, other: "Axes", name: str) -> bool:
        """Whether neighbours along these axes lie closer together in `name` than those along the other's."""
        return (abs(self.innermost(name)) or MOST_ELEMENTS) <= (abs(other.innermost(name)) or MOST_ELEMENTS)

    # As the structs of csrc/common.cuh.

    @property
    def space(self) -> bytes:
        return words(self.count, len(self.sizes), *self.sizes, *[1] * (MAX_RANK - len(self.sizes)))

    def strides(self, name: str) -> bytes:
        steps = self.steps.get(name, [])
        return words(*steps, *[0] * (MAX_RANK - len(steps)))

    def counter(self, name: str, start: int = 0) -> bytes:
        return words(start) + self.strides(name)
