import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from nntrainer_py.cli import main

CONFIG = """\
[Model]
loss = cross
batch_size = 8
epochs = 3

[Optimizer]
type = adam
learning_rate = 0.05

[train_set]
path = train.csv

[hidden]
type = fully_connected
input_shape = 1:1:3
unit = 6
activation = tanh

[scores]
type = fully_connected
unit = 3
activation = softmax
"""
NAMES = ("ant", "bee", "cat")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def write_table():
    def write(path, samples=30, names=NAMES, delimiter=","):
        """Sample i has class i % 3, which is the position of its largest value. No names means no labels."""
        values = np.eye(3)[np.arange(samples) % 3] + np.random.default_rng(0).uniform(0, 0.2, (samples, 3))
        rows = [["a", "b", "c", "kind"]]
        rows += [[*(f"{v:.3f}" for v in row), names and names[i % 3]] for i, row in enumerate(values)]
        Path(path).write_text("".join(delimiter.join(row[: 4 if names else 3]) + "\n" for row in rows))

    return write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, write_table):
    """The current folder, with model.ini and its train.csv."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.ini").write_text(CONFIG)
    write_table("train.csv")
    return tmp_path


@pytest.fixture
def command(capsys):
    def run(line, *more, status=0):
        words = [*line.split(), *map(str, more)]
        if words[:1] in (["train"], ["eval"], ["predict"], ["memory"], ["bench"]) and "--backend" not in words:
            words += ["--backend", "numpy"]
        result = Result(main(words), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def mistake(command):
    def run(line, *more):
        """The one line that a mistake prints."""
        result = command(line, *more, status=2)
        assert result.out == ""
        (message,) = result.err.splitlines()
        assert message.startswith("error: ")
        return message

    return run
