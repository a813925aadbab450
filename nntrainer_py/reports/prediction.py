"""The peak resident memory that the whole process will reach."""

import mmap

import numpy as np

from nntrainer_py.backends.arena import Arena

# What a run touches outside the arena: buffers for reading data and weights, the bound calls, the threads'
# stacks, and code that is paged in on first use. The numpy backend's temporaries are not covered.
ALLOWANCE_BYTES = 4 << 20

_PRESENT_AND_OWN = np.uint64(1 << 63 | 1 << 56)  # a page that was only read is shared, and takes no memory


def predicted_peak_bytes(resident_bytes: int, touched_bytes: int, arena_bytes: int) -> int:
    """`touched_bytes` is the part of the arena that `resident_bytes` counts already."""
    return resident_bytes - touched_bytes + arena_bytes + ALLOWANCE_BYTES


def touched_bytes(arena: Arena) -> int:
    """How much of the arena is in memory. Where the system does not tell, 0 errs on the safe side."""
    pages = len(arena.bytes) // mmap.PAGESIZE
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            file.seek(8 * (arena.address // mmap.PAGESIZE))
            entries = np.frombuffer(file.read(8 * pages), np.uint64)
    except OSError:
        return 0
    return mmap.PAGESIZE * int(np.count_nonzero(entries & _PRESENT_AND_OWN == _PRESENT_AND_OWN))
