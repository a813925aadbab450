"""Each mistake gives status 2 and one line."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("unit = 6", "units = 6", ["model.ini:16", "unknown key 'units'", "did you mean 'unit'"]),
        ("unit = 6", "unit = 6\ninput_layers = scores", ["model.ini:", "cycle", "hidden", "scores"]),
        ("unit = 3", "unit = 3\ninput_layers = hiden", ["model.ini:22", "'hiden' is not a layer", "mean 'hidden'"]),
        ("unit = 3", "unit = 3\ninput_layers = hidden, hidden", ["model.ini:22", "takes 1 input, but is given 2"]),
        ("[scores]", "[square]\ntype = reshape\ntarget_shape = 1:2:2\n[scores]", ["model.ini:19", "1:1:6", "1:2:2"]),
        ("1:1:3", "1:1:9", ["train.csv", "4 columns"]),
    ],
    ids=["unknown key", "cycle", "dangling input", "number of inputs", "shape", "data that does not fit"],
)
def test_in_the_config(mistake, old, new, expected):
    config = Path("model.ini")
    config.write_text(config.read_text().replace(old, new))
    message = mistake("train model.ini")
    assert all(part in message for part in expected), message


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("trian model.ini", "did you mean 'train'"),
        ("train model.ini --epoch 3", "did you mean '--epochs'"),
        ("train model.ini train.csv", "unexpected argument 'train.csv'"),
        ("train", "MODEL"),
        ("train absent.ini", "absent.ini"),
        ("train model.ini --batch-size 0", "--batch-size"),
        ("train model.ini --threads 0", "threads"),
        ("train model.ini --backend nupmy", "did you mean 'numpy'"),
        ("train model.ini --set unit", "section.key=value"),
        ("train model.ini --save absent/model.bin", "folder does not exist"),
        ("train model.ini --save=", "the path is empty"),
        ("train model.ini --train-data absent.csv", "absent.csv"),
        ("train model.ini --set test_set.path=absent.csv", "absent.csv"),
        ("eval model.ini --weights absent.bin", "no such file"),
        ("predict model.ini", "give --data"),
        ("predict model.ini --data train.csv --output out.xlsx", ".csv or .npy"),
        ("bench model.ini --seconds nan", "--seconds"),
        ("convert model.ini model.json", ".ini, .yaml or .yml"),
    ],
)
def test_on_the_command_line(mistake, line, expected):
    assert expected in mistake(line)


def test_weights_of_the_wrong_size(mistake):
    Path("short.bin").write_bytes(bytes(100))
    assert "short.bin: it has 100 bytes, but this model's 45 weights take 180" in mistake(
        "eval model.ini --weights short.bin --data train.csv"
    )


@pytest.mark.parametrize(
    "line",
    [
        "convert model.ini ./model.ini",
        "convert model.ini link.ini",
        "train model.ini --save train.csv",
        "predict model.ini --data train.csv --output train.csv",
        "bench model.ini --trace model.ini",
    ],
)
def test_an_output_never_replaces_an_input(mistake, line):
    Path("link.ini").symlink_to("model.ini")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "write to another file" in mistake(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
