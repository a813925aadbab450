"""Matrix products."""

from nntrainer_py.ops.arithmetic import broadcast_shape, pass_back
from nntrainer_py.ops.shapes import broadcast, reshape
from nntrainer_py.program.kernels import MATMUL
from nntrainer_py.program.manager import ShapeError
from nntrainer_py.program.tensor import Tensor, spell
from nntrainer_py.program.var_grad import VarGrad


def matmul(a: VarGrad, b: VarGrad, bias: VarGrad | None = None) -> VarGrad:
    """a (..., M, K) @ b (..., K, N) + bias (N,). The leading axes broadcast."""
    m = a.manager
    if a.shape[-1] != b.shape[-2]:
        raise ShapeError(f"{spell(a.shape[-2:])} cannot be multiplied by {spell(b.shape[-2:])}")
    leading = broadcast_shape((*a.shape[:-2], 1, 1), (*b.shape[:-2], 1, 1))[:-2]
    a, b = broadcast(a, leading + a.shape[-2:]), broadcast(b, leading + b.shape[-2:])
    y = m.tensor((*leading, a.shape[-2], b.shape[-1]))
    m.emit(MATMUL, y=y, a=a.value, b=b.value, bias=bias and bias.value)

    def backward(dy: Tensor) -> None:
        if bias:
            pass_back(bias, dy)
        m.emit(MATMUL, y=m.grad(b), a=a.value.T, b=dy)  # first, since it is the last reader of a
        m.emit(MATMUL, y=m.grad(a), a=dy, b=b.value.T)

    return m.track(y, (a, b, bias), backward)


def linear(x: VarGrad, weight: VarGrad, bias: VarGrad | None = None) -> VarGrad:
    """x (..., I) @ weight (I, O) + bias (O,), as one product."""
    rows = reshape(x, (x.value.size // x.shape[-1], x.shape[-1]))
    return reshape(matmul(rows, weight, bias), (*x.shape[:-1], weight.shape[-1]))
