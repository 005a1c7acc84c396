"""Writes a comparison's table as Markdown, CSV and LaTeX, and as a plot."""

import io
import math
import re
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from raytune_reg.runs import tables
from raytune_reg.runs.store import Store

_COLOURS = {"better": "tab:green", "worse": "tab:red"}


class Layout(NamedTuple):
    """Which columns of the table are shown, and under what titles."""

    score: str = "Test accuracy"
    condition: str = "noise"
    condition_title: str = "Injected noise"
    repeats: str = "seeds"
    spread: str = "std"
    spread_title: str = "standard deviation"
    decimals: int = 1


def save(store: Store, table: pd.DataFrame, layout: Layout) -> None:
    latex = _readable(table, layout).style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    store.write("table.csv", tables.to_csv(table))
    store.write("table.md", markdown(table, layout).encode() + b"\n")
    store.write("table.tex", latex.to_latex(hrules=True).replace("±", r"$\pm$").encode())
    store.write("plot.png", _plot(table, layout))


def markdown(table: pd.DataFrame, layout: Layout) -> str:
    readable = _readable(table, layout)
    readable["Space"] = readable["Space"].map(lambda text: re.sub(r"([\\|*`<\[]|\b_|_\b)", r"\\\1", text))
    rows = [list(readable), *readable.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _readable(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Return the table as text, with titles and percentages."""

    def percent(share: float, form: str, sign: str = "") -> str:
        return "" if math.isnan(share) else form.format(f"{100 * share:{sign}.{layout.decimals}f}")

    return pd.DataFrame(
        {
            "Space": row["space"],
            **{column.capitalize(): str(row[column]) for column in (layout.condition, layout.repeats)},
            f"{layout.score} (%)": percent(row["mean"], "{}") + percent(row[layout.spread], " ± {}"),
            "Time (s)": "" if math.isnan(row["seconds"]) else f"{row['seconds']:.0f}",
            "Difference (95% interval)": (
                percent(row["difference"], "{}", "+")
                + percent(row["low"], " ({} to ", "+")
                + percent(row["high"], "{})", "+")
            ),
            "Verdict": row["verdict"],
        }
        for row in table.to_dict("records")
    )


def _plot(table: pd.DataFrame, layout: Layout) -> bytes:
    groups = table.groupby(layout.condition, sort=False)
    figure = Figure(figsize=(10, 0.3 * len(table) + 1.1 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), 2, sharey="row", squeeze=False)
    for (scores, differences), (condition, rows) in zip(panels, groups, strict=True):
        for position, row in enumerate(rows.itertuples()):
            colour = _COLOURS.get(row.verdict, "tab:gray")
            scores.errorbar(100 * row.mean, position, xerr=100 * getattr(row, layout.spread), fmt="o", color=colour)
            differences.errorbar(100 * row.difference, position, xerr=50 * (row.high - row.low), fmt="o", color=colour)
        scores.set_yticks(range(len(rows)), rows["space"], parse_math=False)
        scores.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{layout.score} (%), mean ± {layout.spread_title}")
        scores.set_title(f"{layout.condition_title}: {condition}", loc="left")
        differences.axvline(0, color="black", linewidth=0.8)
        differences.set_xlabel(f"Points above {rows['space'].iloc[0]}, with the 95% interval", parse_math=False)
        for panel in scores, differences:
            panel.grid(alpha=0.25)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
