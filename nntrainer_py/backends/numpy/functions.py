"""Each function of `program/functions.py`, and its derivative from the output y or the input x. p is the parameter."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Formula = Callable[[Any, float], Any]

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_TANH_GELU, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Array) -> Any:
    return np.logaddexp(x, 0)


def _hard_sigmoid(x: Array) -> Any:
    return np.clip(x / 6 + 0.5, 0, 1)


def _gated_slope(x: Array, z: Array, dz: Any) -> Any:
    """The derivative of x * sigmoid(z)."""
    gate = _sigmoid(z)
    return gate + x * gate * (1 - gate) * dz


def _mish_slope(x: Array) -> Any:
    gate = np.tanh(_softplus(x))
    return gate + x * (1 - gate * gate) * _sigmoid(x)


FORMULAS: dict[str, tuple[Formula, Formula]] = {
    "none": (lambda x, p: x, lambda y, p: 1),
    "relu": (lambda x, p: np.maximum(x, 0), lambda y, p: y > 0),
    "leaky_relu": (
        lambda x, p: np.where(x < 0, p * x, x),
        lambda y, p: np.where(y < 0, p, 1) if p else y > 0,
    ),
    "relu6": (lambda x, p: np.clip(x, 0, 6), lambda y, p: (y > 0) & (y < 6)),
    "hard_sigmoid": (lambda x, p: _hard_sigmoid(x), lambda y, p: ((y > 0) & (y < 1)) / 6),
    "sigmoid": (lambda x, p: _sigmoid(x), lambda y, p: y * (1 - y)),
    "tanh": (lambda x, p: np.tanh(x), lambda y, p: 1 - y * y),
    "softplus": (lambda x, p: _softplus(x), lambda y, p: -np.expm1(-y)),
    "elu": (lambda x, p: np.where(x > 0, x, p * np.expm1(x)), lambda y, p: np.where(y > 0, 1, y + p)),
    "selu": (
        lambda x, p: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
        lambda y, p: np.where(y > 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA),
    ),
    "exp": (lambda x, p: np.exp(x), lambda y, p: y),
    "sqrt": (lambda x, p: np.sqrt(x), lambda y, p: 0.5 / y),
    "tan": (lambda x, p: np.tan(x), lambda y, p: 1 + y * y),
    "floor": (lambda x, p: np.floor(x), lambda y, p: 0),
    "swish": (lambda x, p: x * _sigmoid(x), lambda x, p: _gated_slope(x, x, 1)),
    "hard_swish": (
        lambda x, p: x * _hard_sigmoid(x),
        lambda x, p: np.where(x <= -3, 0, np.where(x >= 3, 1, x / 3 + 0.5)),
    ),
    "mish": (lambda x, p: x * np.tanh(_softplus(x)), lambda x, p: _mish_slope(x)),
    "gelu": (
        lambda x, p: x / 2 * (1 + _erf(x / math.sqrt(2))),
        lambda x, p: (1 + _erf(x / math.sqrt(2))) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    ),
    "tanh_gelu": (
        lambda x, p: x / 2 * (1 + np.tanh(_TANH_GELU * (x + _CUBIC * x**3))),
        lambda x, p: _gated_slope(x, 2 * _TANH_GELU * (x + _CUBIC * x**3), 2 * _TANH_GELU * (1 + 3 * _CUBIC * x * x)),
    ),
    "sigmoid_gelu": (lambda x, p: x * _sigmoid(1.702 * x), lambda x, p: _gated_slope(x, 1.702 * x, 1.702)),
    "log": (lambda x, p: np.log(x), lambda x, p: 1 / x),
    "sin": (lambda x, p: np.sin(x), lambda x, p: np.cos(x)),
    "cos": (lambda x, p: np.cos(x), lambda x, p: -np.sin(x)),
    "abs": (lambda x, p: np.abs(x), lambda x, p: np.sign(x)),
    "erf": (lambda x, p: _erf(x), lambda x, p: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "pow": (lambda x, p: x**p, lambda x, p: p * x ** (p - 1) if p else 0),
}


def value(function: str, x: Array, parameter: float = 0.0) -> Array:
    return np.asarray(FORMULAS[function][0](x, parameter), x.dtype)


def slope(function: str, gate: Array, parameter: float = 0.0) -> Array:
    return np.asarray(FORMULAS[function][1](gate, parameter), gate.dtype)
