import numpy as np
import pytest

from nntrainer_py.config.spec import Section, Value
from nntrainer_py.data import Field, Schema, samples
from nntrainer_py.errors import Place


@pytest.fixture
def schema():
    """Three numbers in, one of three classes out."""
    return Schema((Field("in", (1, 1, 3)),), (Field("out", (1, 1, 3), class_axis=2),))


@pytest.fixture
def section():
    def make(**keys):
        values = {key: Value(str(text), Place("model.ini", 2)) for key, text in keys.items()}
        return Section("train_set", values, Place("model.ini", 1))

    return make


@pytest.fixture
def read_all():
    """Every field of some batches, as arrays of flat rows."""

    def read(batches, schema, dtype=np.float32):
        written = []
        for batch in batches:
            shapes = [field.shape for field in schema.inputs]
            shapes += map(Field.stored_shape, schema.labels, batch.indexed)
            buffers = [np.full((batch.size, *shape), np.nan, dtype) for shape in shapes]
            batch.write(buffers)
            written.append([buffer.reshape(batch.size, -1) for buffer in buffers])
        return [np.concatenate(field) for field in zip(*written, strict=True)]

    return read


@pytest.fixture
def nothing_kept(monkeypatch):
    """Make small files take the path of large ones."""
    monkeypatch.setattr(samples, "KEPT_BYTES", 0)
