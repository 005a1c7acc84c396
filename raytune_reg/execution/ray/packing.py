"""Measures how many trials fit on one of this machine's GPUs, from the memory that their first steps use."""

import itertools

import torch

from raytune_reg.search.jobs import JobQueue
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Trainer

_CONTEXT_BYTES = 800 * 2**20
"""The memory of each process's CUDA context, which torch does not count."""
_USABLE_SHARE = 0.8
_MAX_TRIALS = 8


def measured_gpu_share(queue: JobQueue) -> float:
    """Return the fraction of a GPU that the largest trial of the search needs."""
    peak = 0
    # Memory depends on which methods are on, but not on their settings.
    sizes = {(str(c.model), c.train.batch_size, c.train.frozen_stages, *c.methods): c for c in queue.space.corners()}
    for config in sizes.values():
        torch.cuda.reset_peak_memory_stats()
        trainer = Trainer(config, *queue.inputs_for(config), Ranks(torch.device("cuda")))
        list(itertools.islice(trainer.train_epoch(1), 5))
        trainer.validate()
        peak = max(peak, torch.cuda.max_memory_reserved())
        del trainer
        torch.cuda.empty_cache()
    return share_for(peak, torch.cuda.mem_get_info()[0])


def share_for(peak_bytes: int, free_bytes: int) -> float:
    """Return the fraction of a GPU to reserve for a trial with that peak memory."""
    trials = min(max(1, int(_USABLE_SHARE * free_bytes / (peak_bytes + _CONTEXT_BYTES))), _MAX_TRIALS)
    return 10_000 // trials / 10_000  # Ray counts in ten-thousandths
