"""The search for the quickest plan that fits.

For each number of tiles, from none upwards, tensors are evicted round by round until the peak fits. The plan
with the lowest estimated time wins. The work is counted in calls, never in seconds, so the same room always
gives the same plan.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nntrainer_py.budget.cost import seconds
from nntrainer_py.budget.eviction import Round
from nntrainer_py.budget.swapping import keep_in_file, overlap_transfers
from nntrainer_py.memory.packing import live_bytes
from nntrainer_py.memory.plan import Plan, derive_lifetimes, make_plan, persistent_offsets, shared_buffers
from nntrainer_py.passes import Optimizations, alias, schedule, simplify
from nntrainer_py.passes.tile import tile
from nntrainer_py.program.program import Program, Target
from nntrainer_py.program.tensor import Storage

_MOST_CALLS = 12_000
_MOST_ROUNDS = 60
_WORK = 40_000  # calls that the rounds for one number of tiles may go through
_PACKING_ATTEMPTS = 4


class _Candidate(NamedTuple):
    program: Program
    swapped: frozenset[Storage]
    live: NDArray[np.int64]  # the bytes alive at each call

    @property
    def peak(self) -> int:
        return int(self.live.max())


@dataclass
class Search:
    recorded: Program
    batch_size: int
    persistent: Sequence[Storage]
    target: Target
    optimizations: Optimizations
    may_swap: bool = False
    swapped: frozenset[Storage] = frozenset()  # the persistent storages that live in the file already
    bytes_per_call: int = 0  # what a call takes outside the arena, which counts against the room too

    def __post_init__(self) -> None:
        self._simplified = simplify(self.recorded, self.optimizations)

    def needs(self, plan: Plan) -> int:
        return plan.arena_bytes + self.bytes_per_call * len(plan.program.calls)

    def unconstrained(self) -> Plan:
        return self._finish(next(self._tilings(0))[1], None)

    def within(self, room: int) -> Plan:
        """If nothing fits, the plan that needs the least, which a search for that much room is sure to match."""
        best: Plan | None = None
        for _, start in self._tilings(room):
            if best and seconds(start.program) >= seconds(best.program):
                break
            plan = self._fit(start, room)
            if plan and (not best or seconds(plan.program) < seconds(best.program)):
                best = plan
        return best or self.smallest()

    def smallest(self) -> Plan:
        def estimate(candidate: _Candidate) -> int:
            return candidate.peak + self.bytes_per_call * len(candidate.program.calls)

        lowest: _Candidate | None = None
        for tiles, start in self._tilings(0):
            if lowest and (tiles.bit_length() % 2 == 0 and tiles < self.batch_size):
                continue  # every other doubling is enough to find the floor
            candidate = self._evict(start, 0)
            if lowest and estimate(candidate) >= estimate(lowest):
                break
            lowest = candidate
        assert lowest
        return self._finish(lowest, None)

    def _tilings(self, room: int) -> Iterator[tuple[int, _Candidate]]:
        # A region is left whole if its tensors would take little of the room that the weights leave.
        spare = max(room - (0 if self.may_swap else persistent_offsets(self.persistent, self.target)[1]), 0)
        least_elements = spare // 4 // self.target.float_bytes
        tiles, program = 1, self._simplified
        while True:
            scheduled = keep_in_file(schedule(program, self.target, self.optimizations), self.swapped)
            yield tiles, self._measure(scheduled, self.swapped)
            if tiles >= self.batch_size or 2 * len(program.calls) > _MOST_CALLS:
                return
            tiles = min(2 * tiles, self.batch_size)
            program = tile(self._simplified, self.batch_size, tiles, least_elements)
            if len(program.calls) == len(self._simplified.calls):
                return

    def _fit(self, candidate: _Candidate, room: int) -> Plan | None:
        margin = 0  # for what packing wastes
        for _ in range(_PACKING_ATTEMPTS):
            limit = room - margin - self.bytes_per_call * len(candidate.program.calls)
            candidate = self._evict(candidate, limit)
            if candidate.peak > limit:
                return None
            plan = self._finish(candidate, limit)
            if self.needs(plan) <= room:
                return plan
            margin += max(self.needs(plan) - room, limit - candidate.peak + 1, room // 100)
        return None

    def _evict(self, candidate: _Candidate, limit: int) -> _Candidate:
        """The first candidate within the limit, or else the lowest that was seen."""
        lowest, work = candidate, 0
        for _ in range(_MOST_ROUNDS):
            work += len(candidate.program.calls)
            if candidate.peak <= limit or work > _WORK:
                break
            # A goal that is out of reach is approached in stages, since choices made for it blindly are poor.
            goal = max(limit, candidate.peak * 2 // 3)
            resident = [storage for storage in self.persistent if storage not in candidate.swapped]
            result = Round(candidate.program, candidate.live, self.target, self.may_swap).run(goal, resident)
            if result is None:
                break
            candidate = self._measure(result[0], candidate.swapped | result[1])
            lowest = min(lowest, candidate, key=lambda each: each.peak)
        return lowest

    def _measure(self, program: Program, swapped: frozenset[Storage]) -> _Candidate:
        aliased = alias(program, self.optimizations)
        lifetimes = derive_lifetimes(aliased, self.optimizations.unshared)
        transient = live_bytes(shared_buffers(aliased, lifetimes, self.target)[0])
        live = np.zeros(len(program.calls) + 1, np.int64)
        live[: len(transient)] = transient
        base = persistent_offsets([s for s in self.persistent if s not in swapped], self.target)[1]
        return _Candidate(program, swapped, live + base)

    def _finish(self, candidate: _Candidate, limit: int | None) -> Plan:
        """With a limit, what it leaves free goes to reading ahead. Half of it does, since packing needs slack too."""
        program = candidate.program
        if self.may_swap:
            room = np.maximum((limit or 0) - candidate.live, 0) // 2
            program = overlap_transfers(replace(program, aliases={}), room, self.target)
        program = alias(program, self.optimizations)
        return make_plan(program, self.persistent, self.target, self.optimizations.unshared, candidate.swapped)
