"""One trial's model, optimizer and data, advanced a step at a time."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raytune_reg import randomness
from raytune_reg.config.schema import Config
from raytune_reg.data.decoding import Decoded, Pixels
from raytune_reg.methods.base import Setup
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.small_maps import speed_up_small_maps
from raytune_reg.training import batch_norm, hardware, inference, optimizers
from raytune_reg.training.batches import TrainingImages
from raytune_reg.training.objective import Objective
from raytune_reg.training.ranks import Ranks


class Diverged(ArithmeticError):
    pass


@dataclass(frozen=True, eq=False)
class Images:
    """All the data that a trial may see. The test split and the labels behind injected noise are not in it."""

    train: Decoded
    train_labels: NDArray[np.int64]
    val: Pixels
    val_labels: NDArray[np.int64]
    memos: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What methods have worked out about these images, for each model."""


class Trainer:
    def __init__(self, config: Config, start: Classifier, images: Images, ranks: Ranks) -> None:
        self.settings = settings = config.train
        self.images = images
        self.ranks = ranks
        self.batch_size = min(settings.batch_size, len(images.train_labels))
        hardware.make_repeatable()
        bf16 = hardware.uses_bf16(settings.precision, ranks.device)
        dtype = torch.float64 if settings.precision == "fp64" else torch.float32
        layout = hardware.memory_format(start, ranks.device, bf16)
        self.batches = TrainingImages(images.train, start.image_size, ranks.device, dtype, layout)

        self.model = copy.deepcopy(start)
        if ranks.device.type == "cpu" and not bf16:
            speed_up_small_maps(self.model)
        batch_norm.synchronize(self.model, ranks)
        self.model.to(ranks.device, dtype, memory_format=layout)  # type: ignore[call-overload]

        torch.manual_seed(randomness.epoch_key(settings.seed, "methods", 0))
        labels = torch.tensor(images.train_labels, device=ranks.device)
        memo = images.memos.setdefault(f"{config.model} {dtype} {settings.batch_size}", {})
        self.objective = Objective(config, Setup(self.model, labels, settings, self.batches.plain, memo), ranks, bf16)
        self.batch_norms = batch_norm.BatchNorms(self.model, ranks, self.batch_size, settings.freeze_batch_norm)
        self.parameters = [parameter for parameter in self.objective.parameters() if parameter.requires_grad]
        self.optimizer = optimizers.create_optimizer(self.parameters, settings)
        self.compute_terms: nn.Module = self.objective
        if ranks.size > 1:
            self.compute_terms = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )

    def train_epoch(self, epoch: int) -> Iterator[int]:
        """Yields the number of steps left after each one, so that the caller can stop early."""
        self._start_epoch(epoch)
        rows = self.ranks.share(self.batch_size)
        for images, ids in self.batches.shuffled(self.settings, epoch, self.batch_size, rows):
            self._step(images, ids)
            yield len(self.images.train_labels) // self.batch_size - self.steps

    def end_epoch(self) -> dict[str, float]:
        """Validates, and returns the epoch's scalars. They are equal on every worker."""
        sums = self.ranks.sum(torch.stack(list(self.loss_sums.values()))).tolist()
        losses = {f"loss/{name}": total / self.steps for name, total in zip(self.loss_sums, sums, strict=True)}
        metrics = {"loss/total": sum(losses.values()), **losses, "lr": self.lr, **self.objective.end_epoch()}
        val = self.images.val
        part = inference.compute_outputs(self.model, val[self.ranks.share(len(val))]).logits
        logits = self.ranks.gather(part, len(val))
        finite = all(tensor.isfinite().all() for tensor in [logits, *self.weights().values()])
        if not (finite and all(map(math.isfinite, metrics.values()))):
            raise Diverged("diverged: the loss or the weights are no longer finite; try a lower train.lr")
        if len(val):
            metrics["val/accuracy"] = inference.accuracy(logits, torch.tensor(self.images.val_labels))
        return metrics

    def weights(self) -> dict[str, Tensor]:
        """The timm model's state."""
        return self.model.net.state_dict()

    def progress(self) -> dict[str, Tensor]:
        """What an exact resume needs beside the weights."""
        state = self.objective.method_state.state_dict(prefix="methods.")
        for index, parameter in enumerate(self.parameters):
            state |= {f"{index}.{name}": tensor for name, tensor in self.optimizer.state[parameter].items()}
        return state

    def restore(self, weights: dict[str, Tensor], progress: dict[str, Tensor]) -> None:
        self.model.net.load_state_dict(weights)
        method_state = {}
        for key, tensor in progress.items():
            owner, _, name = key.partition(".")
            if owner == "methods":
                method_state[name] = tensor
                continue
            parameter = self.parameters[int(owner)]
            # Fused optimizers walk raw memory, so a moment must be laid out like its parameter.
            restored = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.to(parameter.device)
            self.optimizer.state[parameter][name] = restored
        self.objective.method_state.load_state_dict(method_state)

    def _start_epoch(self, epoch: int) -> None:
        torch.manual_seed(randomness.epoch_key(self.settings.seed, f"dropout {self.ranks.rank}", epoch))
        self.lr = optimizers.learning_rate(self.settings, epoch)
        factors = optimizers.layer_decay_factors(self.model.net, self.settings.layer_decay)
        rates = {parameter: self.lr * factors.get(parameter, 1.0) for parameter in self.parameters}
        for method in self.objective.methods.values():
            method.start_epoch(epoch)
            for name, factor in method.lr_factors().items():
                rates[self.model.net.get_parameter(name)] *= factor
        optimizers.set_rates(self.optimizer, rates)
        self.objective.train()
        self.batch_norms.start_epoch()
        self.loss_sums: dict[str, Tensor] = defaultdict(partial(self.model.mean.new_zeros, ()))
        self.steps = 0

    def _step(self, images: Tensor, ids: Tensor) -> None:
        terms = self.compute_terms(images, ids)
        share = len(images) / len(ids)
        # Workers' gradients are averaged, so each counts by its share of the batch, times their number.
        (torch.stack(list(terms.values())).sum() * (share * self.ranks.size)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.batch_norms.pool_statistics()
        self.objective.project()
        for name, term in terms.items():
            self.loss_sums[name].add_(term.detach(), alpha=share)
        self.steps += 1
