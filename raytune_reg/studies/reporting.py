"""A comparison's table as Markdown, CSV and LaTeX, and as a plot."""

import io
import math
import re

import pandas as pd
from matplotlib.figure import Figure

from raytune_reg.results import tables
from raytune_reg.results.store import Store

_COLOURS = {"better": "tab:green", "worse": "tab:red"}


def save(store: Store, table: pd.DataFrame) -> None:
    latex = _readable(table).style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    store.write("table.csv", tables.to_csv(table))
    store.write("table.md", markdown(table).encode() + b"\n")
    store.write("table.tex", latex.to_latex(hrules=True).replace("±", r"$\pm$").encode())
    store.write("plot.png", _plot(table))


def markdown(table: pd.DataFrame) -> str:
    readable = _readable(table)
    for column in "Space", "Noise":
        readable[column] = readable[column].map(lambda text: re.sub(r"([\\|*`<\[]|\b_|_\b)", r"\\\1", text))
    rows = [list(readable), *readable.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    def shown(value: float, form: str, scale: float = 100) -> str:
        return "" if math.isnan(value) else form.format(scale * value)

    return pd.DataFrame(
        {
            "Space": row.space,
            "Noise": row.noise,
            "Seeds": str(row.seeds),
            "Test accuracy (%)": shown(row.mean, "{:.1f}") + shown(row.std, " ± {:.1f}"),
            "Time (s)": shown(row.seconds, "{:.0f}", scale=1),
            "Difference (95% interval)": (
                shown(row.difference, "{:+.1f}") + shown(row.low, " ({:+.1f} to ") + shown(row.high, "{:+.1f})")
            ),
            "Verdict": row.verdict,
        }
        for row in table.itertuples()
    )


def _plot(table: pd.DataFrame) -> bytes:
    groups = table.groupby("noise", sort=False)
    figure = Figure(figsize=(10, 0.3 * len(table) + 1.1 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), 2, sharey="row", squeeze=False)
    for (scores, differences), (noise, rows) in zip(panels, groups, strict=True):
        for place, row in enumerate(rows.itertuples()):
            colour = _COLOURS.get(row.verdict, "tab:gray")
            scores.errorbar(100 * row.mean, place, xerr=100 * row.std, fmt="o", color=colour)
            differences.errorbar(100 * row.difference, place, xerr=50 * (row.high - row.low), fmt="o", color=colour)
        scores.set_yticks(range(len(rows)), rows["space"], parse_math=False)
        scores.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Test accuracy (%), mean ± standard deviation")
        scores.set_title(f"Injected noise: {noise}", loc="left")
        differences.axvline(0, color="black", linewidth=0.8)
        differences.set_xlabel(f"Points above {rows['space'].iloc[0]}, with the 95% interval", parse_math=False)
        for panel in scores, differences:
            panel.grid(alpha=0.25)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
