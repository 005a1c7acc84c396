"""Measures several runs, writes the results side by side, and adds them to each run's report."""

import base64
import json
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2
import pandas as pd

from raytune_reg.errors import UserError
from raytune_reg.reporting import report
from raytune_reg.runs import tables
from raytune_reg.runs.events import FORMAT_VERSION
from raytune_reg.runs.store import Store
from raytune_reg.studies.diagnostics import pac_bayes, plots
from raytune_reg.studies.diagnostics.measurements import measure, open_run

_SUMMARY_FILE = "diagnostics.json"
_SECTION = report.TEMPLATES.overlay(loader=jinja2.PackageLoader("raytune_reg.studies.diagnostics", ""))


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` returns."""

    folder: str
    figures: pd.DataFrame
    """The scalar measurements, with a row for each run."""
    tables: dict[str, pd.DataFrame] = field(repr=False)
    """The data behind the plots, keyed by the name of its CSV file."""

    def __str__(self) -> str:
        return self.readable().to_string()

    def readable(self) -> pd.DataFrame:
        """Return the measurements as text, with a column for each run."""
        return pd.DataFrame({run: _format_figures(row) for run, row in self.figures.iterrows()})


def diagnose_runs(
    stores: list[Store],
    overrides: dict[str, Any],
    out: str | Path | None,
    images: int,
    directions: int,
    note: Callable[[str], None],
) -> Diagnosis:
    stores = list({store.root: store for store in stores}.values())
    if not stores:
        raise UserError("Nothing to diagnose: give a run folder.")
    runs = [open_run(store, overrides) for store in stores]
    target = Store(out) if out else stores[0].child("diagnostics")
    if target.is_file or (out and target.names() and not target.exists(_SUMMARY_FILE)):
        raise UserError(f"{target.address}: holds other things than diagnostics. Give --out a new folder.")
    by_run, parts = {}, []
    for name, run in zip(_short_names(stores), runs, strict=True):
        note(f"Measuring {run.store.address}")
        by_run[name], run_tables = measure(run, images, directions)
        parts.append({title: table.assign(run=name)[["run", *table]] for title, table in run_tables.items()})
    joined = {title: pd.concat([part[title] for part in parts], ignore_index=True) for title in parts[0]}
    diagnosis = Diagnosis(target.address, pd.DataFrame.from_dict(by_run, orient="index"), joined)

    stored = {"format_version": FORMAT_VERSION, "runs": by_run, "bound_assumptions": pac_bayes.ASSUMPTIONS}
    target.write(_SUMMARY_FILE, json.dumps(stored, indent=2, ensure_ascii=False).encode() + b"\n")
    for title, table in joined.items():
        target.write(f"{title}.csv", tables.to_csv(table))
    charts = {}
    for name, (title, plot) in plots.PLOTS.items():
        target.write(f"{name}.png", image := plots.as_png(plot(diagnosis.figures, joined)))
        charts[title] = "data:image/png;base64," + base64.b64encode(image).decode()
    content = {"table": diagnosis.readable(), "assumptions": pac_bayes.ASSUMPTIONS, "charts": charts}
    section = _SECTION.get_template("section.html.jinja").render(content)
    for store in stores:
        report.set_last_section(store, section)
    return diagnosis


def _short_names(stores: list[Store]) -> list[str]:
    """Return each run's path without the parent folders that all of them share."""
    paths = [PurePosixPath("/", store.root) for store in stores]
    shared = posixpath.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]


def _format_figures(figures: pd.Series) -> dict[str, str]:
    def radii(key: str) -> str:
        if pd.isna(figures[key]):
            return "none"
        return f"{figures[key]:,.2f} (MARS)" if figures["norm"] == "mars" else f"{figures[key]:,.2f}"

    log10 = figures["bound_log10"]
    return {
        "ΣD² of the radii": radii("sum_squared_radii"),
        "ΣD² of the backbone's radii": radii("sum_squared_backbone_radii"),
        "ΣD² of the distances": f"{figures['sum_squared_distances']:,.2f}",
        "PAC-Bayes bound": f"10^{log10:.1f}, vacuous" if figures["bound_vacuous"] else f"{10**log10:.3f}",
        "R1(F)": f"{figures['R1']:.4g}",
        "R2(K)": f"{figures['R2']:.4g}",
        "Training loss": f"{figures['training_loss']:.3f}",
        "Rise in loss at a step of 0.2": f"{figures['loss_rise']:.3f}",
    }
