"""Train neural networks on small devices, in memory that is planned beforehand."""

from nntrainer_py import ops
from nntrainer_py.config import ModelSpec
from nntrainer_py.errors import (
    BackendError,
    ConfigError,
    DataError,
    Error,
    Notice,
    TrainingError,
    WeightsError,
)
from nntrainer_py.layers.activation import register_activation
from nntrainer_py.model import Model, load

__version__ = "0.1.0"

__all__ = [
    "BackendError", "ConfigError", "DataError", "Error", "Model", "ModelSpec", "Notice", "TrainingError",
    "WeightsError", "load", "ops", "register_activation",
]  # fmt: skip
