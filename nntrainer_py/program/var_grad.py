"""VarGrad: a value together with its derivative."""

from typing import TYPE_CHECKING

from nntrainer_py.program.tensor import Shape, Tensor

if TYPE_CHECKING:
    from nntrainer_py.program.manager import Manager


class VarGrad:
    """A layer's input, output or weight, or something computed on the way.

    `grad` is the derivative of the loss with respect to `value`, summed over the consumers that the
    backward pass has met so far. It stays None if there are none, or if `needs_grad` is false because
    nothing that trains lies behind the value.
    """

    __slots__ = ("grad", "manager", "needs_grad", "value")

    def __init__(self, manager: "Manager", value: Tensor, needs_grad: bool = False) -> None:
        self.manager = manager
        self.value = value
        self.needs_grad = needs_grad
        self.grad: Tensor | None = None

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def __repr__(self) -> str:
        return f"VarGrad({self.value.storage.name}, {self.shape})"
