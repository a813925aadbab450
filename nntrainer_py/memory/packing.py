"""Give buffers offsets in one arena, so that no two that are alive together share a byte."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

ALIGNMENT = 64


class Buffer(NamedTuple):
    """`nbytes`, rounded up to `ALIGNMENT`, that are alive during [first_use, end)."""

    nbytes: int
    first_use: int
    end: int


def aligned(nbytes: int) -> int:
    """Round up to a multiple of `ALIGNMENT`."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def live_bytes(buffers: Sequence[Buffer]) -> list[int]:
    """The aligned bytes alive at each time from 0 up to the last `end`."""
    return _live_at(range(max((buffer.end for buffer in buffers), default=0)), buffers)


def lower_bound(buffers: Sequence[Buffer]) -> int:
    """The most aligned bytes alive at once, which no packing can beat."""
    times = sorted({time for buffer in buffers for time in (buffer.first_use, buffer.end)})
    return max(_live_at(times, buffers), default=0)


def _live_at(times: Iterable[int], buffers: Sequence[Buffer]) -> list[int]:
    change: dict[int, int] = {}
    for nbytes, first_use, end in buffers:
        change[first_use] = change.get(first_use, 0) + aligned(nbytes)
        change[end] = change.get(end, 0) - aligned(nbytes)
    return list(accumulate(change.get(time, 0) for time in times))


def pack(buffers: Sequence[Buffer]) -> list[int]:
    """An aligned offset for each buffer. The same buffers always get the same offsets."""
    offsets = [0] * len(buffers)
    placed: list[tuple[int, int, int, int]] = []
    for index in sorted(range(len(buffers)), key=lambda i: buffers[i].first_use - buffers[i].end):
        nbytes, first_use, end = buffers[index]
        offset, size = 0, aligned(nbytes)
        for bottom, top in sorted(p[:2] for p in placed if p[2] < end and first_use < p[3]):
            if offset + size <= bottom:
                break
            offset = max(offset, top)
        offsets[index] = offset
        placed.append((offset, offset + size, first_use, end))
    return offsets
