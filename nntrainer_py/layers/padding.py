"""The `padding` key of convolution and pooling layers."""

from nntrainer_py.config.keys import Kind, integer, list_of
from nntrainer_py.ops import Window
from nntrainer_py.program.tensor import Shape

Padding = str | tuple[int, int, int, int]  # a word, or top, bottom, left, right


def _padding_2d(text: str) -> Padding:
    if text.lower() in ("valid", "same"):
        return text.lower()
    match list_of(integer(0)).parse(text):
        case (all_sides,):
            return all_sides, all_sides, all_sides, all_sides
        case (rows, columns):
            return rows, rows, columns, columns
        case (top, bottom, left, right):
            return top, bottom, left, right
    raise ValueError


def _padding_1d(text: str) -> Padding:
    if text.lower() in ("valid", "same", "causal"):
        return text.lower()
    sides = list_of(integer(0)).parse(text)
    if len(sides) > 2:
        raise ValueError
    return 0, 0, sides[0], sides[-1]


PADDING_2D = Kind("valid, same, one number, rows,columns or top,bottom,left,right", _padding_2d)
PADDING_1D = Kind("valid, same, causal, one number, or left,right", _padding_1d)


def padded(window: Window, padding: Padding, image: Shape) -> Window:
    """The window with its padding, for an image (H, W). `same` gives ceil(size / stride) positions."""
    if not isinstance(padding, str):
        top, bottom, left, right = padding
        return window._replace(before=(top, left), after=(bottom, right))
    if padding == "valid":
        return window
    rows, columns = (
        max(
            0,
            (image[axis] - 1) // window.stride[axis] * window.stride[axis] + window.span(axis) - image[axis],
        )
        for axis in (0, 1)
    )
    before = (rows, columns) if padding == "causal" else (rows // 2, columns // 2)
    return window._replace(before=before, after=(rows - before[0], columns - before[1]))
