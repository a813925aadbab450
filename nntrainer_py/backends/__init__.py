"""Backends hold the arena and replay plans. They decide nothing."""

import os

from nntrainer_py.backends.base import Backend
from nntrainer_py.errors import BackendError, suggestion, warn

BACKENDS = ("auto", "native", "numpy")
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


def open_backend(name: str, threads: int | None = None) -> Backend:
    if name not in BACKENDS:
        raise BackendError(f"unknown backend '{name}'{suggestion(str(name), BACKENDS)}")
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
