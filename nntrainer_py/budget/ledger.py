"""How much of a limit on the whole process is left for a plan."""

from nntrainer_py.backends.base import Backend
from nntrainer_py.config.settings import ModelSettings
from nntrainer_py.errors import BudgetError, Place
from nntrainer_py.memory.process import available_bytes, resident_bytes

MIB = 1 << 20

# What a run touches outside the arena once it is planned: buffers for data and weights, the threads' stacks,
# and code that is paged in on first use. The numpy backend's temporaries are not covered.
ALLOWANCE_BYTES = 3 * MIB
SWAP_ALLOWANCE_BYTES = 2 * MIB
BYTES_PER_BOUND_CALL = 1500
BYTES_PER_PLANNED_CALL = 2500


class Ledger:
    """The limit is the user's budget, or else the memory that is available. On a device, it is of the device's."""

    def __init__(self, settings: ModelSettings, backend: Backend, swaps: bool) -> None:
        self.budget = settings.memory_budget
        self._place = settings.place("memory_budget") if self.budget else Place(settings.place().file)
        self._backend = backend
        self._swaps = swaps
        self._outside = 0
        self.bytes_per_call = 0 if backend.target.on_device else BYTES_PER_BOUND_CALL

    def outside_arena(self) -> int:
        """What the process holds besides the arena, and what it will touch there."""
        backend = self._backend
        if backend.target.on_device:
            return backend.memory_outside_arena()
        touched = backend.arena.touched_bytes()
        if touched or not backend.arena.nbytes:  # else the system does not tell, and the last figure stands
            self._outside = resident_bytes() - touched
        return self._outside + ALLOWANCE_BYTES + SWAP_ALLOWANCE_BYTES * self._swaps

    def room(self, promised: int) -> int:
        """What is left besides `promised`. Whole MiB, so that small changes in the process change no plan."""
        backend = self._backend
        if self.budget:
            room = self.budget - self.outside_arena()
        elif backend.target.on_device:
            room = backend.memory_available() + backend.arena.nbytes
        else:
            room = available_bytes() + backend.arena.touched_bytes() - ALLOWANCE_BYTES
        return (room - promised) // MIB * MIB

    def refusal(self, what: str, needs: int, calls: int) -> BudgetError:
        """`needs` is the arena of the smallest plan, which has `calls` calls."""
        # The same run will also hold the plans for validation and for a short batch.
        margin = 2 * MIB + (
            0 if self._backend.target.on_device else 2 * calls * (BYTES_PER_PLANNED_CALL + BYTES_PER_BOUND_CALL)
        )
        outside = self.outside_arena()
        least = -(-(outside + needs + margin) // MIB)
        limit = (
            f"a budget of {self.budget / MIB:,.4g} MiB"
            if self.budget
            else f"the {(self.room(0) + outside) / MIB:,.0f} MiB that are available"
        )
        remedies = "lower the batch size or freeze layers"
        if not self._swaps and not self._backend.target.on_device:
            remedies = f"allow swapping with --swap-dir, {remedies}"
        return BudgetError(
            f"{what} does not fit in {limit}. The smallest budget that would do is {least}MiB, of which the "
            f"process takes {outside / MIB:.0f} MiB before any tensor. To need less, {remedies}",
            self._place,
            least * MIB,
        )
