"""The [DataSet] section, which came before [train_set], [valid_set] and [test_set]."""

import os

from nntrainer_py.config.document import read_text
from nntrainer_py.config.limits import MAX_CHARACTERS, Allowance
from nntrainer_py.config.paths import Bases, find
from nntrainer_py.config.spec import ModelSpec, Section, Value
from nntrainer_py.errors import ConfigError, suggestion, warn

_ROLES = {"traindata": "train_set", "validdata": "valid_set", "testdata": "test_set"}
_KEYS = (*_ROLES, "labeldata", "buffersize", "buffer_size")


def adopt_dataset(spec: ModelSpec, dataset: Section, bases: Bases) -> None:
    """Give `spec` the data sets and class names that it does not have already."""
    for key, value in dataset.values.items():
        if key not in _KEYS:
            warn(f"[dataset] unknown key '{key}' is ignored{suggestion(key, _KEYS)}", value.place)
        elif key in _ROLES:
            path = Value(find(value.text, bases.inputs), value.place)
            spec.data.setdefault(_ROLES[key], Section(_ROLES[key], {"path": path}, value.place))
    if "train_set" not in spec.data:
        raise ConfigError("[dataset] the key 'TrainData' is missing; it takes a path", dataset.place)
    if (labels := dataset.values.get("labeldata")) and "classes" not in spec.model.values:
        path_to_names = find(labels.text, bases.inputs)
        if os.path.exists(path_to_names):
            _adopt_classes(spec.model, Value(path_to_names, labels.place))


def _adopt_classes(model: Section, path: Value) -> None:
    # Today's nntrainer never opens this file, so a faulty one must not stop a model that works there.
    try:
        names = read_text(path.text, Allowance(MAX_CHARACTERS, "characters")).split()
    except ConfigError as cause:
        warn(f"[dataset] LabelData is ignored: {cause}", path.place)
        return
    if any("," in name for name in names):
        warn("[dataset] LabelData is ignored: the name of a class cannot hold a comma", path.place)
    elif names:
        model.values["classes"] = Value(",".join(names), path.place)
