"""Files that hold weights."""

from typing import NamedTuple

from nntrainer_py.engine import Engine
from nntrainer_py.formats.nntrainer_bin import read_bin, write_bin


class Notes(NamedTuple):
    """What a file keeps beside the tensors."""

    epochs: int = 0
    class_names: tuple[str, ...] | None = None


def read_configured_weights(engine: Engine) -> Notes:
    """Load the files that the config's `weights` key names."""
    notes = Notes()
    for path in engine.compiler.graph.settings.weights or ():
        notes = read_weights(path, engine, resume=False)
    return notes


def read_weights(path: str, engine: Engine, resume: bool) -> Notes:
    return Notes(read_bin(path, engine, resume))


def write_weights(path: str, engine: Engine, notes: Notes, optimizer_state: bool, trainable_only: bool) -> None:
    write_bin(path, engine, notes.epochs, optimizer_state)
