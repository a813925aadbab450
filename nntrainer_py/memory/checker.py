"""Prove that a plan is safe, by playing it through on an arena that holds names instead of numbers.

The checker trusts nothing that the passes or the planner worked out: no lifetime and no alias. It sees
only the calls and the offsets. Each read must find, whole, the very storage that it names.
"""

from bisect import bisect_left
from collections.abc import Mapping

from nntrainer_py.program.program import Call, Program, Target
from nntrainer_py.program.tensor import Storage, Tensor


class PlanError(AssertionError):
    """A fault in nntrainer-py itself. It is raised before anything runs."""


class _Arena:
    def __init__(self, offsets: Mapping[Storage, int], nbytes: int, target: Target) -> None:
        self.offsets, self.nbytes, self.target = offsets, nbytes, target
        self.starts: list[int] = []  # sorted, for the storages that are intact
        self.intact: list[Storage] = []
        self.written: dict[Storage, int] = {}  # elements so far
        self.lost_to: dict[Storage, Storage] = {}

    def span(self, storage: Storage) -> tuple[int, int]:
        return self.offsets[storage], self.offsets[storage] + self.target.nbytes(storage)

    def write(self, storage: Storage, elements: int) -> None:
        if storage in self.lost_to:
            raise PlanError(f"{storage.name} is half overwritten by {self.lost_to[storage].name}")
        if storage not in self.written:
            start, end = self.span(storage)
            if start < 0 or end > self.nbytes:
                raise PlanError(f"{storage.name} lies outside the arena")
            if storage.home and start != self.offsets[storage.home]:
                raise PlanError(f"the new value of {storage.name} is not where the next step looks for it")
            low, high = bisect_left(self.starts, start), bisect_left(self.starts, end)
            if low and self.span(self.intact[low - 1])[1] > start:
                low -= 1
            for victim in self.intact[low:high]:
                if not victim.transient and (victim.home or victim) is not storage.home:
                    raise PlanError(f"{storage.name} overwrites {victim.name}, which outlives the step")
                self.lost_to[victim] = storage
            self.starts[low:high], self.intact[low:high] = [start], [storage]
        self.written[storage] = self.written.get(storage, 0) + elements
        if self.written[storage] > storage.size:
            raise PlanError(f"{storage.name} is written twice")

    def read(self, storage: Storage) -> None:
        if storage in self.lost_to:
            raise PlanError(f"{storage.name} is read after {self.lost_to[storage].name} overwrote it")
        if self.written.get(storage) != storage.size:
            raise PlanError(f"{storage.name} is read before all of it is written")


def check(program: Program, offsets: Mapping[Storage, int], arena_bytes: int, target: Target) -> None:
    arena = _Arena(offsets, arena_bytes, target)
    for storage in sorted((s for s in offsets if s.persistent), key=offsets.__getitem__):
        arena.write(storage, storage.size)
    for tensor in program.batch:
        arena.write(tensor.storage, tensor.size)
    for call in program.calls:
        try:
            _check_call(call, arena)
        except PlanError as error:
            raise PlanError(f"{error}, in {call.layer}: {call}") from None
    for tensor in program.results.values():
        arena.read(tensor.storage)


def _check_call(call: Call, arena: _Arena) -> None:
    kernel = call.kernel
    for name in (*kernel.outputs, *kernel.inputs):
        if name not in call.tensors and name not in kernel.optional:
            raise PlanError(f"the operand {name} is missing")
    for tensor in call.tensors.values():
        _check_bounds(tensor)
    for tensor in call.inputs.values():
        arena.read(tensor.storage)
    for output, written in call.outputs.items():
        start, end = arena.span(written.storage)
        for name, other in call.tensors.items():
            other_start, other_end = arena.span(other.storage)
            if name == output or end <= other_start or other_end <= start:
                continue
            if name not in kernel.in_place.get(output, ()) or start != other_start or not other.same_view(written):
                raise PlanError(f"{output} overlaps {name}, which the kernel does not allow")
        arena.write(written.storage, written.distinct)


def _check_bounds(tensor: Tensor) -> None:
    last = tensor.offset + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.strides, strict=True))
    if tensor.offset < 0 or min(tensor.strides) < 0 or last >= tensor.storage.size:
        raise PlanError(f"a view reaches outside {tensor.storage.name}")
