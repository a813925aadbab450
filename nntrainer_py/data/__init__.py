"""Samples from files, arrays and generators, streamed in batches into buffers that the caller owns."""

from nntrainer_py.data.arrays import as_batch
from nntrainer_py.data.batch import Batch
from nntrainer_py.data.dataset import Dataset
from nntrainer_py.data.schema import Field, Schema
from nntrainer_py.data.settings import DataSettings
from nntrainer_py.data.sources import open_dataset

__all__ = ["Batch", "DataSettings", "Dataset", "Field", "Schema", "as_batch", "open_dataset"]
