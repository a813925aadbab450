"""The stand-in for the launch grid notices the mistakes that it is there for."""

import struct

import numpy as np
import pytest

from . import grid

SOURCE = """
#define KERNEL extern "C" __global__ void
KERNEL mirror(float *y, long waiting) {
    __shared__ float values[8];
    values[threadIdx.x] = blockIdx.x * 8 + threadIdx.x;
    if (threadIdx.x < waiting) __syncthreads();
    y[blockIdx.x * 8 + threadIdx.x] = values[7 - threadIdx.x];
}
"""


def mirror(folder, waiting):
    y = np.zeros((2, 8), np.float32)
    grid.launch(grid.build(SOURCE, folder), "mirror", 2, 8, [struct.pack("Q", y.ctypes.data), waiting])
    return y


def test_threads_meet_at_a_barrier(build_folder):
    np.testing.assert_array_equal(mirror(build_folder, struct.pack("q", 8)), np.arange(16).reshape(2, 8)[:, ::-1])


def test_a_missing_barrier_reads_nan_in_both_directions(build_folder):
    early = np.isnan(mirror(build_folder, struct.pack("q", 0)))
    assert early.sum() == 8 and (early[0] != early[1]).all()


def test_a_barrier_that_some_threads_skip_is_an_error(build_folder):
    with pytest.raises(AssertionError, match="diverged"):
        mirror(build_folder, struct.pack("q", 3))


def test_an_argument_of_the_wrong_size_is_an_error(build_folder):
    with pytest.raises(AssertionError, match="do not fit"):
        mirror(build_folder, struct.pack("i", 8))
