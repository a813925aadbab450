"""What a model will take, and why. It is all read off plans, so no tensor is allocated."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

from nntrainer_py.engine import Engine
from nntrainer_py.memory.process import resident_bytes
from nntrainer_py.passes import UNOPTIMIZED, Optimizations
from nntrainer_py.program.tensor import Purpose, Storage
from nntrainer_py.reports.memory_text import describe
from nntrainer_py.reports.prediction import predicted_peak_bytes
from nntrainer_py.reports.steps import usual_steps
from nntrainer_py.reports.usage import bytes_by_layer, find_peak, planned_bytes

_SWITCHES = ("in_place", "share_derivatives", "share_gradients", "recompute")


class MemoryReport:
    """The arena is that of the model's largest step. Figures that need further plans are computed when read."""

    def __init__(self, engine: Engine, batch_size: int) -> None:
        self._compiler = compiler = engine.compiler
        touched = engine.backend.arena.touched_bytes()
        self._steps = usual_steps(compiler, batch_size)
        self._plans = {step: compiler.plan(step) for step in self._steps}
        self._largest = max(self._steps, key=lambda step: self._plans[step].arena_bytes)
        self._plan = self._plans[self._largest]
        self.arena_bytes = self._plan.arena_bytes
        self.lower_bound_bytes = max(plan.lower_bound_bytes for plan in self._plans.values())
        self.predicted_peak_rss_bytes = predicted_peak_bytes(resident_bytes(), touched, self.arena_bytes)

    @cached_property
    def unoptimized_bytes(self) -> int:
        """The arena if every tensor had bytes of its own."""
        return self._arena_with(UNOPTIMIZED)

    def to_dict(self) -> dict[str, Any]:
        """The whole report, as `memory --json` prints it."""
        program = self._plan.program
        return {
            "arena_bytes": self.arena_bytes,
            "lower_bound_bytes": self.lower_bound_bytes,
            "unoptimized_bytes": self.unoptimized_bytes,
            "predicted_peak_rss_bytes": self.predicted_peak_rss_bytes,
            "batch_size": self._largest.batch_size,
            "step": self._largest.mode.value,
            "optimizations": [
                {"name": name, "enabled": getattr(self._compiler.optimizations, name), "saved_bytes": saved}
                for name, saved in self._savings.items()
            ],
            "layers": self._layers(),
            "peak": self._peak(),
            "aliased": [self._tensor(y) | {"overwrites": x.name} for y, x in program.aliases.items()],
            "not_aliased": [self._tensor(y) | {"reason": reason} for y, reason in program.declined.items()],
        }

    def __str__(self) -> str:
        return describe(self.to_dict())

    def __repr__(self) -> str:
        return f"<MemoryReport: an arena of {self.arena_bytes:,} bytes; print it for the details>"

    def _arena_with(self, optimizations: Optimizations) -> int:
        if optimizations == self._compiler.optimizations:
            return self.arena_bytes
        return max(self._compiler.plan(step, optimizations).arena_bytes for step in self._steps)

    @cached_property
    def _savings(self) -> dict[str, int]:
        """For each switch, the arena with it off less the arena with it on. The others stay as they are."""

        def arena(name: str, enabled: bool) -> int:
            return self._arena_with(replace(self._compiler.optimizations, **{name: enabled}))

        return {name: arena(name, False) - arena(name, True) for name in _SWITCHES}

    def _layers(self) -> list[dict[str, Any]]:
        """The config's layers in execution order, each with the nodes that were generated for it."""
        graph = self._compiler.graph
        origins = {node.name: node.origin for node in graph.nodes}
        totals: dict[str, Counter[Purpose]] = {origin: Counter() for origin in origins.values()}
        for name, purposes in bytes_by_layer(self._plan, graph.state.storages()).items():
            totals.setdefault(origins.get(name, "(step)"), Counter()).update(purposes)
        return [{"name": name, "bytes": _by_name(purposes)} for name, purposes in totals.items()]

    def _peak(self) -> dict[str, Any]:
        call, alive = find_peak(self._plan, self._compiler.graph.state.storages())
        purposes: Counter[Purpose] = Counter()
        for storage, nbytes in alive.items():
            purposes[storage.purpose] += nbytes
        return {
            "layer": call and call.layer,
            "phase": call and call.phase.value,
            "kernel": call and call.kernel.name,
            "bytes": _by_name(purposes),
            "tensors": [self._tensor(storage) for storage in alive],
        }

    def _tensor(self, storage: Storage) -> dict[str, Any]:
        return {"name": storage.name, "purpose": storage.purpose.value, "bytes": planned_bytes(self._plan, storage)}


def _by_name(purposes: Counter[Purpose]) -> dict[str, int]:
    return {purpose.value: purposes[purpose] for purpose in Purpose}
