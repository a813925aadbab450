"""Writing small ONNX files, and running them in onnxruntime. Importing this skips a test module that cannot."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
helper = onnx.helper


def node(op, inputs, outputs, **attributes):
    """Names have spaces between them, and a dash stands for one that is left out."""
    inputs, outputs = ([name.strip("-") for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def model_of(nodes, inputs, outputs="y", opset=17, **constants):
    """`inputs` has the shape of each, or its type and shape."""
    typed = {name: given if isinstance(given[-1], tuple) else ("f4", given) for name, given in inputs.items()}
    arrays = {name: np.asarray(values) for name, values in constants.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(np.dtype(t)), s)
            for n, (t, s) in typed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [onnx.numpy_helper.from_array(a.astype("f4") if a.dtype == float else a, name) for name, a in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def saved(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def run_in_onnxruntime(path, inputs):
    """An input takes the shape that the file gives it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    feed = {}
    for described, x in zip(session.get_inputs(), inputs, strict=True):
        is_fixed = all(isinstance(size, int) for size in described.shape[1:])
        feed[described.name] = x.reshape(len(x), *described.shape[1:]) if is_fixed else x
    return session.run(None, feed)
