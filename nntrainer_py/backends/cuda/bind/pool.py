"""The launches of csrc/pool.cu."""

from nntrainer_py.backends.cuda.axes import Axes, words
from nntrainer_py.backends.cuda.launches import Launches, choice
from nntrainer_py.program.program import Call


def pool(launches: Launches, call: Call) -> None:
    """Forward or backward. A thread takes an element of the output, and finds its own way about the inputs."""
    settings, (written,) = call.attributes, call.kernel.outputs
    corners = {name: t.slice(2, 0, 1).slice(3, 0, 1) for name, t in call.inputs.items()}
    tensors = call.outputs | corners
    axes = Axes.of(tensors, written, rows=(0, 0, 1, 0), columns=(0, 0, 0, 1))
    view = launches.viewer(tensors, axes)
    images = (
        view(name) + words(*(call.inputs[name].strides[2:] if name in call.inputs else (0, 0)))
        for name in call.kernel.inputs
    )
    image, grid = (call.tensors[name].shape for name in (("x", "y") if written == "y" else ("dx", "dy")))
    down = words(image[2], grid[2], settings["window_h"], settings["stride_h"], settings["top"])
    across = words(image[3], grid[3], settings["window_w"], settings["stride_w"], settings["left"])
    launches.add(
        call.kernel.name, axes.count, axes.space, view(written), *images,
        axes.counter("rows"), axes.counter("columns"), down, across, choice(settings, "pooling"),
    )  # fmt: skip
