"""Going through a large array without a temporary of its size, which no plan would count."""

from collections.abc import Iterator
from math import prod
from typing import Any

from numpy.typing import NDArray

_PIECE = 1 << 15  # values that are initialized, read or written at a time


def pieces(array: NDArray[Any], start: int = 0) -> Iterator[tuple[int, NDArray[Any]]]:
    """Small views that cover an array in row-major order, each with the position of its first value."""
    row = prod(array.shape[1:])
    if row > _PIECE:
        for i in range(len(array)):
            yield from pieces(array[i], start + i * row)
    else:
        for i in range(0, len(array), _PIECE // row):
            yield start + i * row, array[i : i + _PIECE // row]
