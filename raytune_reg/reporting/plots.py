"""The report's charts, as images for an <img> tag."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from raytune_reg.reporting.summary_text import METRIC_NAMES
from raytune_reg.runs.history import History, Trial

ACCENT, MUTED, WARM = "#1f6feb", "#b6bfc9", "#d9730d"
_MOST_CURVES = 40


def new_axes(xlabel: str, ylabel: str, height: float = 3.0, width: float = 5.2) -> Axes:
    figure = Figure((width, height))
    figure.subplots_adjust(left=0.75 / width, right=0.97, bottom=0.55 / height, top=0.97)
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def as_address(axes: Axes) -> str:
    drawing = io.BytesIO()
    axes.figure.savefig(drawing, format="svg")  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def progress(history: History) -> str:
    axes = new_axes("minutes", f"val {METRIC_NAMES[history.metric]}")
    points = np.array(history.timeline)
    axes.plot(points[:, 0] / 60, points[:, 1], ".", color=MUTED, label="an epoch", rasterized=len(points) > 2000)
    axes.step(points[:, 0] / 60, np.maximum.accumulate(points[:, 1]), where="post", color=ACCENT, label="best so far")
    axes.set_xlim(left=0)
    if history.metric != "auroc":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower right")
    return as_address(axes)


def curves(trials: Sequence[Trial], winner: int, metric: str, title: str) -> str:
    axes = new_axes("epoch", title)
    named = {0: (WARM, "trial 0"), winner: (ACCENT, f"trial {winner} (winner)")}
    for trial in (t for rank, t in enumerate(trials) if rank < _MOST_CURVES or t.number in named):
        colour, label = named.get(trial.number, (MUTED, None))
        values = [epoch.metrics[metric] for epoch in trial.epochs]
        axes.plot(range(1, len(values) + 1), values, ".-", color=colour, label=label, zorder=3 if label else 2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if metric.startswith("val/") and metric != "val/auroc":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return as_address(axes)


def heat_map(shares: NDArray[Any]) -> str:
    """Classes go by number, since a font may lack the letters of their names."""
    axes, edge = new_axes("predicted class (#)", "labelled class (#)", 5.6, 6.8), len(shares) + 0.5
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", extent=(0.5, edge, edge, 0.5))
    axes.figure.colorbar(image, format=PercentFormatter(1), label="of the row's images")
    return as_address(axes)
