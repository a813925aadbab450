"""Random operations. Each draw is a function of the seed, the step, the layer and the element."""

from nntrainer_py.program.kernels import DROPOUT, UNIFORM
from nntrainer_py.program.manager import Manager
from nntrainer_py.program.tensor import Shape
from nntrainer_py.program.var_grad import VarGrad

_SMALLEST_RATE = 0.001  # nntrainer treats rates up to this as zero


def active_rate(m: Manager, rate: float) -> float:
    return rate if m.training and rate > _SMALLEST_RATE else 0.0


def dropout(x: VarGrad, rate: float) -> VarGrad:
    """In training, zero each element with probability `rate` and scale the rest. No mask is stored."""
    m = x.manager
    if not active_rate(m, rate):
        return x
    stream = m.random_stream()
    y = m.compute(DROPOUT, x.value, x=x.value, rate=rate, **stream)
    return m.track(y, (x,), lambda dy: m.emit(DROPOUT, y=m.grad(x), x=dy, rate=rate, **stream))


def uniform(m: Manager, shape: Shape) -> VarGrad:
    """Fresh draws in [0, 1) at each step. The first axis should be the batch."""
    y = m.tensor(shape, name="draws")
    m.emit(UNIFORM, y=y, **m.random_stream())
    return VarGrad(m, y)
