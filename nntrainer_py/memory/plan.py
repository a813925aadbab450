"""From a program to offsets: lifetimes are read off the calls, packed, and checked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nntrainer_py.memory.checker import check
from nntrainer_py.memory.packing import Buffer, aligned, lower_bound, pack
from nntrainer_py.program.program import Program, Target
from nntrainer_py.program.tensor import Purpose, Storage


@dataclass(frozen=True)
class Plan:
    """Persistent storages lie at the start of the arena, at the same offsets in every plan of a model."""

    program: Program
    target: Target
    offsets: dict[Storage, int]  # in bytes, for every storage of the program
    lifetimes: dict[Storage, tuple[int, int]]  # of transient storages: [first_use, end), in calls
    persistent_bytes: int
    arena_bytes: int
    lower_bound_bytes: int


def persistent_offsets(storages: Sequence[Storage], target: Target) -> tuple[dict[Storage, int], int]:
    offsets, end = {}, 0
    for storage in storages:
        offsets[storage] = end
        end += aligned(target.nbytes(storage))
    return offsets, end


def derive_lifetimes(program: Program, unshared: Collection[Purpose] = ()) -> dict[Storage, tuple[int, int]]:
    """From the first call that touches a storage to just after the last one."""
    end = len(program.calls) + 1  # the results are read at the last moment
    lifetimes = {tensor.storage: (0, 1) for tensor in program.batch}
    for position, call in enumerate(program.calls):
        for tensor in call.tensors.values():
            if tensor.storage.transient:
                lifetimes[tensor.storage] = (lifetimes.get(tensor.storage, (position,))[0], position + 1)
    for storage in program.result_storages:
        if storage.transient:
            lifetimes[storage] = (lifetimes[storage][0], end)
    return {s: (0, end) if s.purpose in unshared else span for s, span in lifetimes.items()}


def shared_buffers(
    program: Program, lifetimes: dict[Storage, tuple[int, int]], target: Target
) -> tuple[list[Buffer], dict[Storage, int]]:
    """One buffer for each chain of aliases, and the index of each storage's buffer."""
    buffers: list[Buffer] = []
    index: dict[Storage, int] = {}
    for storage, (first_use, end) in lifetimes.items():  # in order of first use, so sources come first
        if storage in program.aliases:
            index[storage] = at = index[program.aliases[storage]]
            buffers[at] = buffers[at]._replace(end=max(end, buffers[at].end))
        else:
            index[storage] = len(buffers)
            buffers.append(Buffer(target.nbytes(storage), first_use, end))
    return buffers, index


def make_plan(
    program: Program, persistent: Sequence[Storage], target: Target, unshared: Collection[Purpose] = ()
) -> Plan:
    offsets, base = persistent_offsets(persistent, target)
    lifetimes = derive_lifetimes(program, unshared)
    buffers, index = shared_buffers(program, lifetimes, target)
    packed = pack(buffers)
    offsets |= {storage: base + packed[at] for storage, at in index.items()}
    for call in program.calls:
        offsets |= {t.storage: offsets[t.storage.home] for t in call.outputs.values() if t.storage.home}
    height = max((offset + aligned(b.nbytes) for offset, b in zip(packed, buffers, strict=True)), default=0)
    check(program, offsets, base + height, target)
    return Plan(program, target, offsets, lifetimes, base, base + height, base + lower_bound(buffers))
