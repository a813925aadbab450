"""The functions of cuBLAS that the backend calls, as C functions with cuBLAS's prototypes. For tests only."""

from ctypes import CFUNCTYPE, POINTER, c_float, c_int, c_longlong, c_size_t, c_void_p

import numpy as np

SUCCESS, INVALID_VALUE = 0, 7
_HEAD = (c_void_p, c_int, c_int, c_int, c_int, c_int)  # handle, transa, transb, m, n, k
_SCALAR, _MATRIX, _STACK = POINTER(c_float), (c_void_p, c_int), (c_void_p, c_int, c_longlong)


class Cublas:
    def __init__(self, gpu):
        self.gpu, self.handles = gpu, {}
        for name, function, parameters in (
            ("cublasCreate_v2", self._create, [POINTER(c_void_p)]),
            ("cublasDestroy_v2", lambda handle: SUCCESS, [c_void_p]),
            ("cublasSetStream_v2", self._set_stream, [c_void_p, c_void_p]),
            ("cublasSetWorkspace_v2", self._set_workspace, [c_void_p, c_void_p, c_size_t]),
            ("cublasSetMathMode", self._set_math_mode, [c_void_p, c_int]),
            ("cublasSgemm_v2", self._gemm, [*_HEAD, _SCALAR, *_MATRIX, *_MATRIX, _SCALAR, *_MATRIX]),
            ("cublasSgemmStridedBatched", self._gemms, [*_HEAD, _SCALAR, *_STACK, *_STACK, _SCALAR, *_STACK, c_int]),
        ):
            setattr(self, name, CFUNCTYPE(c_int, *parameters)(function))
            getattr(self, name).__name__ = name

    def _create(self, handle):
        handle[0] = len(self.handles) + 1
        self.handles[handle[0]] = {}
        return SUCCESS

    def _set_stream(self, handle, stream):
        self.handles[handle].update(stream=self.gpu.streams[stream], workspace=None)
        return SUCCESS

    def _set_workspace(self, handle, address, nbytes):
        self.handles[handle]["workspace"] = self.gpu.memory(address, nbytes)
        return INVALID_VALUE if address % 256 else SUCCESS

    def _set_math_mode(self, handle, mode):
        self.handles[handle]["math"] = mode
        return SUCCESS

    def _gemm(self, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        return self._gemms(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)

    def _gemms(self, handle, transa, transb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count):
        if lda < (k if transa else m) or ldb < (n if transb else k) or ldc < m or min(m, n, k, count) < 1:
            return INVALID_VALUE
        if self.handles[handle]["workspace"] is None:  # a captured product would then allocate its own
            return INVALID_VALUE

        def stack(address, rows, columns, transposed, leading, stride):
            steps = (stride, leading, 1) if transposed else (stride, 1, leading)
            reach = 1 + sum((size - 1) * step for size, step in zip((count, rows, columns), steps, strict=True))
            memory = self.gpu.memory(address, 4 * reach)
            return np.ndarray((count, rows, columns), np.float32, memory, 0, [4 * step for step in steps])

        a, b, c = stack(a, m, k, transa, lda, sa), stack(b, k, n, transb, ldb, sb), stack(c, m, n, False, ldc, sc)
        alpha, beta = alpha[0], beta[0]

        def multiply():
            self.gpu.counts["kernels run"] += 1
            with np.errstate(all="ignore"):
                c[...] = alpha * (a @ b) + (beta * c if beta else 0)

        self.gpu.counts["cublas"] += 1
        self.handles[handle]["stream"].put(multiply)
        return SUCCESS
