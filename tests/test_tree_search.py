"""The shape of whole searches of the shipped spaces, on made-up learning curves and a fake clock."""

import heapq
import random
from collections import defaultdict
from types import SimpleNamespace

import pytest

from raytune_reg.config.loading import load_space
from raytune_reg.reporting import settings_text
from raytune_reg.runs.events import OUT_OF_TIME, EpochDone, RunHalted
from raytune_reg.runs.run_folder import RunFolder
from raytune_reg.runs.store import Store
from raytune_reg.search import effects, onsets
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.importance import importances
from raytune_reg.search.jobs import Fault

REWEIGHT, TEMPERATURE, CORRECT = (
    f"methods.self_labeling.{name}" for name in ("reweight_epoch", "temperature", "correct_epoch")
)


def curve_of(config, epochs, seed):
    """Reweighting helps more the colder it is, and a tight radius hurts. Equal settings give equal epochs."""
    score, path = 0.4, str(seed)
    for epoch in range(1, epochs + 1):
        peaks = {f"stage{k + 1}_peak": 0.1 * 2**k * min(epoch, 11) ** 0.5 for k in range(4)} | {"head_peak": 1}
        acting = {name: settings.in_effect(epoch, peaks) for name, settings in config.methods.items()}
        chance = random.Random(path := str(random.Random(f"{path}{acting}").random()))
        coldness = acting["self_labeling"][1] if "self_labeling" in acting else 0
        freedom = min(1, 3 * config.methods["constraint"].radius) if "constraint" in acting else 1
        score += (0.1 * freedom / epoch + 0.02 * coldness) * (epoch <= 11)
        metrics = {"val/accuracy": score + chance.gauss(0, 0.002), "loss/labels": float(path)}
        yield metrics | {f"constraint/{tag}": peak for tag, peak in peaks.items()}


class Search:
    """Two workers, on which an epoch takes one second."""

    def __init__(self, folder, space="regsl", seed=0, budget=None, workers=2, **overrides):
        self.space = load_space(
            space, {"data.path": ".", "train.seed": seed, "search.time_budget": budget, **overrides}
        )
        self.now, self.idle_seconds, running = 0.0, 0, []
        coordinator = Coordinator(self.space, self, RunFolder(Store(folder), self.space), budget, lambda: self.now)
        self.history, self.trials = coordinator.history, coordinator.history.trials
        while True:
            while len(running) < workers and (job := coordinator.next_job()):
                heapq.heappush(running, (self.now + 1, job.trial, job))
            if not running:
                return
            ends, number, job = heapq.heappop(running)
            if len(running) + 1 < workers and coordinator.jobs_left:
                self.idle_seconds += ends - self.now
            if budget and ends > budget:
                coordinator.record(job, RunHalted(reason=OUT_OF_TIME))
                continue
            self.now, epoch = ends, len(self.trials[number].epochs) + 1
            *_, metrics = curve_of(job.config, epoch, seed)
            report = EpochDone(trial=number, epoch=epoch, metrics=metrics, seconds=1, checkpoint=f"{number}-{epoch}")
            if coordinator.record(job, report):
                heapq.heappush(running, (self.now + 1, number, job))

    def for_trial(self, config):
        """Nothing is trained."""

    def values_that_acted(self):
        values = defaultdict(set)
        for trial in self.trials:
            for name, value in onsets.acted_params(self.space, trial).items():
                values[name].add(value)
        return values


@pytest.fixture(scope="module", params=[0, 1, 2])
def search(request, tmp_path_factory):
    return Search(tmp_path_factory.mktemp("run"), seed=request.param, workers=2 + 3 * (request.param == 2))


def test_every_key_acts_with_three_values(search):
    counts = {name: len(values) for name, values in search.values_that_acted().items()}
    assert (len(search.trials), len(counts), min(counts.values()) >= 3) == (20, 5, True)


def test_no_trial_ends_before_a_value_that_it_was_the_first_to_try_has_acted(search):
    for trial in search.trials:
        own = trial.start.searched
        for key, onset in (REWEIGHT, own[REWEIGHT]), (TEMPERATURE, own[REWEIGHT]), (CORRECT, own[CORRECT]):
            if all(earlier.start.searched[key] != own[key] for earlier in search.trials[: trial.number]):
                assert len(trial.epochs) >= onset, own


