"""From drafts to the sections of a config."""

import re
from collections.abc import Sequence

import numpy as np

from nntrainer_py.config.limits import MAX_NAME_LENGTH
from nntrainer_py.config.spec import Section, Value
from nntrainer_py.config.spelling import RESERVED_NAMES, spell
from nntrainer_py.errors import Place
from nntrainer_py.onnx_io.values import Draft

# Equal values in these mean one set of weights. Normalizations may just both be untrained.
_SHARING_TYPES = ("fully_connected", "conv2d", "conv2dtranspose", "embedding", "rnn", "gru", "lstm", "weight")


def _tidy(name: str) -> str:
    """A name from the file as a layer's name."""
    return re.sub(r"[^a-z0-9_./-]+", "_", name.lower())[-(MAX_NAME_LENGTH - 50) :].lstrip("_./-") or "layer"


def to_sections(drafts: Sequence[Draft], ends: Sequence[Draft], place: Place) -> list[Section]:
    """The layers that `ends` depend on, in the order of `drafts`, which begin with the inputs."""
    live = set(ends)
    for draft in reversed(drafts):
        if draft in live:
            live.update(draft.inputs)
    kept = [draft for draft in drafts if draft in live]
    names = _names(kept)
    owners: dict[tuple[str, ...], Draft] = {}
    sections = []
    for above, draft in zip([None, *kept], kept, strict=False):
        keys = {"type": draft.type} | draft.keys
        inputs = draft.inputs or ([] if draft.type == "input" else kept[:1])  # stored values ignore theirs
        if inputs and inputs != [above]:
            keys["input_layers"] = [names[each] for each in inputs]
        owner = owners.setdefault((draft.type, *(each.origin for each in draft.weights.values())), draft)
        if is_shared := owner is not draft and _have_same_weights(draft, owner):
            keys["shared_from"] = names[owner]
        values = {key: Value(spell(key, _short(v), place), place) for key, v in keys.items() if v is not None}
        initial = {} if is_shared else {name: each.array for name, each in draft.weights.items()}
        sections.append(Section(names[draft], values, place, initial))
    return sections


def _names(drafts: Sequence[Draft]) -> dict[Draft, str]:
    names: dict[Draft, str] = {}
    taken, counts = {*RESERVED_NAMES, "schedule"}, dict[str, int]()
    for draft in drafts:
        name = stem = _tidy(draft.stem)
        while name in taken:
            counts[stem] = counts.get(stem, 0) + 1
            name = f"{stem}_{counts[stem]}"
        taken.add(name)
        names[draft] = name
    return names


def _have_same_weights(draft: Draft, owner: Draft) -> bool:
    pairs = zip(draft.weights.values(), owner.weights.values(), strict=True)
    return draft.type in _SHARING_TYPES and all(np.array_equal(a.array, b.array) for a, b in pairs)


def _short(value: object) -> object:
    """A float with no more digits than float32 has."""
    return float(str(np.float32(value))) if isinstance(value, float) and abs(value) < 1e38 else value
