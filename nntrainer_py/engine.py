"""The Engine keeps a model's arena, and runs its steps there."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nntrainer_py.backends.base import Backend, Executable, Status, StepStopped
from nntrainer_py.compiler import Compiler, Step
from nntrainer_py.errors import DataError, Error, TrainingError
from nntrainer_py.memory.plan import Plan, persistent_offsets
from nntrainer_py.program.state import Weight
from nntrainer_py.program.tensor import Tensor
from nntrainer_py.randomness import derive_key

Array = NDArray[Any]

_PIECE = 1 << 15  # values that are initialized, read or written at a time
_KEPT_PLANS = 8


class Bound(NamedTuple):
    """A plan that is ready to run. The arrays are views of the arena, and hold until the next step."""

    plan: Plan
    executable: Executable
    batch: list[Array]
    results: dict[str, Array]


def pieces(array: Array, start: int = 0) -> Iterator[tuple[int, Array]]:
    """Small views that cover an array in row-major order, each with the position of its first value."""
    row = prod(array.shape[1:])
    if row > _PIECE:
        for i in range(len(array)):
            yield from pieces(array[i], start + i * row)
    else:
        for i in range(0, len(array), _PIECE // row):
            yield start + i * row, array[i : i + _PIECE // row]


class Engine:
    """Nothing is allocated until a weight or a step is asked for, and weights are drawn only if none are loaded."""

    def __init__(self, compiler: Compiler, backend: Backend, seed: int) -> None:
        self.compiler = compiler
        self.backend = backend
        self.state = compiler.graph.state
        self.seed = seed
        self.poison = False  # for tests: fill dead memory with NaN after each call
        self._offsets, self._persistent_bytes = persistent_offsets(self.state.storages(), backend.target)
        self._undrawn = dict.fromkeys(self.state.weights.values())
        self._plans: dict[Step, Plan] = {}
        self._bound: dict[Step, Bound] = {}

    def plan(self, step: Step) -> Plan:
        if step not in self._plans:
            if len(self._plans) == _KEPT_PLANS:
                self._bound.pop(oldest := next(iter(self._plans)), None)
                del self._plans[oldest]
            self._plans[step] = self.compiler.plan(step)
        return self._plans[step]

    def bind(self, step: Step) -> Bound:
        if step not in self._bound:
            plan = self.plan(step)
            self._reserve(plan.arena_bytes)
            batch = [self.backend.view(t, plan.offsets[t.storage]) for t in plan.program.batch]
            results = {name: self.backend.view(t, plan.offsets[t.storage]) for name, t in plan.program.results.items()}
            self._bound[step] = Bound(plan, self.backend.bind(plan), batch, results)
        while self._undrawn:
            self.values(next(iter(self._undrawn)))
        return self._bound[step]

    def run(self, step: Step, fill: Callable[[Sequence[Array]], None]) -> dict[str, Array]:
        """Have `fill` write the batch, replay the step, and give its results."""
        bound = self.bind(step)
        try:
            if self.poison:
                self._run_poisoned(bound, fill)
            else:
                fill(bound.batch)
                bound.executable.run()
        except StepStopped as stopped:
            raise self._explain(stopped) from None
        return bound.results

    # What outlives a step.

    def array(self, persistent: Tensor) -> Array:
        """A view of the arena, which holds until the next step is bound."""
        self._reserve(self._persistent_bytes)
        return self.backend.view(persistent, self._offsets[persistent.storage])

    def values(self, weight: Weight) -> Array:
        array = self.array(weight.tensor)
        if weight in self._undrawn:
            key = derive_key(self.seed, weight.layer, weight.name)
            for start, piece in pieces(array):
                piece[...] = weight.initializer(key, np.arange(start, start + piece.size).reshape(piece.shape))
            del self._undrawn[weight]
        return array

    def values_to_overwrite(self, weight: Weight) -> Array:
        self._undrawn.pop(weight, None)
        return self.array(weight.tensor)

    @property
    def steps_done(self) -> int:
        return int(self.array(self.state.clock)[0])

    @steps_done.setter
    def steps_done(self, count: int) -> None:
        self.array(self.state.clock)[0] = count

    def reset_optimizer(self) -> None:
        self.steps_done = 0
        slots = (slot for weight in self.state.weights.values() for slot in weight.slots.values())
        start = min((self._offsets[slot.storage] for slot in slots), default=self._persistent_bytes)
        self.backend.arena.zero(start, self._persistent_bytes)

    def _reserve(self, nbytes: int) -> None:
        if nbytes > len(self.backend.arena.bytes):
            self._bound.clear()
            self.backend.arena.grow(nbytes, keep=self._persistent_bytes)
            self.array(self.state.clock)[1] = self.seed

    def _run_poisoned(self, bound: Bound, fill: Callable[[Sequence[Array]], None]) -> None:
        """All bits set is a NaN at either width, so a call that reads a dead byte spoils its results."""
        plan, arena = bound.plan, self.backend.arena.bytes
        arena[plan.persistent_bytes :] = 0xFF
        fill(bound.batch)
        overwritten = set(plan.program.aliases.values())
        dying: dict[int, list[slice]] = {}
        for storage, (_, end) in plan.lifetimes.items():
            if storage not in overwritten:
                offset = plan.offsets[storage]
                dying.setdefault(end, []).append(slice(offset, offset + plan.target.nbytes(storage)))
        for position in range(len(plan.program.calls)):
            bound.executable.run(position, position + 1)
            for span in dying.get(position + 1, ()):
                arena[span] = 0xFF

    def _explain(self, stopped: StepStopped) -> Exception:
        call = stopped.call
        if stopped.status is Status.NOT_FINITE:
            return TrainingError(
                f"the loss is not finite at step {self.steps_done + 1}, which changed no weight; "
                "lower the learning rate, scale the inputs, or set clip_grad_by_norm"
            )
        if stopped.status is not Status.BAD_INDEX:
            return stopped
        node = next(node for node in self.compiler.graph.nodes if node.name == call.layer)
        indexed = call.inputs["x"]
        limit = call.attributes.get("limit") or indexed.shape[0 if len(indexed.shape) > 4 else -1]
        error: Error = DataError(
            f"[{node.origin}] the data holds an index, a class or a length that this {node.type} layer cannot "
            f"take: each must be a whole number from 0 to {limit - 1}",
            node.layer.place(),
        )
        return error
