"""Writes the report of a run."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from raytune_reg.config.files import dump_yaml
from raytune_reg.config.space import Space
from raytune_reg.data.samples import Samples
from raytune_reg.reporting import plots, settings_text
from raytune_reg.reporting.audit_text import describe_audit
from raytune_reg.reporting.page import FILE, TEMPLATES, label_sections
from raytune_reg.reporting.summary_text import METRIC_NAMES, describe_halt, describe_result
from raytune_reg.runs import tables
from raytune_reg.runs.history import History, Trial
from raytune_reg.runs.run_folder import RunFolder
from raytune_reg.runs.store import Store
from raytune_reg.runs.summary import Summary
from raytune_reg.search import effects
from raytune_reg.tasks import metrics, task_for

_LAST_SECTION_MARKER = "<!-- added after the run -->\n"
_LEADERS = 12
_MAX_CLASSES_IN_A_TABLE = 20
_MAX_CLASSES_IN_A_PLOT = 1000
_MAX_CONFUSIONS = 10


def write_report(
    run: RunFolder,
    space: Space,
    summary: Summary,
    samples: Samples,
    issues: pd.DataFrame | None,
    outputs: tuple[str, Tensor],
) -> None:
    """Write the report. `outputs` holds a split's name and the winner's logits for it."""
    history = run.history
    trials = tables.trials_table(history, run.searched_keys).to_pylist()
    score = "val_posterior_score" if history.selects_by_posterior else f"val_{history.metric}"
    trials.sort(key=lambda row: (row["trial"] not in summary["soup"], -(row[score] or 0)))
    ranked = [history.trials[row["trial"]] for row in trials]
    settings = [_leaderboard_cells(space, trial) for trial in ranked[:_LEADERS]]
    charts = {"Training loss": plots.curves(ranked, summary["best_trial"], "loss/total", "loss")}
    if history.timeline:
        learning = plots.curves(
            ranked, summary["best_trial"], f"val/{history.metric}", f"val {METRIC_NAMES[history.metric]}"
        )
        charts = {"Progress over time": plots.progress(history), "Learning curves": learning, **charts}
    page = TEMPLATES.get_template("report.html.jinja").render(
        summary=summary,
        result=describe_result(summary),
        findings=describe_audit(summary) if summary.get("noise_rate") is not None else [],
        **label_sections(samples, issues),
        leaders=list(zip(trials, settings, strict=False)),
        keys=[key for key in run.searched_keys if any(cells.get(key) for cells in settings)],
        charts=charts,
        **_settings_section(space, history, summary["best_trial"]),
        halt=describe_halt(summary),
        classes=_by_class(samples, *outputs) if len(outputs[1]) else None,
        config=dump_yaml(summary["best_config"]),
    )
    run.store.write(FILE, page.encode())


def _leaderboard_cells(space: Space, trial: Trial) -> dict[str, str]:
    """Return a trial's settings by key. A method's cell leaves out its name if that heads the column."""
    cells = settings_text.cells(space, trial.start.params)
    for key, cell in cells.items():
        name, _, arguments = cell.partition("(")
        if key == f"methods.{name}":
            cells[key] = arguments.removesuffix(")") or "on"
    return cells


def _settings_section(space: Space, history: History, winner: int) -> dict[str, Any]:
    if not (seen := effects.observations(space, history.trials)):
        return {"effects": None, "importances": {}}
    from raytune_reg.search.importance import importances  # a single run needs no Optuna

    return {"effects": plots.effects(space, seen, winner), "importances": importances(space, seen)}


def set_last_section(store: Store, section: str) -> None:
    """Put HTML at the report's end, in place of what was put there before. Create the page if the run has none."""
    page = store.read(FILE).decode() if store.exists(FILE) else '<!doctype html>\n<meta charset="utf-8">\n<body>\n'
    before = page.partition("</body>")[0].partition(_LAST_SECTION_MARKER)[0]
    store.write(FILE, f"{before}{_LAST_SECTION_MARKER}{section}\n</body>\n</html>\n".encode())


def _by_class(samples: Samples, split: str, logits: Tensor) -> dict[str, Any]:
    task = task_for(multi_label=samples.multi_label)
    given, names = torch.from_numpy(samples.labels(split)), np.array(samples.classes, object)
    right, images, predicted = metrics.class_counts(task, logits, given).numpy()
    rows = pd.DataFrame({"number": range(1, len(names) + 1), "name": names, "images": images})
    rows["recall"], rows["precision"] = right / rows["images"], right / pd.Series(predicted)
    if samples.multi_label:
        rows["auroc"] = np.array(metrics.measure(task, "auroc", logits, given).by_class, float)
        return {"split": split, "rows": rows.sort_values("auroc", kind="stable").to_dict("records")}
    labels, guesses = given.numpy(), logits.argmax(1).numpy()
    mistakes = pd.DataFrame({"label": names[labels], "guess": names[guesses]})[labels != guesses].value_counts()
    found = {"split": split, "rows": rows.sort_values("recall", kind="stable").to_dict("records"), "names": list(names)}
    found |= {"mistakes": list(mistakes.head(_MAX_CONFUSIONS).items()), "matrix": None, "heat_map": None}
    if len(names) <= _MAX_CLASSES_IN_A_PLOT:
        counts = np.bincount(labels * len(names) + guesses, minlength=len(names) ** 2).reshape(len(names), -1)
        if len(names) <= _MAX_CLASSES_IN_A_TABLE:
            return found | {"matrix": counts.tolist()}
        found["heat_map"] = plots.heat_map(counts / images.clip(1)[:, None])
    return found
