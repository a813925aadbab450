"""Layers, losses, optimizers and activations that a user registers."""

import numpy as np
import pytest
from support import SHARED, needs_shared

import nntrainer_py as nn
from nntrainer_py import extend, ops
from nntrainer_py.layers.base import ACTIVATIONS, LAYERS
from nntrainer_py.optimizers import OPTIMIZERS
from nntrainer_py.program.functions import PYTHON_FUNCTIONS

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.5]])
Y = np.array([[0.25, 1.0, -1.0], [2.0, 0.0, 0.5]])
GAIN = np.array([0.5, -1.0, 2.0])


@pytest.fixture(autouse=True)
def gain_layer():
    """Registers `gain`, and afterwards forgets all that the test registered."""
    registries = [(registry, dict(registry)) for registry in (LAYERS, OPTIMIZERS, PYTHON_FUNCTIONS)]
    activations = list(ACTIVATIONS)

    @nn.register_layer("gain")
    class Gain(nn.Layer):
        offset = nn.Key(extend.NUMBER, "Added to the output.", "0")

        def forward(self, m, x):
            return ops.add(ops.multiply(x, m.weight("gain", (x.shape[3],), "ones")), self.offset)

    yield
    ACTIVATIONS[:] = activations
    for registry, before in registries:
        registry.clear()
        registry.update(before)


def gain_model(backend="numpy", loss="mse", optimizer="sgd", **keys):
    spec = nn.ModelSpec(loss=loss, optimizer=optimizer, learning_rate=0.1)
    spec.add("gain", "g", input_shape=3, **keys)
    model = nn.load(spec, backend=backend)
    model.set_weights({"g:gain": GAIN})
    return model


def assert_gain(model, expected):
    np.testing.assert_allclose(model.get_weights()["g:gain"], expected, rtol=1e-5, atol=1e-6)


def mse_gradient(output, slope=1.0):
    return (2 * (output - Y) * slope * X).sum(0) / X.size


def register_mae(name="mae"):
    @nn.register_layer(name)
    class MeanAbsoluteError(nn.Loss):
        def losses(self, x, label):
            return ops.apply(ops.subtract(x, label), "abs")


def test_a_layer_computes_and_trains(backend):
    model = gain_model(backend, offset=0.5)
    output = X * GAIN + 0.5
    np.testing.assert_allclose(model.predict(X), output)
    assert model.train_step(X, Y) == pytest.approx(np.mean((output - Y) ** 2))
    assert_gain(model, GAIN - 0.1 * mse_gradient(output))


def test_a_layer_passes_derivatives_back_while_frozen(backend):
    spec = nn.ModelSpec(loss="mse", optimizer="sgd", learning_rate=0.1)
    spec.add("gain", "g", input_shape=3)
    spec.add("gain", "frozen", trainable=False)
    model = nn.load(spec, backend=backend)
    model.set_weights({"frozen:gain": GAIN})
    model.train_step(X, Y)
    assert_gain(model, 1 - 0.1 * mse_gradient(X * GAIN, GAIN))
    np.testing.assert_array_equal(model.get_weights()["frozen:gain"], GAIN)


def test_a_layer_knows_whether_it_trains(backend):
    @nn.register_layer("silent_in_training")
    class Silent(nn.Layer):
        def forward(self, m, x):
            return ops.constant(m, 0, x.shape) if m.training else x

    spec = nn.ModelSpec(loss="mse", optimizer="sgd")
    spec.add("silent_in_training", input_shape=3)
    spec.add("gain")
    model = nn.load(spec, backend=backend)
    np.testing.assert_array_equal(model.predict(X), X)
    assert model.train_step(X, Y) == pytest.approx(np.mean(Y**2))


def test_its_weights_are_saved(tmp_path):
    gain_model().save_weights(tmp_path / "gain.bin")
    np.testing.assert_array_equal(np.fromfile(tmp_path / "gain.bin", "<f4", 3), GAIN)


@pytest.mark.parametrize(("labels", "dense"), [(Y, Y), ([2, 0], np.eye(3)[[2, 0]])], ids=["values", "classes"])
def test_a_loss_is_averaged_and_differentiated(backend, labels, dense):
    register_mae()
    model, error = gain_model(backend, loss="mae"), X * GAIN - dense
    assert model.train_step(X, labels) == pytest.approx(np.abs(error).mean())
    assert_gain(model, GAIN - 0.1 * (np.sign(error) * X).sum(0) / X.size)


