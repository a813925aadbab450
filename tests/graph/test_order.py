"""The order of nodes, inputs, labels and weights, on which nntrainer's files depend."""

import numpy as np
import pytest
from support.models import build, layer, spec_of

from nntrainer_py.graph import NetworkGraph

INPUT = layer("input", "in", input_shape=2)


def dense(name, source, **keys):
    return layer("fully_connected", name, input_layers=source, unit=2, **keys)


def names(items):
    return " ".join(item.name for item in items if "/" not in item.name)


def stored_layers(spec):
    return " ".join(dict.fromkeys(weight.layer for weight in NetworkGraph(spec).saved_weights()))


def test_later_branch_comes_first():
    layers = INPUT, dense("a", "in"), dense("b", "in"), layer("addition", "sum", input_layers="a,b")
    assert names(NetworkGraph(spec_of(*layers)).nodes) == "in b a sum"
    assert stored_layers(spec_of(*layers)) == "b a"
    assert stored_layers(spec_of(*layers, weight_order="file")) == "a b"


def test_each_branch_stays_in_one_piece():
    branches = dense("c1", "in"), dense("c2", "c1"), dense("shortcut", "in")
    graph = NetworkGraph(spec_of(INPUT, *branches, layer("addition", "sum", input_layers="c2,shortcut")))
    assert names(graph.nodes) == "in shortcut c1 c2 sum"


def test_later_input_comes_first_unless_they_are_listed():
    inputs = [layer("input", name, input_shape=2) for name in "xy"]
    layers = *inputs, dense("fx", "x"), dense("fy", "y"), layer("concat", "cat", input_layers="fx,fy")
    graph = NetworkGraph(spec_of(*layers))
    assert (names(graph.nodes), names(graph.inputs)) == ("y fy x fx cat", "y x")
    assert names(NetworkGraph(spec_of(*layers, input_layers="x,y")).inputs) == "x y"


def test_labels_follow_the_sorted_order_and_outputs_the_file():
    layers = INPUT, dense("head1", "in"), dense("head2", "in")
    graph = NetworkGraph(spec_of(*layers, loss="mse"))
    assert names(graph.nodes) == "in head2 mse1 head1 mse0"
    assert (names(graph.labels), names(graph.outputs)) == ("head2 head1", "head1 head2")
    assert names(NetworkGraph(spec_of(*layers, loss="mse", label_layers="head1,mse1")).labels) == "head1 head2"


def test_generated_nodes():
    first = dense("a", "in", activation="relu", flatten=True)
    graph = NetworkGraph(
        spec_of(INPUT, first, layer("add", "b", input_layers="a,a", activation="softmax"), loss="cross")
    )
    generated = ["a/activation_realized", "a/flatten_realized", "a/generated_out_0"]
    assert [node.name for node in graph.nodes] == ["in", "a", *generated, "b", "cross_softmax0"]


def test_forward_reference():
    assert names(NetworkGraph(spec_of(dense("b", "a"), dense("a", "in"), INPUT)).nodes) == "in a b"


@pytest.mark.parametrize(
    ("trainable", "position", "expected"), [(True, "last", "b a"), (True, "first", "a b"), (False, "last", "a b")]
)
def test_shared_weights_are_stored_once(trainable, position, expected):
    layers = INPUT, dense("a", "in", trainable=trainable), dense("b", "a"), dense("c", "b", shared_from="a")
    assert stored_layers(spec_of(*layers, shared_weights=position)) == expected


def test_depth_beyond_the_recursion_limit():
    depth = 1200
    layers = [
        layer("fully_connected", f"fc{i}", unit=1, shared_from=f"fc{min(i + 1, depth - 1)}") for i in range(depth)
    ]
    model = build(spec_of(layer("input", input_shape=1), *layers, loss="constant_derivative"))
    weight, bias = model.get_weights()
    model.set_weights({weight: [1]})
    model.train_step(np.ones((1, 1)), np.ones((1, 1)))
    assert model.get_weights()[bias] == -depth
