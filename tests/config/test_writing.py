import random
import warnings

import pytest
import yaml

from nntrainer_py.config import ModelSpec, read_spec, write_spec
from nntrainer_py.errors import ConfigError, Notice

PIECES = [*"ab1 #;:,=|\\\"'[]{}&*!%~-\t\xa0\u201cé", "no", "null", "1e3", ": ", " #"]


def sample(tmp_path):
    spec = ModelSpec(
        save_path=tmp_path / "out/w.bin",
        save_best_path=tmp_path / "best.bin",
        classes=["no", "010", "a b"],
        optimizer="sgd",
        schedule={"type": "step", "learning_rate": [0.1, 1e-5], "iteration": 9},
        train_set=[tmp_path / "a.csv", "/elsewhere/b.csv"],
    )
    spec.add("conv2d", "no", input_shape=(1, 28, 28), kernel_size=(3, 3), flatten=True)
    spec.add("addition", input_layers=["no", "no(0)"])
    return spec


def test_yaml_is_relative_and_plain_to_other_readers(tmp_path):
    write_spec(sample(tmp_path), tmp_path / "m.YML")
    data = yaml.safe_load((tmp_path / "m.YML").read_text())
    assert data["model"] == {
        "save_path": "out/w.bin",
        "save_best_path": "best.bin",
        "classes": ["no", "010", "a b"],
    }
    assert data["train_set"] == {"path": "a.csv,/elsewhere/b.csv"}
    expected = {
        "name": "no",
        "type": "conv2d",
        "input_shape": [1, 28, 28],
        "kernel_size": [3, 3],
        "flatten": True,
    }
    assert data["layers"][0] == expected


def test_ini_is_relative_only_where_that_means_the_same_file(tmp_path, write):
    write("a.csv")
    write_spec(sample(tmp_path), tmp_path / "m.ini")
    text = (tmp_path / "m.ini").read_text()
    assert f"save_path = out/w.bin\nsave_best_path = {tmp_path}/best.bin\n" in text
    assert "[train_set]\ntype = file\npath = a.csv,/elsewhere/b.csv\n" in text


def test_what_ini_cannot_hold_leaves_the_old_file(write):
    spec = ModelSpec(save_path="a\n[b]")
    spec.add("t")
    path = write("m.ini", "old")
    with pytest.raises(ConfigError, match="write YAML"):
        write_spec(spec, path)
    assert path.read_text() == "old"
    write_spec(spec, "m.yaml")
    assert read_spec("m.yaml") == spec


def test_any_text_survives_both_forms(tmp_path):
    draw = random.Random(0)

    def text():
        return "".join(draw.sample([*draw.choices(PIECES, k=4), "x"], 5))

    spec = ModelSpec(save_path=text(), classes=[text().replace(",", "") for _ in range(50)])
    for _ in range(150):
        spec.add("t", some_path=text(), some_shape=text().replace("|", ""), other=text().replace("|", ""))
    for name in ("m.ini", "m.yaml"):
        write_spec(spec, tmp_path / name)
        assert read_spec(tmp_path / name) == spec


@pytest.mark.parametrize("name", ["m.ini", "m.yaml"])
def test_a_damaged_file_is_refused_or_survives_conversion(tmp_path, name):
    path = tmp_path / name
    write_spec(sample(tmp_path), path)
    clean, draw, accepted = path.read_text(), random.Random(0), 0
    for _ in range(100):
        start = draw.randrange(len(clean))
        path.write_text(clean[:start] + draw.choice([*PIECES, "\n"]) + clean[start + draw.randrange(4) :])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Notice)
            try:
                spec = read_spec(path)
            except ConfigError as error:
                assert error.place.file == str(path)
                continue
        write_spec(spec, tmp_path / "again.yaml")
        assert read_spec(tmp_path / "again.yaml") == spec
        accepted += 1
    assert 0 < accepted < 100
