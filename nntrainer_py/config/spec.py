"""ModelSpec: a model as plain text values, each of which remembers where it was written."""

from dataclasses import dataclass, field

from nntrainer_py.errors import Place


@dataclass(frozen=True)
class Value:
    """A setting as an INI file would spell it: `3,3`, `1:28:28`, `true`. Places do not count in equality."""

    text: str
    place: Place = field(compare=False)


@dataclass
class Section:
    """A layer or a group of settings. Its name and keys are in lower case."""

    name: str
    values: dict[str, Value]
    place: Place = field(compare=False)


class ModelSpec:
    """A model's description, in today's dialect and with INI backbones spliced in."""

    model: Section
    optimizer: Section | None
    schedule: Section | None
    data: dict[str, Section]  # by name: train_set, valid_set, test_set
    layers: list[Section]  # in file order