def test_a_loss_leaves_out_rows_past_the_length(backend):
    register_mae()
    spec = nn.ModelSpec(input_layers=["x", "length"])
    spec.add("input", "x", input_shape=(2, 3))
    spec.add("input", "length", input_shape=1)
    spec.add("mae", input_layers=["x", "length"])
    scores = nn.load(spec, backend=backend).evaluate(([X[None], np.array([1])], Y[None]))
    assert scores["loss"] == pytest.approx(np.abs(X[0] - Y[0]).mean())


def test_an_optimizer_keeps_state_and_knows_the_step(backend):
    @nn.register_optimizer("mean_gradient")
    class MeanGradient(nn.Optimizer):
        def update(self, update):
            total = update.state("total")
            total = update.assign(total, ops.add(total, update.gradient))
            mean = ops.divide(total, ops.add(update.step, 1.0))
            update.assign(update.weight, ops.subtract(update.weight, ops.multiply(mean, update.rate)))

    model = gain_model(backend, optimizer={"type": "mean_gradient", "decay_rate": 0.5, "decay_steps": 1})
    gain, total = GAIN, 0
    for step in range(3):
        model.train_step(X, Y)
        total = total + mse_gradient(X * gain)
        gain = gain - 0.1 * 0.5**step * total / (step + 1)
        assert_gain(model, gain)


@pytest.mark.parametrize(
    ("derivative", "from_output"),
    [(lambda y: (1 - np.abs(y)) ** 2, True), (lambda x: (1 + np.abs(x)) ** -2, False)],
    ids=["from_output", "from_input"],
)
def test_an_activation_computes_and_trains(backend, derivative, from_output):
    nn.register_activation("softsign", lambda x: x / (1 + np.abs(x)), derivative, from_output=from_output)
    model, divisor = gain_model(backend, activation="softsign"), 1 + np.abs(X * GAIN)
    np.testing.assert_allclose(model.predict(X), X * GAIN / divisor, rtol=1e-6)
    model.train_step(X, Y)
    assert_gain(model, GAIN - 0.1 * mse_gradient(X * GAIN / divisor, divisor**-2))


def test_an_activation_of_the_wrong_shape_is_named(backend):
    nn.register_activation("flat", np.ravel, np.ones_like)
    with pytest.raises(nn.ConfigError, match="the activation 'flat' turned an array shaped"):
        gain_model(backend, activation="flat").predict(X)


def test_registering_again_replaces_a_type():
    register_mae("GAIN")
    assert issubclass(LAYERS["gain"], nn.Loss)


def test_built_in_types_stay():
    with pytest.raises(nn.ConfigError, match="'mse' is built in"):
        register_mae("mse")
    with pytest.raises(nn.ConfigError, match="'relu' is built in"):
        nn.register_activation("relu", np.abs, np.sign)


def test_an_optimizer_that_assigns_nothing_is_refused():
    @nn.register_optimizer("forgetful")
    class Forgetful(nn.Optimizer):
        def update(self, update):
            ops.subtract(update.weight, update.gradient)

    with pytest.raises(nn.ConfigError, match=r"Forgetful\.update changes no weight"):
        gain_model("numpy", optimizer="forgetful")


def test_a_decorator_without_a_name_shows_its_use():
    with pytest.raises(nn.ConfigError, match=r'@register_optimizer\("my_type"\)'):
        nn.register_optimizer(type("Mine", (nn.Optimizer,), {}))


