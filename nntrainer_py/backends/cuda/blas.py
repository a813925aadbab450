"""Matrix products on cuBLAS, through ctypes.

CuPy's wrappers set the handle's stream before each product, and refuse to do so during stream capture. cuBLAS
itself can be captured. So the backend has a handle of its own, whose stream is set once, and whose workspace is
given to it, so that a captured product allocates nothing.
"""

import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

WORKSPACE_BYTES = 4 << 20

_DEFAULT_MATH, _TF32_TENSOR_OP_MATH = 0, 3  # cublasMath_t; by default a float32 product is not rounded to TF32


class BlasMatrix(NamedTuple):
    """A stack of matrices in cuBLAS's terms: column-major, or the transpose of that."""

    transposed: bool
    leading: int
    item_stride: int


class Gemm(NamedTuple):
    """c (m, n) = alpha * a (m, k) @ b (k, n) + beta * c, for each of `items`."""

    items: int
    m: int
    n: int
    k: int
    a: BlasMatrix
    b: BlasMatrix
    c: BlasMatrix


def _checked(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise RuntimeError(f"{function.__name__} failed with cuBLAS status {status}")


class Blas:
    def __init__(self, library: Any, stream: int, workspace: int, allows_tf32: bool) -> None:
        self._library = library
        self._handle = handle = c_void_p()
        _checked(library.cublasCreate_v2, byref(handle))
        weakref.finalize(self, library.cublasDestroy_v2, handle).atexit = False
        _checked(library.cublasSetStream_v2, handle, c_void_p(stream))  # first, since it resets the workspace
        _checked(library.cublasSetWorkspace_v2, handle, c_void_p(workspace), c_size_t(WORKSPACE_BYTES))
        _checked(library.cublasSetMathMode, handle, c_int(_TF32_TENSOR_OP_MATH if allows_tf32 else _DEFAULT_MATH))

    def launcher(self, gemm: Gemm, addresses: tuple[int, int, int], alpha: float, beta: float) -> Callable[[], None]:
        """`addresses` are those of a, b and c. Where beta is 0, c is not read."""
        stacked = gemm.items > 1
        a, b, c = (
            (c_void_p(address), c_int(matrix.leading), *([c_longlong(matrix.item_stride)] if stacked else []))
            for address, matrix in zip(addresses, (gemm.a, gemm.b, gemm.c), strict=True)
        )
        sizes = map(c_int, (gemm.a.transposed, gemm.b.transposed, gemm.m, gemm.n, gemm.k))
        arguments = (self._handle, *sizes, byref(c_float(alpha)), *a, *b, byref(c_float(beta)), *c)
        if stacked:
            return lambda: _checked(self._library.cublasSgemmStridedBatched, *arguments, c_int(gemm.items))
        return lambda: _checked(self._library.cublasSgemm_v2, *arguments)
