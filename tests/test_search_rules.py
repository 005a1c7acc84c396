"""Pruning, sampling and ranking, on histories written by hand."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from optuna.trial import TrialState

from raytune_reg.config.loading import load_space
from raytune_reg.execution.ray import packing, resources
from raytune_reg.runs import checkpoints
from raytune_reg.runs.events import EpochDone, TrialEnded, TrialStarted
from raytune_reg.runs.history import History
from raytune_reg.search import pruning
from raytune_reg.search.onsets import acted_params
from raytune_reg.search.sampler import Sampler
from raytune_reg.search.sampling import Request
from raytune_reg.settings import SearchSettings
from raytune_reg.tasks import SINGLE_LABEL, val_scores

SETTINGS = SearchSettings(grace_epochs=1, reduction=2)


def add(history, scores, status=None, loss=None, params=None, methods=None, **train):
    number = len(history.trials)
    config = {"train": {"epochs": 9, "schedule": "constant", **train}, "methods": methods or {}}
    history.apply(TrialStarted(trial=number, params=params or {}, searched={}, config=config))
    for epoch, score in enumerate(scores, 1):
        metrics = {"val/accuracy": score, "loss/labels": loss or 1 / (number + 1)}
        history.apply(EpochDone(trial=number, epoch=epoch, metrics=metrics, seconds=1, checkpoint=f"{number}-{epoch}"))
    if status:
        history.apply(TrialEnded(trial=number, status=status))
    return history.trials[-1]


def is_pruned(history, trial):
    end = pruning.Pruner(history, SETTINGS).verdict(trial)
    return bool(end and end.status == "pruned")


def has_flattened(scores, settings=SETTINGS, **options):
    trial = add(history := History(), scores, **options)
    return pruning.Pruner(history, settings).has_flattened(trial)


def reweighting(epoch):
    return {"self_labeling": {"reweight_epoch": epoch, "correct_epoch": None}}


@pytest.mark.parametrize(
    ("scores", "pruned"), [([0.4], True), ([0.5], False), ([0.6], False), ([0.5, 0.1], False), ([0.1] * 3, False)]
)
def test_a_trial_is_pruned_at_a_rung_when_it_is_behind_and_never_on_a_tie(scores, pruned):
    history = History()
    for _ in range(3):
        add(history, [0.5] * 4)
    assert is_pruned(history, add(history, scores)) == pruned


@pytest.mark.parametrize(("scores", "status", "pruned"), [([0.3, 0.3], None, False), ([0.3], "pruned", True)])
def test_identical_trials_are_pruned_or_kept_together(scores, status, pruned):
    history = History()
    add(history, [0.9])
    add(history, scores, status, loss=7)
    assert is_pruned(history, add(history, [0.3], loss=7)) == pruned


@pytest.mark.parametrize(("epochs", "pruned"), [(3, False), (4, False), (5, False), (6, True)])
def test_a_trial_is_judged_once_its_own_setting_has_acted(epochs, pruned):
    """It leaves the first trial at epoch 3, where that one starts to reweight."""
    history = History()
    add(history, [0.5] * 2 + [0.9] * 6, loss=7, methods=reweighting(3))
    assert is_pruned(history, add(history, [0.5] * epochs, loss=7, methods=reweighting(6))) == pruned


def test_the_soft_score_breaks_a_tie():
    history = History()
    for soft in 0.52, 0.51:
        add(history, [0.5]).epochs[0].metrics["val/soft_accuracy"] = soft
    assert is_pruned(history, history.trials[1])


@pytest.mark.parametrize(
    ("scores", "flat"), [([0.5] * 4, False), ([0.5] * 4 + [0.501], True), ([0.5] * 4 + [0.52], False)]
)
def test_a_trial_that_has_flattened_is_stopped(scores, flat):
    assert has_flattened(scores) == flat
    assert not has_flattened(scores, SearchSettings(prune=False))


@pytest.mark.parametrize(
    ("options", "first_flat"),
    [({}, 6), ({"schedule": "step"}, 15), ({"methods": reweighting(13)}, 17), ({"schedule": "cosine"}, None)],
)
def test_a_trial_is_not_flat_while_a_method_or_a_lower_learning_rate_is_still_to_come(options, first_flat):
    flat = (epoch for epoch in range(1, 30) if has_flattened([0.5] * epoch, epochs=30, **options))
    assert next(flat, None) == first_flat


@pytest.mark.parametrize(("peak", "share"), [(2, 0.125), (20, 0.3333), (70, 1)])
def test_trials_are_packed_on_a_gpu_by_their_memory(peak, share):
    assert packing.share_for(peak * 2**30, 80 * 2**30) == share


def test_patience_runs_out_after_that_many_epochs_with_no_gain():
    trials = [add(History(), [0.3, 0.5, 0.5, 0.4, 0.5][:epochs], patience=3) for epochs in range(1, 6)]
    assert [pruning.out_of_patience(trial) for trial in trials] == [False] * 4 + [True]


def test_the_default_config_is_never_pruned():
    history = History()
    default = add(history, [0.1])
    add(history, [0.9])
    assert not is_pruned(history, default)


def test_a_trial_that_diverges_later_never_wins_and_the_runner_up_is_kept():
    history = History()
    add(history, [0.5, 0.7, 0.6], "complete")
    add(history, [0.2], "pruned")
    add(history, [0.9, 0.8])
    kept = {"0-2.weights", "2-1.weights", "2-2.weights", "2-2.progress"}
    assert checkpoints.needed_files(history) == {f"checkpoints/{name}.safetensors" for name in kept}
    history.apply(TrialEnded(trial=2, status="failed"))
    assert [trial.number for trial in history.ranking()] == [0, 1]


def space_of(**train):
    return load_space({"data": {"path": "photos"}, "train": train}, {})


def sampler_for(space):
    return Sampler(space, 0, partial(acted_params, space))


def propose(sampler, history):
    return sampler.propose(history.trials, Request({}, lambda _: True), attempts=500)


def test_optuna_learns_nothing_about_a_key_that_never_acted():
    keys = {"self_labeling": {"reweight_epoch": 3, "correct_epoch": None, "temperature": {"uniform": [1, 3]}}}
    history, sampler = History(), sampler_for(load_space({"data": {"path": "photos"}, "methods": keys}, {}))
    for epochs in 2, 3:
        add(history, [0.5] * epochs, "pruned", params={"methods.self_labeling.temperature": 2}, methods=reweighting(3))
    propose(sampler, history)
    assert [len(trial.params) for trial in sampler.study.get_trials(states=[TrialState.PRUNED])] == [0, 1]


def test_the_posterior_score_prefers_the_model_that_is_right_where_labels_are_wrong():
    truth, given = torch.tensor([0, 1, 2, 0, 1, 2]), torch.tensor([0, 1, 2, 1, 2, 0])
    posterior = 0.8 * F.one_hot(truth) + 0.2 * F.one_hot(given)
    right, memorised = (
        val_scores.validate(SINGLE_LABEL, "accuracy", F.one_hot(labels).float(), given, posterior).scores
        for labels in (truth, given)
    )
    assert (right.exact.mean() < memorised.exact.mean(), right.merits.mean() > memorised.merits.mean()) == (True, True)
    assert val_scores.ValScores.from_bytes("accuracy", *right.to_bytes()).merits.tolist() == right.merits.tolist()


def test_optuna_learns_the_history_with_pruned_trials_as_pruned():
    history, sampler = History(), sampler_for(space_of(lr={"uniform": [0.1, 0.9]}))
    add(history, [0.5, 0.7, 0.6], "complete", params={"train.lr": 0.2})
    add(history, [0.3, 0.4], "pruned", params={"train.lr": 0.3})
    add(history, [0.5], params={"train.lr": 0.4})
    propose(sampler, history)
    running, complete, pruned = (trial for trial in sampler.study.trials if trial.state != TrialState.FAIL)
    assert (complete.state, complete.value, complete.params) == (TrialState.COMPLETE, 0.7, {"train.lr": 0.2})
    assert (pruned.state, pruned.intermediate_values) == (TrialState.PRUNED, {2: 0.4})
    assert running.state == TrialState.RUNNING


def test_tpe_closes_in_on_the_optimum():
    history, sampler = History(), sampler_for(space_of(lr={"uniform": [0.01, 1]}))
    for _ in range(40):
        params = propose(sampler, history).params
        add(history, [1 - abs(params["train.lr"] - 0.8)], "complete", params=params)
    assert sum(trial.score > 0.9 for trial in history.trials[20:]) >= 10  # at random: 4


def test_a_small_space_is_used_up_with_no_config_twice():
    space = space_of(epochs={"int": [1, 3]}, augment={"choice": [{"crop": False}, {"flip": {"choice": [True, False]}}]})
    history, sampler, trees = History(), sampler_for(space), []
    while point := propose(sampler, history):
        assert point.tree not in trees
        trees.append(point.tree)
        add(history, [0.5], "complete" if len(trees) % 2 else None, params=point.params)
    assert len(trees) == 9


@pytest.mark.parametrize(
    ("node", "device", "asked", "trials", "expected"),
    [
        ({"CPU": 2}, "cpu", {}, 20, (2, 1, 0)),
        ({"CPU": 2}, "cpu", {}, 1, (1, 2, 0)),
        ({"CPU": 2}, "cpu", {"workers_per_trial": 2}, 20, (1, 1, 0)),
        ({"CPU": 64}, "cpu", {}, 20, (5, 12, 0)),
        ({"CPU": 8}, "mps", {}, 20, (1, 8, 0)),
        ({"CPU": 32, "GPU": 8}, "cuda", {}, 20, (8, 1, 1)),
        ({"CPU": 32, "GPU": 8}, "cuda", {"workers_per_trial": 4}, 20, (2, 1, 1)),
        ({"CPU": 32, "GPU": 2}, "cuda", {"gpus_per_worker": 0.3}, 20, (6, 1, 0.3)),
    ],
)
def test_a_machine_is_filled_unasked(node, device, asked, trials, expected):
    plan = resources.allocate(SearchSettings(**asked), device, [node], trials, may_grow=False)
    assert (plan.concurrency, plan.cpus, plan.gpus) == expected
