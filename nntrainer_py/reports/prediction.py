"""The peak resident memory that the whole process will reach."""

# What a run touches outside the arena: buffers for reading data and weights, the bound calls, the threads'
# stacks, and code that is paged in on first use. The numpy backend's temporaries are not covered.
ALLOWANCE_BYTES = 4 << 20


def predicted_peak_bytes(resident_bytes: int, touched_bytes: int, arena_bytes: int) -> int:
    """`touched_bytes` is the part of the arena that `resident_bytes` counts already."""
    return resident_bytes - touched_bytes + arena_bytes + ALLOWANCE_BYTES
