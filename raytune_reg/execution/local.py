"""Runs trials one after another in the calling process, with no Ray."""

import torch

from raytune_reg.execution.signals import stop_requests
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.job import Fault, run_job
from raytune_reg.training.hardware import pick_device
from raytune_reg.training.ranks import Ranks


def run_in_process(coordinator: Coordinator) -> None:
    store = coordinator.run.store
    ranks = Ranks(torch.device(pick_device(coordinator.space.default.train.device)))
    with stop_requests() as stop, torch.random.fork_rng(devices=[]):
        while job := coordinator.next_job():
            reports = run_job(job, *coordinator.inputs_for(job.config), ranks, store, stop.is_set)
            while True:
                try:
                    report = next(reports)
                except Exception as error:
                    report = Fault.of(error)
                if not coordinator.record(job, report):
                    break
