"""The Store holds what outlives a step: weights, optimizer state and the clock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from math import prod

import numpy as np

from nntrainer_py.backends.base import Array, Backend
from nntrainer_py.memory.plan import persistent_offsets
from nntrainer_py.program.state import State
from nntrainer_py.program.tensor import Tensor
from nntrainer_py.randomness import derive_key

_PIECE = 1 << 15  # values that are initialized, read or written at a time


def pieces(array: Array, start: int = 0) -> Iterator[tuple[int, Array]]:
    """Small views that cover an array in row-major order, each with the position of its first value."""
    row = prod(array.shape[1:])
    if row > _PIECE:
        for i in range(len(array)):
            yield from pieces(array[i], start + i * row)
    else:
        for i in range(0, len(array), _PIECE // row):
            yield start + i * row, array[i : i + _PIECE // row]


class Store:
    """A tensor may lie in the arena, in a file or on a device, so it is opened as an array, one at a time.

    The array has the tensor's shape and any strides, and holds only within the `with` block.
    A weight's first values are drawn when it is first read, and so not at all if it is loaded.
    """

    def __init__(self, state: State, backend: Backend, seed: int) -> None:
        self.state = state
        self.seed = seed
        self._backend = backend
        self._offsets, self._nbytes = persistent_offsets(state.storages(), backend.target)
        self._undrawn = {weight.tensor.storage: weight for weight in state.weights.values()}

    def reading(self, tensor: Tensor) -> AbstractContextManager[Array]:
        if weight := self._undrawn.get(tensor.storage):
            key = derive_key(self.seed, weight.layer, weight.name)
            with self.writing(weight.tensor) as array:
                for start, piece in pieces(array):
                    piece[...] = weight.initializer(key, np.arange(start, start + piece.size).reshape(piece.shape))
        return self._opened(tensor, writes=False)

    @contextmanager
    def writing(self, tensor: Tensor) -> Iterator[Array]:
        """The block must write all of the array."""
        with self._opened(tensor, writes=True) as array:
            yield array
        self._undrawn.pop(tensor.storage, None)

    def prepare(self) -> None:
        """Before a step: draw the weights that nobody has loaded."""
        for weight in list(self._undrawn.values()):
            with self.reading(weight.tensor):
                pass

    @property
    def steps_done(self) -> int:
        with self.reading(self.state.clock) as clock:
            return int(clock[0])

    @steps_done.setter
    def steps_done(self, count: int) -> None:
        with self.writing(self.state.clock) as clock:
            clock[...] = count, self.seed

    def reset_optimizer(self) -> None:
        self.steps_done = 0
        slots = (slot for weight in self.state.weights.values() for slot in weight.slots.values())
        start = min((self._offsets[slot.storage] for slot in slots), default=self._nbytes)
        self._backend.arena.zero(start, self._nbytes)

    def reserve(self, arena_bytes: int) -> None:
        """Have an arena of at least this size. A new one ends the life of all that was bound."""
        arena = self._backend.arena
        if (before := arena.nbytes) < arena_bytes:
            arena.grow(arena_bytes, keep=self._nbytes)
            if not before:
                self.steps_done = 0

    def _opened(self, tensor: Tensor, writes: bool) -> AbstractContextManager[Array]:
        self.reserve(self._nbytes)
        return self._backend.opened(tensor, self._offsets[tensor.storage], writes)
