import numpy as np
import pytest
from support.models import build, layer, spec_of

LAYERS = {  # with the fan-in and fan-out of the first weight
    "dense": (layer("fully_connected", input_shape=100, unit=300), 100, 300),
    "convolution": (layer("conv2d", input_shape="40:3:3", filters=90, kernel_size=3), 360, 810),
    "row": (layer("weight", input_shape=40_000), 40_000, 40_000),
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("family", ["lecun", "xavier", "he"])
@pytest.mark.parametrize("law", ["normal", "uniform"])
def test_distribution(kind, family, law):
    keys, fan_in, fan_out = LAYERS[kind]
    values, *_ = build(spec_of({**keys, "weight_initializer": f"{family}_{law}"})).get_weights().values()
    if law == "normal":
        deviation = {"lecun": 1 / fan_in, "xavier": 2 / (fan_in + fan_out), "he": 2 / fan_in}[family] ** 0.5
        assert np.mean(abs(values) > 2 * deviation) == pytest.approx(0.0455, abs=0.005)
    else:
        bound = {"lecun": 1 / fan_in, "xavier": 6 / (fan_in + fan_out), "he": 6 / fan_in}[family] ** 0.5
        assert abs(values).max() == pytest.approx(bound, rel=1e-3)
        deviation = bound / 3**0.5
    assert values.std() == pytest.approx(deviation, rel=0.02)
    assert abs(values.mean()) < 0.03 * deviation
    assert abs(np.corrcoef(values.ravel()[1:], values.ravel()[:-1])[0, 1]) < 0.03


def test_defaults():
    layers = layer("fully_connected", "fc", input_shape=2, unit=2, lora_rank=1), layer("batch_normalization", "norm")
    weights = build(spec_of(*layers)).get_weights()
    constant = {name: value.max() for name, value in weights.items() if value.min() == value.max()}
    ones, zeros = ("norm:moving_variance", "norm:gamma"), ("fc:bias", "fc:lora_a", "norm:moving_mean", "norm:beta")
    assert constant == dict.fromkeys(ones, 1) | dict.fromkeys(zeros, 0)


def test_draws_depend_on_the_seed_and_the_layer():
    def weights(seed):
        layers = (layer("weight", name, input_shape=8) for name in "ab")
        return [tuple(value.ravel()) for value in build(spec_of(*layers, seed=seed)).get_weights().values()]

    assert weights(0) == weights(0)
    assert len({*weights(0), *weights(1)}) == 4
