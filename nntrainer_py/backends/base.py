"""What a backend offers."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

from nntrainer_py.backends.arena import Arena
from nntrainer_py.memory.plan import Plan
from nntrainer_py.program.program import Call, Target
from nntrainer_py.program.tensor import Tensor


class Status(IntEnum):
    """What a kernel returns."""

    OK = 0
    NOT_FINITE = 1
    BAD_INDEX = 2
    SHORT_SCRATCH = 3


class StepStopped(Exception):
    """A kernel did not return OK, and no later call has run."""

    def __init__(self, call: Call, status: Status) -> None:
        super().__init__(f"{status.name} in {call.layer}: {call}")
        self.call = call
        self.status = status


class Executable(ABC):
    """A plan whose calls are bound to their addresses."""

    @abstractmethod
    def run(self, start: int = 0, stop: int | None = None) -> None:
        """Replay the calls in [start, stop)."""

    @abstractmethod
    def timed_run(self) -> list[float]:
        """Replay all calls, and give the seconds that each took."""


class Backend(ABC):
    name: str
    target: Target

    def __init__(self) -> None:
        self.arena = Arena()

    @abstractmethod
    def bind(self, plan: Plan) -> Executable:
        """The result holds until the arena grows."""

    def view(self, tensor: Tensor, offset: int) -> NDArray[Any]:
        """The tensor whose storage lies at `offset`, as an array."""
        return self.arena.view(tensor, offset, self.target.float_bytes)
