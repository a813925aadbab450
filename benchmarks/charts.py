"""The benchmark's charts."""

import matplotlib as mpl
from matplotlib.figure import Figure

OURS, OURS_SWAPPING, PEER = "#1f6fb2", "#5fb3a1", "#d9822b"
mpl.rcParams.update({"svg.fonttype": "none", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False})


def draw_models(path: str, ratios: dict[str, float], memory: dict[str, tuple[float, float]]) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    speed, size = figure.subplots(1, 2, sharey=True)
    rows = range(len(ratios))
    speed.bar_label(speed.barh(list(ratios), list(ratios.values()), color=OURS), fmt="%.2f", padding=2)
    speed.axvline(1, color=PEER)
    speed.set(xlabel="Speed relative to PyTorch's best")
    speed.invert_yaxis()
    for side, (label, color) in enumerate((("nntrainer-py", OURS), ("PyTorch", PEER))):
        peaks = [pair[side] for pair in memory.values()]
        bars = size.barh([row - 0.2 + 0.4 * side for row in rows], peaks, 0.4, color=color, label=label)
        size.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
    size.set(xlabel="Peak memory of the process, MiB")
    size.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_budgets(path: str, curves: dict[str, dict[str, tuple[float, float]]]) -> None:
    """Each point is (peak MiB, relative time), by its setting."""
    figure = Figure((9, 3.2), layout="constrained")
    for axes, (model, points) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        series = {
            ("nntrainer-py", OURS): [
                p for label, p in points.items() if "PyTorch" not in label and "swap" not in label
            ],
            ("with swap", OURS_SWAPPING): [p for label, p in points.items() if "swap" in label],
            ("PyTorch, with and without checkpointing", PEER): [p for label, p in points.items() if "PyTorch" in label],
        }
        for (label, color), own in series.items():
            axes.plot(*zip(*sorted(own), strict=True), "o-", color=color, label=label)
        axes.set(title=model, xlabel="Peak memory of the process, MiB", ylabel="Time relative to no budget")
        axes.set(xlim=(0, None), ylim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
