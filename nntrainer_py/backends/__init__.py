"""Backends hold the arena and replay plans. They decide nothing."""

import os
import sys
from importlib.machinery import PathFinder

from nntrainer_py.backends.base import Backend
from nntrainer_py.errors import BackendError, suggestion, warn

BACKENDS = ("auto", "native", "numpy", "cuda", "cuda-tf32")
MAX_THREADS = 256


def available_threads() -> int:
    """The processors that this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = file.read().split()
        count = min(count, -(-int(quota) // int(period)))
    except (OSError, ValueError):  # no quota
        pass
    return min(count, MAX_THREADS)


def _checked_cuda() -> Backend | None:
    """The CUDA backend, if there is a device and it agrees with numpy. Without CuPy this imports nothing."""
    if "cupy" not in sys.modules and PathFinder.find_spec("cupy") is None:
        return None
    from nntrainer_py.backends.cuda.backend import CudaBackend
    from nntrainer_py.backends.cuda.device import NoDevice
    from nntrainer_py.backends.cuda.self_check import self_check

    try:
        backend = CudaBackend()
        self_check(backend)
        return backend
    except NoDevice:
        pass
    except BackendError as error:
        warn(f"{error}. Using the processor instead")
    return None


def open_backend(name: str, threads: int | None = None, must_swap: bool = False) -> Backend:
    """With `must_swap`, `auto` stays on the processor, since a GPU's arena cannot swap."""
    if name not in BACKENDS:
        raise BackendError(f"unknown backend '{name}'{suggestion(str(name), BACKENDS)}")
    if name in ("cuda", "cuda-tf32"):
        from nntrainer_py.backends.cuda.backend import CudaBackend

        return CudaBackend(allows_tf32=name == "cuda-tf32")
    if name == "auto" and not must_swap and (backend := _checked_cuda()):
        return backend
    if name != "numpy":
        from nntrainer_py.backends.native import NativeBackend

        try:
            processors = available_threads()
            return NativeBackend(threads or processors, processors)
        except BackendError as error:
            if name == "native":
                raise
            warn(f"{error}. Using the numpy backend, which is slower and takes memory outside the plan")
    from nntrainer_py.backends.numpy import NumpyBackend

    return NumpyBackend()
