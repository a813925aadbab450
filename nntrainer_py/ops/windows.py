"""Convolution and pooling over the last two axes of N:C:H:W."""

from typing import NamedTuple

from nntrainer_py.ops.arithmetic import pass_back
from nntrainer_py.program.kernels import CONVOLVE, CONVOLVE_BACKWARD, CONVOLVE_GRADIENT, POOL, POOL_BACKWARD
from nntrainer_py.program.manager import ShapeError
from nntrainer_py.program.tensor import CHANNELS_LAST, Shape, Tensor
from nntrainer_py.program.var_grad import VarGrad

FILTERS_LAST = (2, 3, 1, 0)  # the order in memory in which kernels read filters (F, C, KH, KW) fastest


class Window(NamedTuple):
    """Each pair is (height, width). `before` and `after` are the padding."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def positions(self, image: Shape) -> Shape:
        """How often it fits into an image (H, W)."""
        padded = [image[axis] + self.before[axis] + self.after[axis] for axis in (0, 1)]
        if any(padded[axis] < self.span(axis) for axis in (0, 1)):
            raise ShapeError(
                f"its window spans {self.span(0)}x{self.span(1)}, "
                f"but its input is only {padded[0]}x{padded[1]} with padding"
            )
        return tuple((padded[axis] - self.span(axis)) // self.stride[axis] + 1 for axis in (0, 1))

    def attributes(self) -> dict[str, int]:
        return {
            "stride_h": self.stride[0],
            "stride_w": self.stride[1],
            "top": self.before[0],
            "left": self.before[1],
        }


def _convolution(window: Window, groups: int) -> dict[str, int]:
    return window.attributes() | {
        "dilation_h": window.dilation[0],
        "dilation_w": window.dilation[1],
        "groups": groups,
    }


def _layout(channels: int, filters: int) -> Shape | None:
    """Channels go last if they fill vectors. Thin layers stay in planes, and fill them with pixels."""
    return None if filters < 8 or (channels <= 8 and filters <= 16) else CHANNELS_LAST


def convolve(x: VarGrad, w: VarGrad, bias: VarGrad | None, window: Window, groups: int = 1) -> VarGrad:
    """Cross-correlation with w (F, C / groups, KH, KW), plus bias (1, F, 1, 1)."""
    m, settings = x.manager, _convolution(window, groups)
    y = m.tensor((x.shape[0], w.shape[0], *window.positions(x.shape[2:])), _layout(x.shape[1], w.shape[0]))
    m.emit(CONVOLVE, y=y, x=x.value, w=w.value, bias=bias and bias.value, **settings)

    def backward(dy: Tensor) -> None:
        if bias:
            pass_back(bias, dy)
        m.emit(CONVOLVE_GRADIENT, y=m.grad(w), x=x.value, dy=dy, **settings)
        m.emit(CONVOLVE_BACKWARD, y=m.grad(x), dy=dy, w=w.value, **settings)

    return m.track(y, (x, w, bias), backward)


def convolve_transposed(x: VarGrad, w: VarGrad, bias: VarGrad | None, window: Window, groups: int = 1) -> VarGrad:
    """The adjoint of `convolve`, for w (C, F / groups, KH, KW). The padding is cut off the result."""
    m, settings = x.manager, _convolution(window, groups)
    size = [
        (x.shape[2 + axis] - 1) * window.stride[axis] + window.span(axis) - window.before[axis] - window.after[axis]
        for axis in (0, 1)
    ]
    filters = w.shape[1] * groups
    y = m.tensor((x.shape[0], filters, *size), _layout(x.shape[1], filters))
    m.emit(CONVOLVE_BACKWARD, y=y, dy=x.value, w=w.value, bias=bias and bias.value, **settings)

    def backward(dy: Tensor) -> None:
        if bias:
            pass_back(bias, dy)
        m.emit(CONVOLVE_GRADIENT, y=m.grad(w), x=dy, dy=x.value, **settings)
        m.emit(CONVOLVE, y=m.grad(x), x=dy, w=w.value, **settings)

    return m.track(y, (x, w, bias), backward)


def pool(x: VarGrad, pooling: str, window: Window) -> VarGrad:
    """`pooling` is "max", "average" (of the cells inside the image) or "padded_average"."""
    m = x.manager
    size = window.positions(x.shape[2:])
    for axis in (0, 1):
        last_start = (size[axis] - 1) * window.stride[axis] - window.before[axis]
        if window.before[axis] >= window.size[axis] or last_start >= x.shape[2 + axis]:
            raise ShapeError("its padding is so wide that a window would hold nothing else")
    settings = {
        "pooling": pooling,
        "window_h": window.size[0],
        "window_w": window.size[1],
        **window.attributes(),
    }
    y = m.tensor((*x.shape[:2], *size), x.value.order)
    m.emit(POOL, y=y, x=x.value, **settings)
    needed = x.value if pooling == "max" else None
    return m.track(y, (x,), lambda dy: m.emit(POOL_BACKWARD, dx=m.grad(x), dy=dy, x=needed, **settings))
