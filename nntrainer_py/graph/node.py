"""A layer in its place in the graph."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nntrainer_py.layers import Layer
from nntrainer_py.program.tensor import Shape


class Edge(NamedTuple):
    """One output of a node."""

    node: "Node"
    output: int = 0


@dataclass(eq=False)
class Node:
    name: str
    layer: Layer
    origin: str  # the layer in the config that it is, or was generated for
    inputs: list[Edge] = field(default_factory=list)  # none for an input of the model
    output_shapes: list[Shape] = field(default_factory=list)  # C:H:W

    @property
    def type(self) -> str:
        return self.layer.section.word("type")
