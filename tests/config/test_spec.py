import inspect
from pathlib import Path

import numpy as np
import pytest

from nntrainer_py.config import ModelSpec, split_paths
from nntrainer_py.errors import ConfigError


def test_python_ini_and_yaml_give_one_spec(ini, yaml, tmp_path, write):
    write("x.csv")
    spec = ModelSpec(loss="cross", optimizer={"type": "Adam", "learning_rate": 0.01}, train_set=tmp_path / "x.csv")
    first = spec.add("conv2d", filters=8, kernel_size=(3, 3), input_shape=(1, 28, 28), flatten=True)
    spec.add("addition", "Sum", input_layers=[first, first], activation=None)
    assert spec == ini("""
        [Model]
        Loss = cross
        [Optimizer]
        learning_rate = 0.01
        [train_set]
        type = file
        path = x.csv
        [conv2d0]
        Type = Conv2D
        filters = 8
        kernel_size = 3, 3
        input_shape = 1 : 28 : 28
        flatten = true
        [sum]
        type = addition
        input_layers = Conv2d0, conv2d0
    """)
    assert spec == yaml("""
        model: {loss: cross}
        optimizer: {type: adam, learning_rate: 0.01}
        train_set: x.csv
        layers:
          - {type: conv2d, filters: 8, kernel_size: [3, 3], input_shape: [1, 28, 28], flatten: true}
          - {name: sum, type: addition, input_layers: [conv2d0, conv2d0]}
    """)


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("input_shape", 4, "4"),
        ("input_shape", [(1, 2), (3, 4)], "1:2,3:4"),
        ("input_shape", [(2,), (3,)], "2,3"),
        ("input_shape", np.array([1, 2, 3]), "1:2:3"),
        ("axis", range(1, 3), "1,2"),
        ("epsilon", 1e-12, "1e-12"),
        ("trainable", np.False_, "false"),
        ("model_path", Path("a [1], b"), "a [1], b"),
    ],
)
def test_python_values(key, value, text):
    spec = ModelSpec()
    spec.add("any", **{key: value})
    assert spec.layers[0].values[key].text == text


def test_places_are_the_callers():
    spec, line = ModelSpec(epochs=1), inspect.currentframe().f_lineno
    spec.add("flatten")
    assert spec.model.values["epochs"].place == (__file__, line)
    assert spec.layers[0].place == (__file__, line + 1)


def test_generated_names_avoid_given_ones():
    spec = ModelSpec()
    assert [spec.add("flatten", name) for name in ("flatten1", None, None)] == [
        "flatten1",
        "flatten0",
        "flatten2",
    ]


def test_a_rate_among_the_settings_is_the_optimizers(texts):
    assert texts(ModelSpec(learning_rate=0.5).optimizer) == {"type": "adam", "learning_rate": "0.5"}


def test_lists_of_files_keep_commas_in_folders(tmp_path, write):
    files = [str(write("a,b/x.csv")), str(tmp_path / "a,b/missing.csv")]
    assert split_paths(ModelSpec(train_set=files).data["train_set"].values["path"].text) == files


def test_a_copy_is_independent():
    spec = ModelSpec(optimizer="sgd", schedule="constant", train_set="x", epochs=1)
    spec.add("flatten")
    for index in range(5):
        twin = spec.copy()
        assert twin == spec
        [*twin.settings(), *twin.layers][index].values.clear()
        assert twin != spec


@pytest.mark.parametrize(
    ("arguments", "keys", "message"),
    [
        (("flatten", "A"), {}, "already a layer called 'a'"),
        (("flatten", "a,b"), {}, "cannot be a layer's name"),
        (("flatten", "model"), {}, "section of settings"),
        (("flatten", "a" * 201), {}, "200 characters"),
        ((None,), {}, "needs a type"),
        (("flatten",), {"unit": {1}}, "not set"),
        (("flatten",), {"unit": [[1]]}, "lists within lists"),
        (("flatten",), {"unit": []}, "no value"),
    ],
)
def test_mistakes(arguments, keys, message):
    spec = ModelSpec()
    spec.add("input", "a")
    with pytest.raises(ConfigError, match=rf"test_spec\.py:\d+: .*{message}"):
        spec.add(*arguments, **keys)
