"""Scores that do not depend on the batch size, and take no memory that grows with it."""

import tracemalloc

import numpy as np
import pytest
from support.models import layer, spec_of

import nntrainer_py as nn

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_loss_with_lengths_is_the_mean_over_all_valid_steps(batch_size):
    inputs = layer("input", "x", input_shape="1:4:1"), layer("input", "n", input_shape=1)
    spec = spec_of(*inputs, layer("mse", input_layers="x,n"), batch_size=batch_size, input_layers="x,n")
    x = [np.array([[1.0] * 4, [3.0] * 4]), np.array([4, 1])]
    assert nn.load(spec).evaluate((x, np.zeros((2, 4))))["loss"] == pytest.approx((4 * 1 + 9) / 5)


def test_any_of_a_samples_classes_is_right():
    model = nn.load(spec_of(layer("input", input_shape=3, activation="sigmoid"), loss="cross"))
    assert model.evaluate((np.array([[5.0, 9, -9], [9, -9, 5]]), np.array([[1, 1, 0], [0, 1, 1]])))["accuracy"] == 0.5


@pytest.mark.parametrize("form", ["indices", "one-hot", "values"])
def test_large_outputs_are_scored_in_pieces(form):
    x, truth = RNG.random((8, 3, 200, 300), "f4"), RNG.integers(0, 3, (8, 200, 300))
    loss, labels, expected = layer("cross_softmax", axis=1), truth, (x.argmax(1) == truth).mean()
    if form == "one-hot":
        labels = truth[:, None] == np.arange(3)[:, None, None]
    if form == "values":
        loss, labels, expected = layer("mse"), np.concatenate([x[:2], 1 - x[2:]]), 0.25
    model = nn.load(spec_of(layer("input", input_shape="3:200:300"), loss, batch_size=8), backend="native")
    model.evaluate((x, labels))
    tracemalloc.start()
    try:
        assert model.evaluate((x, labels))["accuracy"] == pytest.approx(expected)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