def test_the_search_finds_the_best_late_settings_in_a_fraction_of_the_epochs(search):
    winner = search.history.ranking()[0].start.searched
    assert (winner[REWEIGHT], winner[TEMPERATURE]) == (3, 1)
    assert search.history.epochs_trained < 20 * 30 / 5
    assert search.idle_seconds <= 3


def test_branches_start_from_their_trunks_checkpoints(search):
    paths = [epoch.metrics["loss/labels"] for trial in search.trials for epoch in trial.epochs if not epoch.shared]
    assert sum(any(epoch.shared for epoch in trial.epochs) for trial in search.trials) >= 6
    assert len(set(paths)) >= 0.9 * len(paths)


def test_a_key_is_ranked_only_by_the_trials_in_which_it_acted(search):
    seen = effects.observations(search.space, search.trials)
    assert all(len(each.trial.epochs) >= each.trial.start.searched[CORRECT] for each in seen[CORRECT])
    assert len(seen[CORRECT]) < 20
    early = [trial for trial in search.trials if len(trial.epochs) < 3]
    assert CORRECT not in importances(search.space, effects.observations(search.space, [search.trials[0], *early]))


@pytest.mark.parametrize(("space", "keys"), [("sefar", 3), ("gce", 2)])
def test_other_spaces_get_the_same_care(tmp_path, space, keys):
    counts = [len(values) for values in Search(tmp_path, space).values_that_acted().values()]
    assert (len(counts), min(counts) >= 3) == (keys, True)


def test_a_pruned_trunk_is_revived_for_a_trial_whose_settings_are_yet_to_act(tmp_path):
    trunk = {"methods.constraint.radius": 0.05, "methods.constraint.growth": 1}
    starts = {"search.starts": [trunk, trunk | {CORRECT: 8}], "search.trials": 3}
    _, pruned, revived = Search(tmp_path, workers=1, **starts).trials
    assert (pruned.pruned, len(pruned.epochs) < 8 <= len(revived.epochs)) == (True, True)


@pytest.mark.parametrize("workers", [1, 2])
def test_more_time_buys_more_trials_and_the_winner_ends_its_schedule_in_time(tmp_path, workers):
    counts = []
    for budget in 70, 260 // workers:
        search = Search(tmp_path / str(budget), budget=budget, workers=workers)
        assert (len(search.history.ranking()[0].epochs), search.history.halted) == (30, None)
        assert 0.7 * budget <= search.now <= budget
        counts.append(len(search.trials))
    assert counts[0] < counts[1] > 20


def test_a_budget_that_is_too_short_for_the_trials_asked_for_is_a_halt_that_can_be_resumed(tmp_path):
    first = Search(tmp_path, budget=70, **{"search.trials": 60})
    assert (first.history.halted, len(first.trials) < 60) == (OUT_OF_TIME, True)
    assert len(first.history.ranking()[0].epochs) == 30


def test_settings_read_as_people_write_them():
    space = load_space("auto", {"data.path": "."})
    point = space.at({"methods.gce": 1, "methods.sefar": 1, "train.lr": 2.341e-4})
    phrases = settings_text.phrases(space, point.params)
    shown = [phrases[key] for key in ("train.lr", "methods.gce", "methods.sefar", "methods.constraint")]
    assert shown == ["lr=0.000234", "gce(q=0.5)", "sefar", ""]


def test_a_search_with_no_number_of_trials_gives_up_when_they_all_fail(tmp_path):
    space = load_space("regsl", {"data.path": ".", "search.time_budget": 100})
    coordinator = Coordinator(space, SimpleNamespace(for_trial=str), RunFolder(Store(tmp_path), space), 100, lambda: 0)
    while (job := coordinator.next_job()) and job.trial < 30:
        coordinator.record(job, Fault("out of memory"))
    assert len(coordinator.history.trials) == 20


def test_a_branchs_gain_is_not_credited_to_its_trunk(tmp_path):
    """Within this range, the radius does nothing to the score."""
    search = Search(tmp_path, **{"methods.constraint.radius": {"uniform": [0.34, 0.5]}})
    shares = importances(search.space, effects.observations(search.space, search.trials))
    assert shares[REWEIGHT] + shares[TEMPERATURE] > 0.6
