"""Train neural networks on small devices, in memory that is planned beforehand."""

from nntrainer_py import extend, ops
from nntrainer_py.config import ModelSpec
from nntrainer_py.config.keys import Key
from nntrainer_py.errors import (
    BackendError,
    ConfigError,
    DataError,
    Error,
    Notice,
    TrainingError,
    WeightsError,
)
from nntrainer_py.extend import register_layer, register_optimizer
from nntrainer_py.layers import Layer
from nntrainer_py.layers.activation import register_activation
from nntrainer_py.layers.losses import Loss
from nntrainer_py.model import Model, load
from nntrainer_py.optimizers import Optimizer

__version__ = "0.1.0"

__all__ = [
    "BackendError", "ConfigError", "DataError", "Error", "Key", "Layer", "Loss", "Model", "ModelSpec", "Notice",
    "Optimizer", "TrainingError", "WeightsError",
    "extend", "load", "ops", "register_activation", "register_layer", "register_optimizer",
]  # fmt: skip