@pytest.mark.parametrize(
    ("register", "base", "members", "message"),
    [
        (nn.register_layer, object, {}, "must be a subclass of Layer"),
        (nn.register_optimizer, nn.Layer, {}, "must be a subclass of Optimizer"),
        (nn.register_layer, nn.Layer, {}, r"Mine must define forward\(self, m, x\)"),
        (nn.register_layer, nn.Layer, {"forward": lambda self, x: x}, r"Mine must define forward\(self, m, x\)"),
        (nn.register_layer, nn.Loss, {}, r"Mine must define losses\(self, x, label\)"),
        (nn.register_optimizer, nn.Optimizer, {}, r"Mine must define update\(self, update\)"),
        (nn.register_layer, nn.Layer, {"Size": nn.Key(extend.COUNT, "")}, "'Size' of Mine must be spelled 'size'"),
        (nn.register_layer, nn.Layer, {"size": nn.Key(int, "")}, "needs a kind of value first"),
        (nn.register_layer, nn.Layer, {"size": nn.Key(extend.COUNT, "", 3)}, '"3", in quotes'),
        (nn.register_layer, nn.Layer, {"size": nn.Key(extend.COUNT, "", "0")}, "default '0', but takes a whole number"),
        (nn.register_optimizer, nn.Optimizer, {"rate": nn.Key(extend.NUMBER, "")}, "a name that Optimizer uses itself"),
    ],
)
def test_a_faulty_class_is_refused_where_it_is_defined(register, base, members, message):
    with pytest.raises(nn.ConfigError, match=message):
        register("mine")(type("Mine", (base,), members))
    assert "mine" not in LAYERS | OPTIMIZERS


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, m, x: None, "its forward must return VarGrads shaped N:C:H:W"),
        (lambda self, m, x: ops.reduce_sum(x), "its forward must return VarGrads shaped N:C:H:W"),
        (lambda self, m, x: ops.add(x, m.weight("bias", (4,))), "the shapes 1:1:3 and 4 do not match"),
        (lambda self, m, x: ops.apply(x, "cube"), "there is no function 'cube'"),
        (lambda self, m, x: m.weight("w", [3], "zero"), "there is no initializer 'zero'; did you mean 'zeros'"),
        (lambda self, m, x: ops.compare(x, "greater", 0), "a comparison is 'equal' or 'less', not 'greater'"),
        (lambda self, m, x: ops.subtract(1, x), "an operation's first operand must be a VarGrad, not 1"),
        (lambda self, m, x: ops.reduce_sum(x, (4,)), "a value with 4 axes has no axis 4"),
        (lambda self, m, x: ops.reduce_sum(x, 3), "the axes of a reduction are a tuple"),
        (lambda self, m, a, b: a, "mine takes 2 inputs, but is given 1"),
    ],
)
def test_a_faulty_forward_is_reported_at_its_layer(tmp_path, forward, message):
    nn.register_layer("mine")(type("Mine", (nn.Layer,), {"forward": forward}))
    (tmp_path / "model.ini").write_text("[Model]\nloss = mse\n[odd]\ntype = mine\ninput_shape = 3\n")
    with pytest.raises(nn.ConfigError, match=rf"model.ini:\d: \[odd\] {message}"):
        nn.load(tmp_path / "model.ini", backend="numpy")


def test_a_loss_that_returns_nothing():
    nn.register_layer("mine")(type("Mine", (nn.Loss,), {"losses": lambda self, x, label: None}))
    spec = nn.ModelSpec(loss="mine")
    spec.add("input", input_shape=3)
    with pytest.raises(nn.ConfigError, match="its losses must return a VarGrad, not None"):
        nn.load(spec, backend="numpy")


def test_negative_axes_list_shapes_and_keys_named_like_nntrainers_hints(tmp_path):
    @nn.register_layer("mine")
    class Mine(nn.Layer):
        packed = nn.Key(extend.NUMBER, "A factor.", "1")
        engine = nn.Key(extend.NUMBER, "A term.", "0")

        def forward(self, m, x):
            scaled = ops.multiply(ops.multiply(x, m.weight("w", [3], "ones")), self.packed)
            return ops.add(ops.reduce_sum(scaled, (-1,)), self.engine)

    (tmp_path / "model.ini").write_text("[Model]\n[a]\ntype = mine\ninput_shape = 3\npacked = 2\nengine = 5\nprint = 1")
    assert nn.load(tmp_path / "model.ini", backend="numpy").predict(np.array([[1, 2, 3]])).tolist() == [[17]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"ofset": 1}, "did you mean 'offset'"), ({"offset": "far"}, "offset is 'far', but must be a number")],
)
def test_its_keys_are_checked(keys, message):
    with pytest.raises(nn.ConfigError, match=message):
        gain_model(**keys)


@needs_shared
def test_nntrainers_custom_layer_sample_builds_once_its_types_are_registered():
    path = SHARED / "upstream/ini/main/custom_layer_client.ini"
    with pytest.raises(nn.ConfigError, match="unknown layer type 'custom_pow'"):
        nn.load(path, backend="numpy")

    @nn.register_layer("custom_pow")
    class Power(nn.Layer):
        exponent = nn.Key(extend.NUMBER, "The exponent.")

        def forward(self, m, x):
            return ops.apply(x, "pow", self.exponent)

    with pytest.raises(nn.ConfigError, match="unknown layer type 'mae_loss'"):
        nn.load(path, backend="numpy")
    register_mae("mae_loss")
    model, x = nn.load(path, backend="numpy"), np.linspace(-1, 1, 200).reshape(2, 100)
    weight, bias = model.get_weights().values()
    assert weight.size + bias.size == 1010
    scores = np.exp(x**3 @ weight + bias)
    np.testing.assert_allclose(model.predict(x), scores / scores.sum(1, keepdims=True), rtol=1e-5)
