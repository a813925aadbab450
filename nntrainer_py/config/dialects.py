"""What older nntrainer meant by a config, spelled out in today's keys."""

import re

from nntrainer_py.config.document import Document
from nntrainer_py.config.keys import choice
from nntrainer_py.config.settings import ModelSettings
from nntrainer_py.config.spec import OPTIMIZER_KEYS, Section, Value
from nntrainer_py.config.spelling import DATA_SECTIONS
from nntrainer_py.config.values import take
from nntrainer_py.errors import ConfigError, suggestion, warn

# Types of 2020 that keep a flat input flat.
_FLAT_PRESERVING = ("fully_connected", "activation", "batch_normalization", "addition", "multiout", "input")
# Types of 2020 that take one input, and so summed several.
_SINGLE_INPUT = (
    *("input", "fully_connected", "conv2d", "pooling2d"),
    *("batch_normalization", "flatten", "activation", "multiout"),
)


def settle_dialect(document: Document, inherited: bool = False) -> bool:
    """Rewrite the document's layers in today's keys, and return whether it is from 2020.

    A file without [Model] can only be a backbone, and has the `inherited` age of the file that uses it.
    """
    model = document.settings.get("model")
    dialect = take(model, "dialect", choice("auto", "2020", "current")) if model else None
    detected = dialect in (None, "auto") and document.form == "ini"
    from_2020 = dialect == "2020"
    if detected:
        from_2020 = _has_optimizer_in_model(document) if model else inherited
    if detected and from_2020 and model and (feature := _later_feature(document)):
        warn(
            f"this file is read as nntrainer read it in 2020, because its optimizer is in [Model], yet it "
            f"has {feature}; add 'dialect = current' or 'dialect = 2020' to say which you mean",
            model.place,
        )
    # `output` outlived 2020 by two releases, and concat's old axis with it.
    outputs = [layer for layer in document.layers if layer.word("type") == "output"]
    for layer in outputs:
        layer.values["type"] = Value("multiout", layer.values["type"].place)
    if outputs and not from_2020:
        concat = ", and concat joins channels unless it has an axis" if detected else ""
        warn(f"[{outputs[0].name}] 'output' is read as the old name of 'multiout'{concat}", outputs[0].place)
    if from_2020 or (detected and outputs):
        for layer in document.layers:
            if layer.word("type") == "concat":
                layer.set_default("axis", "1")
    if from_2020:
        document.layers = _spell_2020_layers(document.layers)
    return from_2020


def _has_optimizer_in_model(document: Document) -> bool:
    keys = document.settings["model"].values
    return "optimizer" not in document.settings and any(key in keys for key in ("optimizer", *OPTIMIZER_KEYS))


def _later_feature(document: Document) -> str | None:
    for name in ("schedule", *DATA_SECTIONS):
        if name in document.settings:
            return f"a {name} section"
    for layer in document.layers[1:]:
        if layer.values.keys().isdisjoint(("input_layers", "input_shape", "backbone")):
            return f"a layer without input_layers, [{layer.name}]"
    return None


def _spell_2020_layers(layers: list[Section]) -> list[Section]:
    result: list[Section] = []
    taken = {layer.name for layer in layers}
    for layer in layers:
        if shape := layer.values.get("input_shape"):
            # Commas separated fields then; between whole shapes they can only have today's meaning.
            several = all(":" in part for part in shape.text.split(","))
            layer.values["input_shape"] = Value(re.sub("[.!?]" if several else "[,.!?]", ":", shape.text), shape.place)
        if layer.word("type") == "pooling2d":
            _spell_2020_pooling(layer)
        if layer.word("type") in _SINGLE_INPUT and "," in layer.word("input_layers"):
            name = f"{layer.name}/summed_inputs"
            while name in taken:
                name += "_"
            inputs = layer.values["input_layers"]
            addition = {"type": Value("addition", inputs.place), "input_layers": inputs}
            result.append(Section(name, addition, inputs.place))
            layer.values["input_layers"] = Value(name, inputs.place)
        result.append(layer)
    _spell_2020_softmax(result)
    return result


def _spell_2020_pooling(layer: Section) -> None:
    layer.set_default("pooling", "average")
    if layer.word("pooling").startswith("global"):
        layer.set_default("flatten", "true")
        layer.values.pop("stride", None)
        layer.values.pop("padding", None)
    elif layer.word("padding").strip("0,") not in ("", "valid"):
        layer.set_default("count_padding", "true")


def _spell_2020_softmax(layers: list[Section]) -> None:
    """Softmax spanned the whole sample. That needs no key where the sample is known to be one row."""
    flat: set[str] = set()
    for layer in layers:
        if inputs := layer.word("input_layers"):
            input_is_flat = flat.issuperset(inputs.split(","))
        else:
            shape = layer.word("input_shape")
            input_is_flat = bool(shape) and set(shape.split(":")[-3:-1]) <= {"1"}
        kind = layer.word("type")
        if kind == "flatten" or (input_is_flat and kind in _FLAT_PRESERVING):
            flat.add(layer.name)
        elif layer.word("activation") == "softmax":
            layer.set_default("softmax_axis", "all")
        if layer.word("flatten") == "true":
            flat.add(layer.name)


def settle_optimizer(document: Document, from_2020: bool) -> Section | None:
    """The optimizer, wherever the file has it. Its keys leave [Model]."""
    model, optimizer = document.settings["model"], document.settings.get("optimizer")
    kind = model.values.pop("optimizer", None)
    moved = {key: model.values.pop(key) for key in OPTIMIZER_KEYS if key in model.values}
    if optimizer and kind:
        raise ConfigError("[model] names an optimizer, and so does [optimizer]; keep one", kind.place)
    if optimizer:
        for key, value in moved.items():
            warn(f"[model] '{key}' is ignored, as in nntrainer; move it to [optimizer]", value.place)
    elif kind or moved or from_2020:
        place = kind.place if kind else model.place
        name = kind.text.lower() if kind else "adam"
        optimizer = Section("optimizer", {"type": Value(name, place), **moved}, place)
        if from_2020:
            _drop_idle_decay(optimizer)
    return optimizer


def _drop_idle_decay(optimizer: Section) -> None:
    """In 2020 the rate decayed only given both keys, with steps above 0."""
    if "decay_rate" in optimizer.values and optimizer.word("decay_steps").strip("0"):
        return
    for key in ("decay_rate", "decay_steps"):
        if value := optimizer.values.pop(key, None):
            warn(f"[model] '{key}' is ignored: decay needs decay_rate, and decay_steps above 0", value.place)


def settle_2020_model(model: Section) -> None:
    model.set_default("weight_order", "file")
    known = [*ModelSettings.keys, *OPTIMIZER_KEYS, "swap", "swap_dir"]
    for key in [key for key in model.values if key not in known]:
        place = model.values.pop(key).place
        warn(f"[model] unknown key '{key}' is ignored, as it was in 2020{suggestion(key, known)}", place)
