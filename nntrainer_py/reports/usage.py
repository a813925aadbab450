"""Who holds the bytes of a plan. Sizes are aligned as the planner aligns them, so they add up to its figures."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nntrainer_py.memory.packing import aligned
from nntrainer_py.memory.plan import Plan, shared_buffers
from nntrainer_py.program.program import Call
from nntrainer_py.program.tensor import Purpose, Storage


class Peak(NamedTuple):
    """The first moment at which the most bytes are alive."""

    call: Call | None  # None in a program without calls
    alive: dict[Storage, int]  # with their bytes, largest first; they sum to the plan's lower bound


def planned_bytes(plan: Plan, storage: Storage) -> int:
    return aligned(plan.target.nbytes(storage))


def bytes_by_layer(plan: Plan, persistent: Sequence[Storage]) -> dict[str, Counter[Purpose]]:
    """What each layer asks for during a step. A tensor that overwrites another asks for nothing."""
    layers: dict[str, Counter[Purpose]] = defaultdict(Counter)
    for storage in (*persistent, *plan.lifetimes):
        if storage not in plan.program.aliases:
            layers[storage.layer][storage.purpose] += planned_bytes(plan, storage)
    return layers


def find_peak(plan: Plan, persistent: Sequence[Storage]) -> Peak:
    calls = plan.program.calls
    buffers, buffer_of = shared_buffers(plan.program, plan.lifetimes, plan.target)
    changes = [0] * (len(calls) + 2)
    for buffer in buffers:
        changes[buffer.first_use] += aligned(buffer.nbytes)
        changes[buffer.end] -= aligned(buffer.nbytes)
    live_bytes = list(accumulate(changes))
    moment = live_bytes.index(max(live_bytes))
    # Lifetimes come in order of first use, so of a chain of aliases the one written last remains.
    holders = {
        buffer_of[storage]: storage
        for storage, (first_use, _) in plan.lifetimes.items()
        if first_use <= moment < buffers[buffer_of[storage]].end
    }
    alive = {storage: planned_bytes(plan, storage) for storage in persistent}
    alive |= {storage: aligned(buffers[at].nbytes) for at, storage in holders.items()}
    return Peak(calls[moment] if calls else None, dict(sorted(alive.items(), key=lambda item: -item[1])))
