"""Epochs that one trial takes over from another."""

import random

import pytest
import torch
from support import tiny

from raytune_reg.config.loading import load_space
from raytune_reg.execution.trial_loop import run_job
from raytune_reg.pipeline.inputs import load_inputs
from raytune_reg.runs import run_folder
from raytune_reg.runs.events import EpochDone
from raytune_reg.runs.store import Store
from raytune_reg.search import prefix_sharing
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.jobs import is_finished
from raytune_reg.training.ranks import Ranks

# The first binds at once, the second in a later epoch, and the others never.
RADII = [0.05, 3.2, 500, 1000]
LATE_SETTINGS = {
    "regsl": {
        "constraint": {"radius": {"choice": RADII, "default": 1000}, "head_radius": None, "clip_batch_norm": False},
        "self_labeling": {"threshold": 0.34, "correct_epoch": 4, "reweight_epoch": {"choice": [2, 4, 9]}},
    },
    "clipped": {"pgm": {"radius": {"choice": [0.5, 4, 8, 1e5, 1e6]}, "norm": "mars", "head_radius": None}},
    "gce": {"gce": {"truncate_epoch": {"choice": [2, 4]}, "threshold": {"choice": [0.33, 0.4]}}},
    "sat+dac": {"sat": {"start_epoch": {"choice": [2, 4]}}, "dac": {"warmup_epochs": {"choice": [2, 3]}}},
}


class Search:
    """Several trials at a time, which take turns by chance as workers would."""

    def __init__(self, tree, folder, workers=1):
        self.space, self.folder, self.workers = load_space(tree, {}), folder, workers
        inputs = load_inputs(self.space.default)
        self.coordinator = Coordinator(
            self.space, inputs, run_folder.open_run(Store(folder), self.space, inputs.samples, 1), None
        )
        self.history, self.last_weights, self.most_files = self.coordinator.history, {}, 0

    def run(self, epochs=10**9):
        chance, search, active = random.Random(0), self.coordinator, {}
        while not is_finished(search) and self.history.epochs_trained < epochs:
            while len(active) < self.workers and (job := search.next_job()):
                active[job.trial] = (
                    job,
                    run_job(job, *search.inputs_for(job.config), Ranks(torch.device("cpu")), search.run.store),
                )
            if active:
                job, reports = active[chance.choice(list(active))]
                report = next(reports)
                assert isinstance(report, EpochDone), report
                self.last_weights[report.checkpoint] = (
                    self.folder / f"checkpoints/{report.checkpoint}.weights.safetensors"
                ).read_bytes()
                if not search.record(job, report):
                    del active[job.trial]
                self.most_files = max(self.most_files, len(list(self.folder.glob("checkpoints/*.progress.*"))))
        return self

    def outcomes(self):
        return {
            str(trial.start.searched): (
                [e.metrics for e in trial.epochs],
                hash(self.last_weights[trial.epochs[-1].checkpoint]),
            )
            for trial in self.history.trials
        }


def space(data, methods, **search):
    return tiny(data, methods, {"trials": 99, "prune": False, **search}, epochs=5, schedule="constant")


@pytest.mark.parametrize("case", LATE_SETTINGS)
def test_sharing_changes_no_weight_and_no_score(data, tmp_path, case):
    alone = Search(space(data, LATE_SETTINGS[case], share_epochs=False), tmp_path / "off").run()
    shared = Search(space(data, LATE_SETTINGS[case]), tmp_path / "on", workers=2).run()
    assert shared.outcomes() == alone.outcomes()
    assert alone.history.epochs_trained == 5 * len(alone.history.trials)
    # Only trials that start side by side, before any distance is known, compute the same epoch.
    distinct = {str(epoch.metrics["loss/labels"]) for trial in alone.history.trials for epoch in trial.epochs}
    assert len(distinct) <= shared.history.epochs_trained <= len(distinct) + 1 < alone.history.epochs_trained


def test_a_trial_that_equals_a_finished_one_costs_nothing(data, tmp_path):
    search = Search(space(data, {"constraint": {"radius": {"loguniform": [1e4, 1e5]}}}, trials=8), tmp_path).run()
    assert (search.history.epochs_trained, [len(trial.epochs) for trial in search.history.trials]) == (5, [5] * 8)


def test_sharing_goes_on_through_a_resume(data, tmp_path):
    tree = space(data, LATE_SETTINGS["gce"])
    straight, first = Search(tree, tmp_path / "straight").run(), Search(tree, tmp_path / "resumed").run(epochs=4)
    second = Search(tree, tmp_path / "resumed")
    second.last_weights = first.last_weights
    assert second.run().outcomes() == straight.outcomes()
    assert second.history.epochs_trained == straight.history.epochs_trained


def test_kept_checkpoints_do_not_grow_with_the_trials(data, tmp_path, monkeypatch):
    monkeypatch.setattr(prefix_sharing, "MOST_FORK_POINTS", 2)
    methods = {"self_labeling": {"reweight_epoch": {"int": [2, 5], "default": 5}, "temperature": {"uniform": [1, 3]}}}
    search = Search(space(data, methods, trials=12), tmp_path).run()
    assert (search.most_files, search.history.epochs_trained < 5 * 12) == (2 + 1, True)
