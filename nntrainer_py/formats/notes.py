"""What is kept beside the tensors: in the metadata of a safetensors file, or in a file next to a `.bin`."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from nntrainer_py.config.limits import MAX_CHARACTERS
from nntrainer_py.errors import Place, WeightsError, warn
from nntrainer_py.files import atomic_write


class Notes(NamedTuple):
    """What a file keeps beside the tensors."""

    epochs: int = 0
    class_names: tuple[str, ...] | None = None


def parse_class_names(text: str | bytes | None, place: Place) -> tuple[str, ...] | None:
    """A JSON list of names."""
    if text is None:
        return None
    with suppress(ValueError, RecursionError):
        names = json.loads(text)
        if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
            return tuple(names)
    warn("the class names here are damaged, and are ignored", place)
    return None


def _beside(path: str) -> str:
    return f"{path}.classes"


def read_names_beside(path: str) -> tuple[str, ...] | None:
    if not os.path.isfile(_beside(path)):
        return None
    try:
        with open(_beside(path), "rb") as file:
            return parse_class_names(file.read(4 * MAX_CHARACTERS), Place(_beside(path)))
    except OSError as cause:
        raise WeightsError(f"cannot read this file: {cause.strerror or cause}", Place(_beside(path))) from None


def write_names_beside(path: str, names: tuple[str, ...] | None) -> None:
    """Without names, those of an earlier file at this path are removed."""
    if not names:
        with suppress(OSError):
            os.unlink(_beside(path))
    elif os.path.isfile(path) and names != read_names_beside(path):
        with atomic_write(_beside(path), WeightsError) as file:
            file.write(json.dumps(names).encode() + b"\n")
