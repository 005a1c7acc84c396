"""Writes what a run is for: the model, its scores, the labels to re-check and the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raytune_reg.config.loading import load_space
from raytune_reg.data.samples import Samples
from raytune_reg.errors import SearchFailed, UserError
from raytune_reg.models.folding import for_inference
from raytune_reg.pipeline import finishing
from raytune_reg.pipeline.inputs import TRAIN_AND_VAL
from raytune_reg.reporting import label_issues
from raytune_reg.runs import export, tables
from raytune_reg.runs.export import Result
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.job import INTERRUPTED, OUT_OF_TIME
from raytune_reg.settings import Metric
from raytune_reg.tasks import calibration, metrics, val_scores, val_statistics
from raytune_reg.tasks.choices import margins
from raytune_reg.training import forward

_FEWEST_TRIALS_TO_RANK_SETTINGS = 4


def conclude(search: Coordinator, address: str | None, *, review: bool, deadline: float | None = None) -> Result:
    """With `review` it also probes the labels. `deadline` is for a refit."""
    run, inputs, samples = search.run, search.inputs, search.inputs.samples
    _check_there_is_a_model(search)
    winner = finishing.pick_winner(search)
    config, val_labels = winner.config, inputs.labels(("val",))
    hurried = search.history.halted == INTERRUPTED  # a machine that is shutting down will not wait for a probe
    beliefs = inputs.beliefs(config, TRAIN_AND_VAL) if (review or config.needs_probe) and not hurried else None
    finish = search.settings.finish
    if finish and finish.use_val and len(val_labels) and not hurried:
        finishing.refit_with_val(search, winner, deadline, address)
    model = finishing.whole_model(search, winner)
    metric, sharpness = config.train.metric, 1.0
    # A softmax's sharpness changes how images rank, and with that the AUROC that the model was chosen for.
    if len(val_labels) and (metric != "auroc" or samples.multi_label):
        sharpness = calibration.fit_sharpness(winner.val_logits, val_labels, beliefs.transition if beliefs else None)
        calibration.sharpen(model, sharpness)
    export.export_model(run.store, model)

    logits = {"val": winner.val_logits, "test": winner.val_logits[:0]}
    if samples.count("test"):
        test = inputs.as_scored(config, "test")
        logits["test"] = forward.compute_outputs(for_inference(model, inputs.device), test).logits.cpu()
    findings = {key: figure for split in logits for key, figure in _scores(samples, split, logits[split], metric)}
    findings |= _val_findings(search, winner) | {"label_noise": None, "labels_flagged": None}
    findings |= {"calibration": sharpness, "start_digest": inputs.start_digest(config)}
    issues = None
    if beliefs:
        by_split = [winner.train_margins, margins(winner.val_logits, val_labels)]
        issues = label_issues.find_label_issues(samples, beliefs, by_split)
        run.store.write(label_issues.FILE, tables.to_csv(issues, for_editing=True))
        shares = issues["flagged"].groupby(np.where(issues.index < samples.count("train"), "train", "val")).mean()
        findings |= {"label_noise": shares.round(4).to_dict(), "labels_flagged": int(issues["flagged"].sum())}
    summary = export.summarize(run, winner.trial, _best_config(search, winner), findings, winner.refit_epochs)
    export.write_summary(run, summary)  # before the report, and again for the time that that took
    from raytune_reg.reporting.report import write_report  # loads matplotlib

    shown = "test" if samples.count("test") else "val"
    write_report(run, summary, samples, issues, (shown, logits[shown]), _importances(search))
    return export.write_summary(run, summary)


def _check_there_is_a_model(search: Coordinator) -> None:
    run, history = search.run, search.history
    run.fork_points = run.fork_points if history.halted else []
    run.sweep_checkpoints()
    run.refresh_table(now=True)
    if history.halted not in (None, OUT_OF_TIME, INTERRUPTED):
        raise SearchFailed(f"{run.store.address}: {history.halted}\nWhat was saved is intact; go on with --resume.")
    if history.ranking():
        return
    if history.halted == INTERRUPTED:
        raise KeyboardInterrupt
    if failures := [trial.end for trial in history.trials if trial.end and trial.failed]:
        first = min(failures, key=lambda end: end.time)
        raise SearchFailed(f"No trial gave a model. Trial {first.trial} failed first: {first.reason}")
    raise UserError("search.time_budget: it ran out before training began. Give more time.")


def _scores(samples: Samples, split: str, logits: Tensor, metric: Metric) -> Iterator[tuple[str, Any]]:
    labels = torch.from_numpy(samples.labels(split))
    names: list[Metric] = ["accuracy", metric, "auroc"] if samples.multi_label else ["accuracy", metric]
    found = {name: metrics.measure(name, logits, labels) for name in set(names) if len(labels)}
    for name in names[:2]:
        yield f"{split}_{name}", found[name].value if found else None
    if samples.multi_label:
        yield (
            f"{split}_label_auroc",
            dict(zip(samples.classes, found["auroc"].by_class, strict=True)) if found else None,
        )


def _val_findings(search: Coordinator, winner: finishing.Winner) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(["val_estimate", "val_interval", "gain", "gain_interval"])
    if len(winner.val_scores):
        trials = [trial for trial in search.history.trials if not trial.failed]
        rivals = [e.image_scores for trial in trials for e in trial.contenders if e.val_scores and not e.shared]
        # As the trial scored itself, on its own device and in its own precision.
        score = float(val_scores.exact(winner.val_scores).mean())
        found |= {"val_accuracy": score} if search.history.metric == "accuracy" else {}
        estimate, *interval = val_statistics.corrected_score(winner.val_scores, rivals + winner.rivals)
        found |= {"val_estimate": estimate, "val_interval": interval}
        default = search.history.trials[0]
        if len(search.history.trials) > 1 and not default.failed and default.peak and default.peak.val_scores:
            reference = default.peak.image_scores
            own = [epoch.image_scores for epoch in default.contenders if epoch.val_scores]
            # The winner was picked from more candidates than trial 0's best epoch was.
            own_luck = val_scores.exact(reference).mean() - val_statistics.corrected_score(reference, own)[0]
            gain = val_statistics.paired_gain(winner.val_scores, reference)
            luck = float(np.clip(score - estimate - own_luck, 0, max(0.0, gain[0])))
            found["gain"], *found["gain_interval"] = (figure - luck for figure in gain)
    return found | {"soup": winner.soup, "trained_on_val": winner.saw_val}


def _best_config(search: Coordinator, winner: finishing.Winner) -> dict[str, Any]:
    # A resume may have found the data in another place, or used another device.
    now, tree = search.space.default, winner.config.training_tree()
    tree["data"] |= {"path": now.data.path, "image_folder": now.data.image_folder}
    tree["train"]["device"] = now.train.device
    if now.data == load_space({}, {}).default.data:
        tree["data"] = {"path": None}  # or `--data photos/` would inherit the demo's injected noise
    return tree


def _importances(search: Coordinator) -> dict[str, float]:
    if len(search.history.trials) < _FEWEST_TRIALS_TO_RANK_SETTINGS:
        return {}
    from raytune_reg.search.importance import importances  # a single run needs no Optuna

    return importances(search.space, search.history.trials)
