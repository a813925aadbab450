from nntrainer_py.backends.base import Backend
from nntrainer_py.errors import BackendError


def NativeBackend(threads: int) -> Backend:
    raise BackendError("this installation has no native kernels")
