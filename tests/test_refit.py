"""The refit goes on from the winner, with its anchors and its corrected labels."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import exported_weights, make_trainer, tiny

import raytune_reg
from raytune_reg.config.loading import load_space
from raytune_reg.methods.base import Probe
from raytune_reg.pipeline import refit, run
from raytune_reg.pipeline.inputs import load_inputs
from raytune_reg.training.trainer import NEW_LABELS, Trainer


def test_the_constraint_still_holds_around_the_pretrained_weights(data, tmp_path):
    tree = tiny(data, {"constraint": {"radius": 0.02}}, {"finish": True})
    assert raytune_reg.train(tree, out=tmp_path, quiet=True).summary["refit_epochs"] == 1
    start, end = make_trainer(tree).weights(), exported_weights(tmp_path)
    distances = [(end[name] - weight).norm() for name, weight in start.items() if weight.ndim == 4]
    assert max(distances) == pytest.approx(0.02, rel=1e-3)


def test_corrected_labels_carry_over(data, tmp_path, monkeypatch):
    winners, starts = [], []
    start_epoch, refit_model = Trainer._start_epoch, run.refit_model

    def record_start(trainer, epoch):
        start_epoch(trainer, epoch)
        method = trainer.objective.methods["self_labeling"]
        starts.append((method.labels.clone(), trainer.objective.given))

    monkeypatch.setattr(Trainer, "_start_epoch", record_start)
    monkeypatch.setattr(run, "refit_model", lambda chosen, *rest: winners.append(chosen) or refit_model(chosen, *rest))
    tree = tiny(data, {"self_labeling": {"correct_epoch": 1, "threshold": 0.25}}, {"finish": True}, epochs=1)
    raytune_reg.train(tree, out=tmp_path, quiet=True)
    (labels, given), (selection,) = starts[-1], winners
    new = selection.winner.weights[NEW_LABELS]
    assert (new >= 0).sum() == selection.trial.best.metrics["self_labeling/labels_corrected"] > 0
    assert labels.tolist() == [*torch.where(new < 0, given[:36], new).tolist(), *given[36:].tolist()]


def test_a_correction_that_the_probe_rules_out_is_not_kept():
    data = SimpleNamespace(probe=Probe(np.float32([[0.7, 0.3], [0.95, 0.05], [0.5, 0.5], [1, 0]]), 1.0))
    assert refit._labels_to_keep({NEW_LABELS: torch.tensor([1, 1, -1])}, data).tolist() == [1, -1, -1]


@pytest.mark.parametrize("methods", [{}, {"linear_probe": {}}])
def test_the_logit_scale_undoes_a_sharper_head(data, methods):
    config = load_space(tiny(data, methods), {}).default
    inputs = load_inputs(config)
    model, trial = inputs.for_trial(config)
    before = model.net.state_dict()
    after = before | {name: 4 * before[name] for name in ("fc.weight", "fc.bias")}
    assert refit._logit_scale(model, trial.train, before, after, inputs) == pytest.approx(0.25)
