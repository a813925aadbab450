"""Reductions, and softmax."""

from typing import Any

import numpy as np

from nntrainer_py.backends.base import Status
from nntrainer_py.backends.numpy.elementwise import check_index
from nntrainer_py.backends.numpy.functions import Array


def _over(output: Array) -> dict[str, Any]:
    return {"axis": tuple(axis for axis, size in enumerate(output.shape) if size == 1), "keepdims": True}


def sums(
    total: Array | None, weighted: Array | None, x: Array, factor: Array | None, weight: Array | None,
    alpha: float, **tuning: Any,
) -> None:  # fmt: skip
    terms = x if factor is None else x * factor
    if total is not None:
        total[...] = alpha * terms.sum(dtype=np.float64, **_over(total))
    if weighted is not None and weight is not None:
        weighted[...] = alpha * (terms * weight).sum(dtype=np.float64, **_over(weighted))


def moments(
    mean: Array, variance: Array | None, inverse_std: Array | None, x: Array, epsilon: float, **tuning: Any
) -> None:
    mean[...] = x.mean(dtype=np.float64, **_over(mean))
    spread = np.square(x - mean).mean(dtype=np.float64, **_over(mean))
    if variance is not None:
        variance[...] = spread
    if inverse_std is not None:
        inverse_std[...] = 1 / np.sqrt(spread + epsilon)


def maximum(y: Array, x: Array) -> None:
    y[...] = x.max(**_over(y))


def probabilities(x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax(y: Array, x: Array) -> None:
    y[...] = probabilities(x)


def softmax_backward(dx: Array, dy: Array, y: Array) -> None:
    dx[...] = y * (dy - (dy * y).sum(-1, keepdims=True))


def softmax_loss(
    losses: Array, dx: Array | None, x: Array, label: Array | None, index: Array | None, weight: Array | None,
    alpha: float, ignored: float,
) -> Status:  # fmt: skip
    target: Any = label
    if index is not None:
        if weight is not None:  # a position that does not count may hold anything
            index = np.where(weight == 0, 0, index)
        if check_index(index, x.shape[-1], ignored):
            return Status.BAD_INDEX
        target = ((index == np.arange(x.shape[-1])) & (index != ignored)).astype(x.dtype)
    if weight is not None:
        target = target * weight
    p = probabilities(x)
    losses[...] = -(target * np.log(p + 1e-20)).sum(-1, keepdims=True)
    if dx is not None:
        dx[...] = alpha * (p * target.sum(-1, keepdims=True) - target)
    return Status.OK
