"""Each figure against a case with a closed form, and then the command."""

import copy
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from support import events, invoke, make_trainer, run_epochs, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raytune_reg
from raytune_reg import UserError
from raytune_reg.methods.constraint import Constraint
from raytune_reg.models import kernel_bounds
from raytune_reg.models.classifier import TextClassifier
from raytune_reg.models.head_only import HeadOnly
from raytune_reg.models.text_mlp import TextMlp
from raytune_reg.studies.diagnostics import features, flatness, layers, pac_bayes, plots
from raytune_reg.tasks import SINGLE_LABEL


def three_layers():
    torch.manual_seed(0)
    return TextClassifier(TextMlp("none", 4, num_classes=2, width=4), ["a", "b"], 1).requires_grad_(False).eval()


def test_distances_and_norms_of_known_matrices():
    start = three_layers()
    start.net.layer1.weight.copy_(torch.diag(torch.tensor([1.0, 2, 2, 4])))
    trained = copy.deepcopy(start)
    trained.net.layer1.weight.add_(torch.diag(torch.tensor([4.0, 0, 0, -3])))
    trained.net.head.weight.fill_(0.5)  # of rank one, so both of its norms are √8 / 2
    table = layers.layer_table(start, trained, Constraint.Settings(radius=2, growth=3, head_radius=None))
    columns = ["distance", "mars_distance", "radius", "start_frobenius", "frobenius", "start_spectral", "spectral"]
    assert table.loc[0, columns].tolist() == pytest.approx([5, 4, 2, 5, 34**0.5, 4, 5])
    assert table.loc[1, ["distance", "radius"]].tolist() == [0, 6]
    assert table.loc[2, columns].tolist() == pytest.approx([2**0.5, 2, math.nan, 0, 2**0.5, 0, 2**0.5], nan_ok=True)
    assert layers.layer_table(start, trained, Constraint.Settings(radius=0.1, relative=True)).radius[0] == 0.5


def chain(depth, norm, distance):
    return pd.DataFrame({"rows": 3, "columns": 5, "start_spectral": [norm] * depth, "distance": distance})


def test_the_bound_is_the_theorems_formula():
    bound, rows = pac_bayes.pac_bayes_bound(chain(2, 1.5, 0.5), 2.0, 10**9, 0.1), 10**9

    def formula(epsilon):  # α = 2 + 2, and ΣD² = 0.5
        divergence = 36 / epsilon**2 * 2**2 * 5 * math.log(4 * 2 * 5) * 4**2 * 0.5
        return 0.1 + epsilon + math.sqrt((divergence + 3 * math.log(rows / 0.025) + 8) / rows)

    assert 10**bound.log10 == pytest.approx(formula(bound.epsilon))
    assert 10**bound.log10 == pytest.approx(min(map(formula, np.linspace(1e-3, 1, 5000))), rel=1e-3)
    assert (bound.vacuous, pac_bayes.pac_bayes_bound(chain(2, 1.5, 0.5), 2.0, 1000, 0.1).vacuous) == (False, True)
    unmoved = pac_bayes.pac_bayes_bound(chain(2, 1.5, 0.0), 2.0, 1000, 0.0)
    assert 10**unmoved.log10 == pytest.approx(math.sqrt((3 * math.log(1000 / 0.025) + 8) / 1000), abs=1e-5)


def test_the_bound_of_a_deep_network_does_not_overflow():
    """α = 400 · 10^399, which no float holds."""
    bound = pac_bayes.pac_bayes_bound(chain(400, 9.0, 1.0), 1.0, 100, 0.0)
    expected = 399 + math.log10(400) + math.log10(36 * 5 * math.log(4 * 400 * 5) * 400 / 100) / 2
    assert (bound.log10, bound.vacuous) == (pytest.approx(expected), True)


def test_the_ramp_loss():
    logits = torch.tensor([[2.0, 0], [0.5**0.5, 0], [0, 1]])
    labels = torch.zeros(3, dtype=torch.long)
    assert pac_bayes.ramp_loss(SINGLE_LABEL, logits, labels) == pytest.approx((0 + 0.5 + 1) / 3)


def test_r1_r2_and_the_eigenvalues_of_orthogonal_features():
    rotation = torch.linalg.qr(torch.randn(6, 6, generator=torch.Generator().manual_seed(0)).double()).Q[:4]
    f, k, ridge = torch.tensor([1.0, 2, 3, 4]).double(), torch.tensor([0.1, 1, 2, 0]).double(), kernel_bounds.RIDGE
    first, second = kernel_bounds.kernel_bounds(f[:, None] * rotation, k[:, None] * rotation, torch.eye(2).repeat(2, 1))
    taught = k**2 / (k**2 + ridge)
    assert first == pytest.approx(((1 + taught) ** 2 / (f**2 + ridge)).sum() / 2)
    assert second == pytest.approx((1 / (k**2 + ridge)).sum())
    assert features.eigenvalues(k[:, None] * rotation).eigenvalue.tolist() == pytest.approx(
        [4, 1, 0.01, 0], rel=1e-6, abs=0
    )
    assert kernel_bounds.masked(torch.ones(200, 500), 0.3).mean() == pytest.approx(0.7, abs=0.01)


