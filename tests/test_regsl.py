import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_trainer, run_epochs, setup_of, tiny

from raytune_reg.methods.base import Batch
from raytune_reg.methods.constraint import Constraint
from raytune_reg.methods.self_labeling import SelfLabeling
from raytune_reg.models.loading import create_classifier
from raytune_reg.models.stages import stage_of_parameters
from raytune_reg.settings import ModelSettings


@pytest.fixture(scope="module")
def model():
    return create_classifier(ModelSettings(name="test_resnet", pretrained=False), list("abc"), 0).double()


@pytest.mark.parametrize("norm", ["frobenius", "mars"])
@settings(derandomize=True, max_examples=15, deadline=None)
@given(radius=st.floats(0.01, 20), growth=st.floats(1, 5), seed=st.integers(0, 99))
@torch.no_grad()
def test_projection_follows_its_formula(model, norm, radius, growth, seed):
    torch.manual_seed(seed)
    config = Constraint.Settings(radius=radius, growth=growth, head_radius=0.5, norm=norm, clip_batch_norm=False)
    method = Constraint(config, setup_of(model, torch.zeros(1)))
    stages, expected = stage_of_parameters(model), {}
    for name, weight in model.net.named_parameters():
        centre, limit = (0 * weight, 0.5) if name == "fc.weight" else (weight.clone(), radius * growth ** stages[name])
        weight += torch.randn_like(weight) * 0.1
        expected[name] = weight.clone()
        if weight.ndim > 1:
            rows = (weight - centre).flatten(1)
            distance = rows.norm() if norm == "frobenius" else rows.abs().sum(1, keepdim=True)
            expected[name] = centre + (rows / (distance / limit).clamp(min=1)).view_as(weight)
    method.project()
    torch.testing.assert_close(dict(model.net.named_parameters()), expected)


@torch.no_grad()
def test_batch_norm_scale_is_clipped_around_its_start(model):
    layer = model.net.bn1
    layer.weight.fill_(1.0), layer.running_var.fill_(4.0)
    config = Constraint.Settings(radius=[0.25, 9, 9, 9], clip_batch_norm=True)
    method = Constraint(config, setup_of(model, torch.zeros(1)))
    layer.weight[:3] = torch.tensor([9.0, 1.2, -9.0])
    layer.running_var.fill_(9.0)
    method.project()
    assert layer.weight[:3].tolist() == pytest.approx([0.75 * 3, 1.2, 0.25 * 3], abs=1e-5)


def test_training_stays_within_the_radii_and_reaches_them(data):
    methods = {"constraint": {"radius": [0.01, 0.02, 0.03, 0.04], "head_radius": 0.05}}
    *_, metrics = run_epochs(make_trainer(tiny(data, methods)), [1, 2])
    for name, radius in zip(["stage1", "stage2", "stage3", "stage4", "head"], range(1, 6), strict=True):
        assert metrics[f"constraint/{name}_distance"] == pytest.approx(radius / 100, rel=1e-3)


def revise(model, labels, logits, epoch, **config):
    labels = torch.tensor(labels)
    method = SelfLabeling(SelfLabeling.Settings(**config), setup_of(model, labels)).double()
    method.start_epoch(epoch)
    ids = torch.arange(len(logits))
    targets, weights = F.one_hot(labels, 3).double(), torch.ones(len(ids)).double()
    given = Batch(ids, torch.tensor(logits).double(), None, targets, weights, None)
    return method, method.revise(given), given


LOGITS = [[6.0, 0, 0], [0, 1, 0], [0, 0, 6], [2, 0, 0]]


@pytest.mark.parametrize(("epoch", "cooling"), [(3, 1), (4, 1), (5, math.exp(-0.1)), (8, math.exp(-0.4)), (30, 0.5)])
def test_weights_are_a_softmax_of_the_corrected_losses(model, epoch, cooling):
    method, revised, _ = revise(model, [1, 0, 2, 1], LOGITS, epoch, correct_epoch=2, reweight_epoch=3)
    assert revised.targets.argmax(1).tolist() == method.labels.tolist() == [0, 0, 2, 1]
    losses = F.cross_entropy(torch.tensor(LOGITS).double(), method.labels, reduction="none")
    torch.testing.assert_close(revised.weights / 4, (-losses / (2 * cooling)).softmax(0))


def test_a_correction_persists_and_may_change_again(model):
    method, _, given = revise(model, [1, 0, 2, 1], LOGITS, 1, correct_epoch=1)
    assert method.revise(replace(given, logits=torch.zeros(4, 3).double())).targets.argmax(1).tolist() == [0, 0, 2, 1]
    method.revise(replace(given, logits=torch.tensor([[0, 0, 9.0]] + [[0, 0, 0]] * 3).double()))
    assert (method.labels.tolist(), method.metrics()["labels_corrected"]) == ([2, 0, 2, 1], 1)


@pytest.mark.parametrize("start", [None, 4])
def test_each_step_can_be_off_or_not_yet_started(model, start):
    _, revised, given = revise(model, [1, 0, 2, 1], LOGITS, 3, correct_epoch=start, reweight_epoch=start)
    torch.testing.assert_close(vars(revised), vars(given), rtol=0, atol=0)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=12))
def test_correction_never_erases_a_class(model, pairs):
    labels, guesses = zip(*pairs, strict=True)
    method, _, _ = revise(model, labels, (9 * F.one_hot(torch.tensor(guesses), 3)).tolist(), 1, correct_epoch=1)
    assert set(method.labels.tolist()) >= set(labels)
