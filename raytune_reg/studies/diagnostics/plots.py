"""Plots the diagnostics. Each function takes the scalar measurements and the tables, which have a `run` column."""

import io
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from raytune_reg.models.kernel_bounds import RIDGE
from raytune_reg.reporting.plots import MUTED

Tables = dict[str, pd.DataFrame]

_WIDTH = 10.0
_MAX_COLOURS = 10
_MAX_NAMED_LAYERS = 40


def distances(figures: pd.DataFrame, tables: Tables) -> Figure:
    figure, (axes,) = _panels(1, height=4.2)
    for run, colour, rows in _by_run(figures, tables["layers"]):
        moved = rows["mars_distance" if figures.loc[run, "norm"] == "mars" else "distance"]
        axes.plot(np.arange(len(rows)) + 1, moved, ".-", color=colour)
        axes.step(np.arange(len(rows)) + 1, rows["radius"], "--", where="mid", color=colour, linewidth=1)
    axes.set_yscale("symlog", linthresh=0.01)
    axes.set(ylabel="distance from the start", ylim=(0 if (tables["layers"]["distance"] < 0.01).any() else None, None))
    axes.yaxis.set_major_formatter("{x:g}")
    _label_layers(axes, tables["layers"])
    _legend(figure, figures, {"--": "radius"} if tables["layers"]["radius"].notna().any() else {})
    return figure


def norms(figures: pd.DataFrame, tables: Tables) -> Figure:
    figure, panels = _panels(2)
    for axes, norm, title in zip(panels, ("frobenius", "spectral"), ("Frobenius", "spectral"), strict=True):
        for _, colour, rows in _by_run(figures, tables["layers"]):
            axes.plot(np.arange(len(rows)) + 1, rows[norm], ".-", color=colour)
            axes.plot(np.arange(len(rows)) + 1, rows[f"start_{norm}"], ":", color=colour)
        axes.set(xlabel="layer", ylabel=f"{title} norm", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure, figures, {":": "at the start"})
    return figure


def bounds(figures: pd.DataFrame, _: Tables) -> Figure:
    figure, panels = _panels(3, height=1.1 + 0.3 * len(figures))
    titles = {
        "sum_squared_radii": "ΣD² of the radii",
        "sum_squared_distances": "ΣD² of the distances",
        "bound_log10": "log₁₀ of the bound (vacuous from 0)",
    }
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        values = figures[column].astype(float)
        bars = axes.barh(range(len(figures)), values.fillna(0), color=list(map(_colour, range(len(figures)))))
        axes.bar_label(bars, ["none" if math.isnan(value) else f"{value:,.4g}" for value in values], padding=3)
        axes.set(xlabel=title, yticks=[], ylim=(len(figures) - 0.5, -0.5), xmargin=0.25)
        axes.set_xlim(left=min(0, 1.25 * values.fillna(0).min()))
    panels[0].set_yticks(range(len(figures)), figures.index, parse_math=False)
    return figure


