"""ONNX in and out. The `onnx` package is imported only when a file is read or written.

In: `file` reads a graph as plain data; `importing` walks it, `folding` what is constant and handing the rest to
`patterns` and `operators`, which add layers to a `builder`; `naming` finishes them as a config's sections.
`metadata`, `parameters` and `computed` keep track of what trains.
Out: `exporting` translates the calls that a model records for prediction.
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nntrainer_py.model import Model

__all__ = ["export_onnx"]


def export_onnx(model: "Model", path: str | os.PathLike[str]) -> None:
    """Write the model for inference, with LoRA merged and any batch size."""
    from nntrainer_py.onnx_io.exporting import write_model

    with model._exclusive():
        write_model(model._spec, model._graph, model._engine.store, model.class_names, os.fspath(path))
