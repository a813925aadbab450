"""Loss and accuracy over a data set."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

from nntrainer_py.backends.base import Array
from nntrainer_py.compiler import Mode, Part, Step
from nntrainer_py.data import Dataset, Field
from nntrainer_py.engine import Engine
from nntrainer_py.errors import DataError
from nntrainer_py.graph import NetworkGraph
from nntrainer_py.training.diagnosis import explain_loss

Scores = dict[str, Any]


def evaluate(
    engine: Engine, data: Dataset, batch_size: int, label: Field, part: Part = Part.WHOLE, strict: bool = False
) -> Scores:
    """The mean loss over all samples, and the accuracy on the first label. If `strict`, the loss must be finite.

    A model that predicts a number has no accuracy.
    """
    may_be_number = label.shape == (1, 1, 1) and not gives_probabilities(engine.compiler.graph)
    is_number = False
    loss, right, judged, samples = 0.0, 0, 0, 0
    for batch in data.batches(batch_size):
        step = Step(Mode.EVALUATE, batch.size, batch.indexed, part=part)
        results = engine.run(step, batch.write)
        hits = _hits(results, label, batch.indexed[0])
        is_number |= may_be_number and bool(((results["label"] != 0) & (results["label"] != 1)).any())
        loss += results["loss"].item() * batch.size
        if strict and not isfinite(loss):
            raise explain_loss(engine, step, batch.write)
        right, judged, samples = right + int(hits.sum()), judged + hits.size, samples + batch.size
    if not samples:
        raise DataError("the data has no samples")
    return {"loss": loss / samples, "accuracy": None if is_number else right / max(judged, 1), "samples": samples}


def gives_probabilities(graph: NetworkGraph) -> bool:
    """Whether the first output that is scored comes from a softmax or a sigmoid, as a classifier's does."""
    node = (graph.label_nodes or graph.output_nodes)[0]
    if node.type in ("cross_softmax", "cross_sigmoid"):
        return True
    if node.layer.takes_label and node.inputs:
        node = node.inputs[0].node
    return node.layer.activation in ("softmax", "sigmoid")


def _hits(results: Mapping[str, Array], field: Field, indexed: bool) -> Array:
    """For each position that counts, whether the highest score is the label's. One output is cut at 0.5."""
    scores, label = results["scores"], results["label"]
    if field.shape == (1, 1, 1):
        return np.asarray((scores > 0.5) == (label > 0.5))
    if field.class_axis is None:
        return np.asarray(scores.reshape(len(scores), -1).argmax(1) == label.reshape(len(label), -1).argmax(1))
    axis = field.class_axis + 1
    chosen = scores.reshape(len(scores), *field.shape).argmax(axis, keepdims=True)
    truth = label if indexed else label.argmax(axis, keepdims=True)
    counts = np.ones(chosen.shape, bool) if field.ignored is None else truth != field.ignored
    if "counted" in results:
        counts &= results["counted"] != 0
    return np.asarray((chosen == truth)[counts])
