import pytest

from nntrainer_py.config import read_spec, split_paths
from nntrainer_py.errors import Notice

LAYER = "\n[a]\ntype = t\n"


@pytest.mark.parametrize(
    ("section", "present", "expected"),
    [
        ("[train_set]\npath", ["x", "cwd/x"], "cwd/x"),
        ("[train_set]\npath", ["x"], "x"),
        ("[train_set]\npath", [], "cwd/x"),
        ("[DataSet]\nTrainData", ["x", "cwd/x"], "x"),
        ("[DataSet]\nTrainData", ["cwd/x"], "cwd/x"),
        ("[DataSet]\nTrainData", [], "x"),
        ("optimizer=sgd\n[DataSet]\nTrainData", ["x", "cwd/x"], "cwd/x"),
    ],
)
def test_reading_prefers_nntrainers_place(ini, write, tmp_path, texts, section, present, expected):
    for name in present:
        write(name)
    assert texts(ini(f"[Model]\n{section} = x{LAYER}").data["train_set"]) == {"path": str(tmp_path / expected)}


def test_where_weights_are_written(ini, yaml, tmp_path):
    def targets(spec):
        return [spec.model.values[key].text for key in ("save_path", "save_best_path")]

    keys = "[Model]\nsave_path = A b\nsave_best_path = c"
    assert targets(ini(keys + LAYER)) == [f"{tmp_path}/A b", f"{tmp_path}/cwd/c"]
    assert targets(ini(keys + "\noptimizer=sgd" + LAYER)) == [f"{tmp_path}/cwd/A b", f"{tmp_path}/cwd/c"]
    spec = yaml("model: {save_path: A b, save_best_path: c}\nlayers: [{type: t}]")
    assert targets(spec) == [f"{tmp_path}/A b", f"{tmp_path}/c"]


def test_a_linked_config_starts_from_its_real_folder(write, tmp_path):
    (tmp_path / "link.ini").symlink_to(write("real/m.ini", "[Model]\nsave_path = w" + LAYER))
    assert read_spec(tmp_path / "link.ini").model.values["save_path"].text == f"{tmp_path}/real/w"


@pytest.mark.parametrize(
    ("text", "names"),
    [("a, d/b", ["a", "d/b"]), ("[a, d/b]", ["a", "d/b"]), ("c,1", ["c,1"]), (r"d\b", ["d/b"])],
)
def test_lists_commas_and_backslashes(yaml, write, tmp_path, text, names):
    for name in ("a", "d/b", "c,1", "cwd/a"):
        write(name)
    spec = yaml(f"train_set:\n  labels: {text}\nlayers: [{{type: t}}]")
    assert split_paths(spec.data["train_set"].values["labels"].text) == [f"{tmp_path}/{n}" for n in names]


def test_dataset_fills_what_is_not_given(ini, write, tmp_path):
    text = "[Model]\n[DataSet]\nBufferSize=9\nTrainData=a\nValidData=b\nLabelData=names\n[valid_set]\npath=/c"
    assert "classes" not in ini(text + LAYER).model.values
    write("names", "Cat dog\r\nfox\n")
    spec = ini(text + LAYER)
    paths = {name: section.values["path"].text for name, section in spec.data.items()}
    assert paths == {"train_set": f"{tmp_path}/a", "valid_set": "/c"}
    assert spec.model.values["classes"].text == "Cat,dog,fox"
    write("names", "\0\1")
    with pytest.warns(Notice, match="LabelData is ignored"):
        assert "classes" not in ini(text + LAYER).model.values