def test_the_loss_along_a_direction_of_a_linear_model():
    model, inputs, labels = HeadOnly(three_layers()), torch.randn(10, 4), torch.arange(10) % 2
    model.__class__ = type("OnVectors", (HeadOnly,), {"input_shape": (4,)})
    (head,), direction = model.head, flatness.random_direction(model, 0)["head.weight"]
    torch.testing.assert_close(direction.norm(dim=1), head.weight.norm(dim=1))
    profile = flatness.loss_profile(model, inputs.numpy(), labels, 1, "cpu")
    for step, loss in zip(profile.step, profile.loss, strict=True):
        first, second = (inputs @ (head.weight + step * direction).T + head.bias).T
        assert loss == pytest.approx(((second - first) * (1 - 2 * labels)).exp().log1p().mean().item(), rel=1e-5)


def test_rescaling_layers_does_not_change_the_flatness():
    model, inputs, labels = three_layers(), torch.randn(10, 4).numpy(), torch.arange(10) % 2
    rescaled = copy.deepcopy(model)
    torch._foreach_mul_(
        [rescaled.net.layer1.weight, rescaled.net.layer1.bias, rescaled.net.layer2.weight], [50, 50, 0.02]
    )
    one, other = (flatness.loss_profile(each, inputs, labels, 2, "cpu").loss for each in (model, rescaled))
    assert (one.tolist(), one.std() > 1e-3) == (pytest.approx(other.tolist(), rel=1e-4), True)


def test_t_sne_keeps_distant_clusters_apart():
    labels = torch.arange(60) % 3
    points = 20 * torch.eye(8)[labels] + torch.randn(60, 8, generator=torch.Generator().manual_seed(0))
    layout = features.tsne(points, list(map(str, labels.tolist())))
    assert KNeighborsClassifier(10).fit(layout[["x", "y"]], layout.label).score(layout[["x", "y"]], layout.label) == 1


def test_logging_r1_and_r2_changes_no_weight_and_frozen_features_keep_them_constant(data):
    quiet, logging = (make_trainer(tiny(data, {"sefar": {"log_bounds": on}})) for on in (False, True))
    histories = [run_epochs(trainer, [1, 2]) for trainer in (quiet, logging)]
    torch.testing.assert_close(quiet.weights(), logging.weights(), rtol=0, atol=0)
    assert ("sefar/R1" in histories[0][0], histories[1][0]["sefar/R2"] == histories[1][1]["sefar/R2"]) == (False, False)
    frozen = run_epochs(make_trainer(tiny(data, {"sefar": {"log_bounds": True}, "linear_probe": {}})), [1, 2])
    assert [frozen[0][tag] == frozen[1][tag] for tag in ("sefar/R1", "sefar/R2")] == [True, True]


def test_runs_are_shown_side_by_side_in_files_and_in_each_report(data, finished_run, tmp_path):
    blocks = {"constraint": {"radius": 0.05, "growth": 2, "head_radius": 0.5}, "sefar": {"log_bounds": True}}
    copied = shutil.copytree(data, tmp_path / "data")
    bound, plain = tmp_path / "<b>$x$", shutil.copytree(finished_run.folder, tmp_path / "plain")
    summary = raytune_reg.train(tiny(copied, blocks, epochs=3), out=bound, quiet=True).summary
    shutil.rmtree(copied)
    with pytest.raises(UserError, match="say where it is with --data"):
        raytune_reg.diagnose(bound)
    done = invoke("diagnose", bound, plain, "--data", data, "--directions", 1)
    assert (done.exit_code, done.stderr, done.stdout.count("vacuous")) == (0, "", 2)

    table = pd.read_csv(bound / "diagnostics/layers.csv").query("run != 'plain'")
    assert (table.distance <= table.radius * 1.0001).all()
    logged = events(bound, "epoch_done")[summary["best_epoch"] - 1]["metrics"]
    farthest = table.groupby("stage").distance.max()
    assert farthest.tolist() == pytest.approx([logged[f"constraint/{s}_distance"] for s in farthest.index], rel=1e-3)
    figures = json.loads((bound / "diagnostics/diagnostics.json").read_text())["runs"]
    assert [run["sum_squared_radii"] for run in figures.values()] == [pytest.approx((table.radius**2).sum()), None]
    board = EventAccumulator(str(bound / "tensorboard/trial_000")).Reload()
    curve = pd.read_csv(bound / "diagnostics/kernel_bounds.csv")
    assert curve.R1.tolist() == pytest.approx([scalar.value for scalar in board.Scalars("sefar/R1")])
    assert {path.stem for path in bound.glob("diagnostics/*.png")} == set(plots.PLOTS)

    raytune_reg.diagnose([plain, bound], data=data, out=tmp_path / "again", images=5, directions=1, quiet=True)
    for page in (Path(run, "report.html").read_text() for run in (bound, plain)):
        assert (page.count("<h2>Diagnostics"), page.count("image/png"), page.count("<h2>The search")) == (1, 7, 1)
        assert "<b>$x$" not in page
    with pytest.raises(UserError, match="holds other things"):
        raytune_reg.diagnose(plain, out=data)
    with pytest.raises(UserError, match="not the data that it was trained on"):
        raytune_reg.diagnose(plain, data=data / "train")
    with pytest.raises(UserError, match="no longer has the weights that this run started from"):
        raytune_reg.diagnose(plain, overrides={"model.weights": plain / "model/model.safetensors"})
