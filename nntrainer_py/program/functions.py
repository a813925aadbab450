"""The functions of one number that kernels can apply, and what the derivative of each is computed from."""

from collections.abc import Callable
from typing import Any, NamedTuple

# The derivative is taken from the output wherever possible, since the input can then be overwritten.
FROM_OUTPUT = (
    *("none", "relu", "leaky_relu", "relu6", "hard_sigmoid", "sigmoid", "tanh", "softplus", "elu", "selu"),
    *("exp", "sqrt", "tan", "floor"),
)
FROM_INPUT = (
    *("swish", "hard_swish", "mish", "gelu", "tanh_gelu", "sigmoid_gelu"),
    *("log", "sin", "cos", "abs", "erf", "pow"),
)
FUNCTIONS = FROM_OUTPUT + FROM_INPUT

# `parameter` is the slope of leaky_relu, the scale of elu below zero, and the exponent of pow.
DEFAULT_PARAMETERS = {"leaky_relu": 0.01, "elu": 1.0, "pow": 1.0}


class PythonFunction(NamedTuple):
    """A user's element-wise activation on numpy arrays. `derivative` is given the output, or the input."""

    function: Callable[[Any], Any]
    derivative: Callable[[Any], Any]
    from_output: bool


PYTHON_FUNCTIONS: dict[str, PythonFunction] = {}
