"""Looking values up by indices, which are floats like all data. No kernel uses one without checking it."""

from nntrainer_py.ops.arithmetic import axis_of, broadcast_shape
from nntrainer_py.program.kernels import CHECK_INDEX, GATHER, SCATTER
from nntrainer_py.program.tensor import Tensor
from nntrainer_py.program.var_grad import VarGrad


def check_indices(x: VarGrad, limit: int, ignored: int | None = None) -> None:
    """Stop the step unless all of x is whole and in [0, limit), or equals `ignored`."""
    exception = {} if ignored is None else {"ignored": float(ignored)}
    x.manager.emit(CHECK_INDEX, x=x.value, limit=limit, **exception)


def gather(x: VarGrad, axis: int, index: VarGrad) -> VarGrad:
    """y[..., j, ...] = x[..., index[..., j, ...], ...]. Both have one rank; the other axes broadcast.

    Indices are truncated to whole numbers, and one that is out of range stops the step.
    """
    m, axis = x.manager, axis_of(x, axis)
    shape = broadcast_shape(tuple(1 if a == axis else size for a, size in enumerate(x.shape)), index.shape)

    def indexed_first(tensor: Tensor) -> Tensor:
        rest = tensor.slice(axis, 0, 1).broadcast(shape)
        return Tensor(tensor.storage, (tensor.shape[axis], *shape), (tensor.strides[axis], *rest.strides), rest.offset)

    y = m.tensor(shape, x.value.order if x.shape[0] == shape[0] else None)
    indices = index.value.broadcast(shape)
    m.emit(GATHER, y=y, x=indexed_first(x.value), index=indices)
    return m.track(y, (x,), lambda dy: m.emit(SCATTER, y=indexed_first(m.grad(x)), x=dy, index=indices))
