"""The evaluate stage: calibrates the final model and scores it. Only this stage reads the test split."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from raytune_reg.audit.findings import LabelAudit
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.folding import for_inference
from raytune_reg.pipeline.inputs import Inputs
from raytune_reg.pipeline.refit import FinalWeights
from raytune_reg.pipeline.select import Selection
from raytune_reg.runs.history import History
from raytune_reg.settings import Metric
from raytune_reg.tasks import calibration, metrics, val_statistics
from raytune_reg.training import forward


@dataclass(frozen=True)
class EvaluatedModel:
    model: Classifier
    """The whole, calibrated model, as it is exported."""
    logits: dict[str, Tensor]
    """The logits of each split. Those of val are from before any training on val."""
    figures: dict[str, Any]
    """The scores, by their keys in summary.json."""


def evaluate_model(
    selection: Selection, final: FinalWeights, history: History, inputs: Inputs, audit: LabelAudit | None
) -> EvaluatedModel:
    config, val_logits = selection.trial.config, selection.winner.val_logits
    model, metric, sharpness = copy.deepcopy(inputs.model(config)), config.train.metric, 1.0
    model.net.load_state_dict(model.net.state_dict() | final.weights)
    # Scaling a softmax's logits reorders the images, which would change the AUROC that the model was chosen by.
    if len(val_logits) and (metric != "auroc" or model.task.multi_label):
        transition = audit.transition if audit else None
        sharpness = calibration.fit_sharpness(model.task, val_logits, inputs.labels(("val",)), transition)
        model.scale_logits(sharpness)
    logits = {"val": val_logits, "test": val_logits[:0]}
    if inputs.samples.count("test"):
        test = inputs.as_scored(config, "test")
        logits["test"] = forward.compute_outputs(for_inference(model, inputs.device), test).logits.cpu()
    figures = _split_figures(inputs, "val", val_logits, metric) | _split_figures(inputs, "test", logits["test"], metric)
    return EvaluatedModel(model, logits, figures | _val_estimates(selection, history) | {"calibration": sharpness})


def _split_figures(inputs: Inputs, split: str, logits: Tensor, metric: Metric) -> dict[str, Any]:
    task, labels = inputs.task, inputs.labels((split,))
    figures: dict[str, Any] = {
        f"{split}_{name}": metrics.measure(task, name, logits, labels).value if len(labels) else None
        for name in ("accuracy", metric)
    }
    if task.multi_label:
        areas = zip(inputs.samples.classes, metrics.measure(task, "auroc", logits, labels).by_class, strict=True)
        figures[f"{split}_label_auroc"] = dict(areas) if len(labels) else None
    return figures


def _val_estimates(selection: Selection, history: History) -> dict[str, Any]:
    """Correct the winner's val score, and its gain over the default config, for selection bias."""
    keys = "val_estimate", "val_interval", "gain", "gain_interval", "posterior_gain", "posterior_gain_interval"
    figures: dict[str, Any] = dict.fromkeys(keys)
    if not len(winner := selection.winner.val_scores):
        return figures
    trials = [trial for trial in history.trials if not trial.failed]
    rivals = [e.image_scores for trial in trials for e in trial.contenders if e.val_scores and not e.shared]
    rivals += selection.other_candidates
    if history.metric == "accuracy":
        figures["val_accuracy"] = float(winner.exact.mean())
    figures["val_estimate"], *figures["val_interval"] = val_statistics.corrected_score(winner, rivals)
    default = history.trials[0]
    if len(history.trials) > 1 and not default.failed and default.peak and default.peak.val_scores:
        ours, theirs = [winner, *rivals], [epoch.image_scores for epoch in [default.peak, *default.contenders]]
        theirs = list(filter(len, theirs))
        figures["gain"], *figures["gain_interval"] = val_statistics.corrected_gain(ours, theirs)
        if winner.posterior is not None:
            both = ([replace(scores, exact=scores.merits) for scores in side] for side in (ours, theirs))
            figures["posterior_gain"], *figures["posterior_gain_interval"] = val_statistics.corrected_gain(*both)
    return figures