def kernel_bounds(figures: pd.DataFrame, tables: Tables) -> Figure:
    figure, panels = _panels(2)
    for axes, name, title in zip(panels, ("R1", "R2"), ("R1(F)", "R2(K)"), strict=True):
        for run, colour, rows in _by_run(figures, tables["kernel_bounds"]):
            axes.plot(rows["epoch"], rows[name], ".-", color=colour)
            axes.axhline(figures.loc[run, name], color=colour, linestyle="--", linewidth=1)
        axes.set(ylabel=title, xlabel="epoch", ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.xaxis.set_visible(len(tables["kernel_bounds"]) > 0)
    _legend(figure, figures, {"--": "the exported model"})
    return figure


def eigenvalues(figures: pd.DataFrame, tables: Tables) -> Figure:
    figure, (axes,) = _panels(1)
    table = tables["eigenvalues"][tables["eigenvalues"]["eigenvalue"] > 0]
    edges = np.histogram_bin_edges(np.log10([*table["eigenvalue"], RIDGE]), 50).tolist()
    for _, colour, rows in _by_run(figures, table):
        axes.hist(np.log10(rows["eigenvalue"]), edges, histtype="step", color=colour, linewidth=1.5)
    axes.axvline(math.log10(RIDGE), color="black", linestyle=":")
    axes.set(xlabel="log₁₀ of an eigenvalue of KᵀK (zeros are left out)", ylabel="eigenvalues")
    _legend(figure, figures, {":": f"λ2 = {RIDGE}"})
    return figure


def flatness(figures: pd.DataFrame, tables: Tables) -> Figure:
    figure, (axes,) = _panels(1)
    for _, colour, rows in _by_run(figures, tables["flatness"]):
        losses = rows.groupby("step")["loss"]
        axes.plot(losses.mean(), ".-", color=colour)
        axes.fill_between(losses.min().index, losses.min(), losses.max(), color=colour, alpha=0.12, linewidth=0)
    axes.set(xlabel="step, in lengths of each filter", ylabel="training loss", ylim=(0, None))
    _legend(figure, figures, {})
    return figure


def tsne(figures: pd.DataFrame, tables: Tables) -> Figure:
    table, figure = tables["tsne"], Figure((_WIDTH, 3.6 * len(figures)), layout="constrained")
    coloured = sorted(table["label"].value_counts().index[:_MAX_COLOURS])
    colours = {label: _colour(index) for index, label in enumerate(coloured)}
    grid = figure.subplots(len(figures), 2, squeeze=False)
    for panels, (run, _, rows) in zip(grid, _by_run(figures, table), strict=True):
        for axes, (name, points) in zip(panels, rows.groupby("features"), strict=True):
            points = points.sort_values("label", key=lambda labels: labels.isin(coloured), kind="stable")
            axes.scatter(points["x"], points["y"], s=9, c=[colours.get(label, MUTED) for label in points["label"]])
            axes.set(xticks=[], yticks=[])
            axes.set_title(f"{name} of {run}", loc="left", parse_math=False)
    colours |= {"others": MUTED} if table["label"].nunique() > len(colours) else {}
    marks = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    figure.legend(
        marks, [_legend_label(label or "none") for label in colours], loc="outside right upper", frameon=False
    )
    return figure


PLOTS: dict[str, tuple[str, Callable[[pd.DataFrame, Tables], Figure]]] = {
    "distances": ("Each layer's distance from its start", distances),
    "norms": ("Each layer's norms (RegSL's Figure 6)", norms),
    "bounds": ("ΣD² and the PAC-Bayes bound (RegSL's Table 8 and Theorem 4.1)", bounds),
    "kernel_bounds": ("R1(F) and R2(K) (SEFAR's Figure 6)", kernel_bounds),
    "eigenvalues": ("The eigenvalues of KᵀK (SEFAR's Figure 4)", eigenvalues),
    "flatness": ("The loss along random directions: mean and range (SEFAR's Figure 5)", flatness),
    "tsne": ("t-SNE of the features F and their masked copy K (SEFAR's Figure 2)", tsne),
}
"""Each plot's title and function, keyed by its file name."""


def as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the font may lack a name's letters
        figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _panels(count: int, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    figure = Figure((_WIDTH, height), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _by_run(figures: pd.DataFrame, table: pd.DataFrame) -> Iterator[tuple[str, Any, pd.DataFrame]]:
    return ((run, _colour(index), table[table["run"] == run]) for index, run in enumerate(figures.index))


def _colour(index: int) -> Any:
    return colormaps["tab10"](index % _MAX_COLOURS)


def _label_layers(axes: Axes, layers: pd.DataFrame) -> None:
    """Label the x axis with the layers' names, if there are few and all runs have the same ones."""
    names, *others = {tuple(rows["layer"]) for _, rows in layers.groupby("run")}
    if others or len(names) > _MAX_NAMED_LAYERS:
        axes.set_xlabel("layer")
    else:
        axes.set_xticks(np.arange(len(names)) + 1, names, rotation=45, ha="right", fontsize=8)


def _legend(figure: Figure, figures: pd.DataFrame, styles: dict[str, str]) -> None:
    lines = [Line2D([], [], color=_colour(index)) for index in range(len(figures))]
    lines += [Line2D([], [], color="black", linestyle=style, linewidth=1) for style in styles]  # type: ignore[arg-type]
    figure.legend(
        lines, [*map(_legend_label, figures.index), *styles.values()], loc="outside right upper", frameon=False
    )


def _legend_label(name: str) -> str:
    """Shorten a long name, and escape `$`, which Matplotlib would read as mathematics."""
    return (name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}").replace("$", r"\$")
