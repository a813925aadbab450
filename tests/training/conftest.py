import numpy as np
import pytest

import nntrainer_py as nn

ADAM = {"type": "adam", "learning_rate": 0.02}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def make():
    def make(backend="native", activation="relu", units=3, **settings):
        """It has every kind of state: weights in the kernels' own layout, statistics, moments and random draws."""
        spec = nn.ModelSpec(**{"loss": "cross", "batch_size": 4, "epochs": 3, "optimizer": ADAM, **settings})
        spec.add("conv2d", "conv", input_shape=(2, 4, 4), filters=3, kernel_size=2, disable_bias=True)
        spec.add("batch_normalization", "norm", activation=activation, flatten=True)
        spec.add("dropout", "drop", dropout_rate=0.2)
        spec.add("fully_connected", "scores", unit=units, activation="softmax")
        return nn.load(spec, backend=backend, threads=1)

    return make


@pytest.fixture
def data():
    """Five full batches and a short one."""
    y = np.arange(22) % 3
    return (np.sin(np.arange(22 * 32).reshape(22, 2, 4, 4) ** 2) + y[:, None, None, None]).astype("f4"), y


@pytest.fixture
def at_step():
    def at_step(count, action):
        """A callback that acts at its `count`th call."""
        calls = iter(range(1, 10**9))
        return lambda _: next(calls) == count and action()

    return at_step


@pytest.fixture
def interrupt(at_step):
    def interrupt(model, steps, *data, **options):
        def press_ctrl_c():
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            model.fit(*data, on_step=at_step(steps, press_ctrl_c), **options)

    return interrupt
