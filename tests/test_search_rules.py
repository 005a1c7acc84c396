"""Pruning, sampling and ranking, on histories written by hand."""

import pytest
from optuna.trial import TrialState

from raytune_reg.config.loading import load_space
from raytune_reg.execution.ray import packing, resources
from raytune_reg.runs import checkpoints
from raytune_reg.runs.events import EpochDone, TrialEnded, TrialStarted
from raytune_reg.runs.history import History
from raytune_reg.search import pruning
from raytune_reg.search.sampler import Sampler
from raytune_reg.settings import SearchSettings

SETTINGS = SearchSettings(grace_epochs=1, reduction=2)


def add(history, scores, status=None, loss=None, params=None):
    number = len(history.trials)
    history.apply(TrialStarted(trial=number, params=params or {}, searched={}, config={"train": {"epochs": 9}}))
    for epoch, score in enumerate(scores, 1):
        metrics = {"val/accuracy": score, "loss/labels": loss or 1 / (number + 1)}
        history.apply(EpochDone(trial=number, epoch=epoch, metrics=metrics, seconds=1, checkpoint=f"{number}-{epoch}"))
    if status:
        history.apply(TrialEnded(trial=number, status=status))
    return history.trials[-1]


@pytest.mark.parametrize(
    ("scores", "pruned"), [([0.4], True), ([0.5], False), ([0.6], False), ([0.5, 0.1], False), ([0.1] * 3, False)]
)
def test_a_trial_is_pruned_at_a_rung_when_it_is_behind_and_never_on_a_tie(scores, pruned):
    history = History()
    for _ in range(3):
        add(history, [0.5] * 4)
    assert pruning.should_prune(add(history, scores), history.trials, SETTINGS) == pruned


@pytest.mark.parametrize(("twin_scores", "twin_status", "pruned"), [([0.3, 0.3], None, False), ([0.3], "pruned", True)])
def test_a_trial_shares_the_fate_of_its_twin(twin_scores, twin_status, pruned):
    history = History()
    add(history, [0.9])
    add(history, twin_scores, twin_status, loss=7)
    assert pruning.should_prune(add(history, [0.3], loss=7), history.trials, SETTINGS) == pruned


def test_rungs_are_counted_from_where_a_trial_leaves_its_twin():
    history = History()
    add(history, [0.5] * 5 + [0.9] * 3, loss=7)
    late = add(history, [0.5] * 5 + [0.4], loss=7)
    assert (6 in pruning.rungs(SETTINGS, 9), pruning.should_prune(late, history.trials, SETTINGS)) == (False, True)


def test_the_soft_score_breaks_a_tie():
    history = History()
    for soft in 0.52, 0.51:
        add(history, [0.5]).epochs[0].metrics["val/soft_accuracy"] = soft
    assert pruning.should_prune(history.trials[1], history.trials, SETTINGS)


@pytest.mark.parametrize(
    ("scores", "flat"), [([0.5] * 4, False), ([0.5] * 4 + [0.501], True), ([0.5] * 4 + [0.52], False)]
)
def test_a_trial_that_has_flattened_is_stopped(scores, flat):
    assert pruning.has_flattened(add(History(), scores), SETTINGS) == flat
    assert not pruning.has_flattened(add(History(), scores), SearchSettings(prune=False))


@pytest.mark.parametrize(("peak", "share"), [(2, 0.125), (20, 0.3333), (70, 1)])
def test_trials_are_packed_on_a_gpu_by_their_memory(peak, share):
    assert packing.share_for(peak * 2**30, 80 * 2**30) == share


def test_patience_runs_out_after_that_many_epochs_with_no_gain():
    trials = [add(History(), [0.3, 0.5, 0.5, 0.4, 0.5][:epochs]) for epochs in range(1, 6)]
    for trial in trials:
        trial.start.config["train"]["patience"] = 3
    assert [pruning.out_of_patience(trial) for trial in trials] == [False] * 4 + [True]


def test_the_default_config_is_never_pruned():
    history = History()
    default = add(history, [0.1])
    add(history, [0.9])
    assert not pruning.should_prune(default, history.trials, SETTINGS)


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


def test_optuna_learns_the_history_with_pruned_trials_as_pruned():
    history, sampler = History(), Sampler(space_of(lr={"uniform": [0.1, 0.9]}), seed=0)
    add(history, [0.5, 0.7, 0.6], "complete", params={"train.lr": 0.2})
    add(history, [0.3, 0.4], "pruned", params={"train.lr": 0.3})
    add(history, [0.5], params={"train.lr": 0.4})
    sampler.propose(history.trials, {})
    complete, pruned, running, _ = sampler.study.trials
    assert (complete.state, complete.value, complete.params) == (TrialState.COMPLETE, 0.7, {"train.lr": 0.2})
    assert (pruned.state, pruned.intermediate_values) == (TrialState.PRUNED, {2: 0.4})
    assert running.state == TrialState.RUNNING


def test_tpe_closes_in_on_the_optimum():
    history, sampler = History(), Sampler(space_of(lr={"uniform": [0.01, 1]}), seed=0)
    for _ in range(40):
        params = sampler.propose(history.trials, {}).params
        add(history, [1 - abs(params["train.lr"] - 0.8)], "complete", params=params)
    assert sum(trial.score > 0.9 for trial in history.trials[20:]) >= 10  # at random: 4


def test_a_small_space_is_used_up_with_no_config_twice():
    space = space_of(epochs={"int": [1, 3]}, augment={"choice": [{"crop": False}, {"flip": {"choice": [True, False]}}]})
    history, sampler, trees = History(), Sampler(space, seed=0), []
    while point := sampler.propose(history.trials, {}):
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
