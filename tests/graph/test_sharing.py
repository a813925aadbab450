"""`shared_from`, `trainable` and `distribute`."""

import numpy as np
import pytest
from support.models import assert_gradients_match_differences, build, gradients, layer, spec_of


def two_scalings(first, second):
    """The gradients of w * w * x at w = 3 and x = 1."""
    keys = {"unit": 1, "disable_bias": True}
    layers = (
        layer("fully_connected", "a", input_shape=1, **keys, **first),
        layer("fully_connected", "b", **keys, **second),
    )
    model = build(spec_of(*layers, loss="constant_derivative"))
    model.set_weights(dict.fromkeys(model.get_weights(), np.full(1, 3)))
    return {name: value.item() for name, value in gradients(model, np.ones(1), np.ones(1)).items()}


def test_gradients_of_a_shared_weight_add_up():
    assert two_scalings({}, {"shared_from": "a"}) == {"a:weight": 6}
    assert two_scalings({"shared_from": "b"}, {}) == {"b:weight": 6}


def test_frozen_layer_adds_no_gradient_but_passes_derivatives():
    assert two_scalings({}, {"shared_from": "a", "trainable": False}) == {"a:weight": 3}
    assert two_scalings({"shared_from": "b", "trainable": False}, {}) == {"b:weight": 3}


def test_frozen_owner_freezes_its_sharers():
    assert two_scalings({"trainable": False}, {"shared_from": "a"}) == {}
    norms = layer("batch_normalization", "a", trainable=False), layer("batch_normalization", shared_from="a")
    model = build(spec_of(layer("input", input_shape=2), *norms, loss="mse"))
    before = model.get_weights()
    model.train_step(np.eye(2), np.eye(2))
    np.testing.assert_equal(model.get_weights(), before)


def test_shared_statistics_move_once_for_each_layer():
    first = layer("batch_normalization", "a", input_shape=1, momentum=0.5, beta_initializer="ones")
    model = build(spec_of(first, layer("batch_normalization", shared_from="a", momentum=0.5), loss="mse"))
    model.train_step(np.array([6, 10]), np.zeros(2))
    assert model.get_weights()["a:moving_mean"].item() == pytest.approx((8 / 2 + 1) / 2)


@pytest.mark.parametrize(
    "keys",
    [
        layer("fully_connected", "it", unit=3),
        layer("conv1d", "it", filters=2, kernel_size=3),
        layer("layer_normalization", "it", axis=(1, 2, 3)),
        layer("preprocess_l2norm", "it"),
    ],
    ids=lambda keys: keys["type"],
)
def test_distribute_treats_each_row_as_a_sample(keys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 4, 5))
    rows = build(spec_of({**keys, "input_shape": 5}))
    model = build(spec_of({**keys, "input_shape": "1:4:5", "distribute": True}, loss="mse"))
    y = model.predict(x)
    np.testing.assert_allclose(y, rows.predict(x.reshape(8, 5)).reshape(2, 4, -1))
    assert_gradients_match_differences(model, x, rng.normal(size=y.shape), rng)
