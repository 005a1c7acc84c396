"""One trial's model, optimizer and data, advanced a step at a time."""

import copy
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from raytune_reg import randomness
from raytune_reg.config.schema import Config
from raytune_reg.data import augment
from raytune_reg.data.decoding import Decoded, Pixels
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.small_maps import speed_up_small_maps
from raytune_reg.training import hardware, inference, optimizers
from raytune_reg.training.objective import Objective
from raytune_reg.training.ranks import Ranks


class Diverged(ArithmeticError):
    pass


@dataclass(frozen=True)
class Images:
    """All the data that a trial may see. The test split and the labels behind injected noise are not in it."""

    train: Decoded
    train_labels: NDArray[np.int64]
    val: Pixels
    val_labels: NDArray[np.int64]


class Trainer:
    def __init__(self, config: Config, start: Classifier, images: Images, ranks: Ranks) -> None:
        self.settings = settings = config.train
        self.images = images
        self.ranks = ranks
        self.batch_size = min(settings.batch_size, len(images.train_labels))
        device = ranks.device
        bf16 = hardware.uses_bf16(settings.precision, device)
        self.dtype = torch.float64 if settings.precision == "fp64" else torch.float32
        self.layout = hardware.memory_format(start, device, bf16)

        self.model = copy.deepcopy(start)
        if device.type == "cpu" and not bf16:
            speed_up_small_maps(self.model)
        synced = ranks.size > 1 and device.type == "cuda"
        if synced:
            self.model.net = convert_sync_batchnorm(self.model.net)
        self.model.to(device, self.dtype, memory_format=self.layout)  # type: ignore[call-overload]
        norms = [layer for layer in self.model.modules() if isinstance(layer, _BatchNorm)]
        # One image gives no statistics.
        frozen = settings.freeze_batch_norm or self.batch_size < (2 if synced else 2 * ranks.size)
        self.frozen_norms = norms if frozen else []
        # SyncBatchNorm needs GPUs. On CPUs each worker normalises its own rows, and they pool the averages.
        self.unsynced_statistics = [
            statistic
            for layer in ([] if frozen or synced else norms)
            for statistic in (layer.running_mean, layer.running_var)
            if statistic is not None
        ]

        torch.manual_seed(randomness.epoch_key(settings.seed, "methods", 0))
        labels = torch.tensor(images.train_labels, device=device)
        self.objective = Objective(self.model, labels, config, ranks, bf16)
        self.optimizer = optimizers.create_optimizer(self.objective.parameters(), settings)
        self.compute_terms: nn.Module = self.objective
        if ranks.size > 1:
            self.compute_terms = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )

        with warnings.catch_warnings(action="ignore"):  # shared memory is read-only, and we only read it
            self.pixels = torch.from_numpy(images.train.pixels)
        if hardware.fits_on_device(self.pixels.nbytes, device):
            self.pixels = self.pixels.to(device)

    def train_epoch(self, epoch: int) -> Iterator[int]:
        """Yields the number of steps left after each one, so that the caller can stop early."""
        self._start_epoch(epoch)
        seed, count, device = self.settings.seed, len(self.pixels), self.ranks.device
        # Whole batches only. The order changes with the epoch, so no image is left out for good.
        order = np.random.default_rng([seed, epoch]).permutation(count)[: count - count % self.batch_size]
        batches = torch.from_numpy(order).view(-1, self.batch_size)
        crops = augment.draw_crops(
            self.settings.augment, torch.tensor(self.images.train.aspects), randomness.epoch_key(seed, "augment", epoch)
        ).to(device, self.dtype)
        rows = self.ranks.share(self.batch_size)
        for ids, ids_by_pixels in zip(batches.to(device), batches.to(self.pixels.device), strict=True):
            pixels = self.pixels[ids_by_pixels[rows]].to(device, non_blocking=True)
            images = augment.apply_crops(pixels, crops[ids[rows]], self.model.image_size)
            self._step(images.contiguous(memory_format=self.layout), ids)
            yield len(batches) - self.steps

    def measure(self) -> dict[str, float]:
        """The scalars of the epoch just trained, equal on every worker."""
        sums = self.ranks.sum(torch.stack(list(self.loss_sums.values()))).tolist()
        losses = {f"loss/{name}": total / self.steps for name, total in zip(self.loss_sums, sums, strict=True)}
        metrics = {"loss/total": sum(losses.values()), **losses, "lr": self.optimizer.param_groups[0]["lr"]}
        val = self.images.val
        part = inference.compute_logits(self.model, val[self.ranks.share(len(val))])
        logits = self.ranks.gather(part, len(val))
        metrics |= self.objective.metrics()
        if not (all(map(math.isfinite, metrics.values())) and logits.isfinite().all()):
            raise Diverged("the loss or the outputs are no longer finite; try a lower train.lr")
        if len(val):
            metrics["val/accuracy"] = inference.accuracy(logits, torch.tensor(self.images.val_labels))
        return metrics

    def weights(self) -> dict[str, Tensor]:
        """The timm model's state."""
        return self.model.net.state_dict()

    def progress(self) -> dict[str, Tensor]:
        """What an exact resume needs beside the weights."""
        state = self.objective.method_state.state_dict(prefix="methods.")
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
        return state

    def restore(self, weights: dict[str, Tensor], progress: dict[str, Tensor]) -> None:
        self.model.net.load_state_dict(weights)
        parameters = list(self.objective.parameters())
        method_state: dict[str, Tensor] = {}
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in progress.items():
            owner, _, name = key.partition(".")
            if owner == "methods":
                method_state[name] = tensor
            else:
                index, _, name = name.partition(".")
                # Fused optimizers walk raw memory, so a moment must be laid out like its parameter.
                like = parameters[int(index)] if tensor.ndim else tensor
                moments[int(index)][name] = torch.empty_like(like).copy_(tensor)
        self.objective.method_state.load_state_dict(method_state)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def _start_epoch(self, epoch: int) -> None:
        torch.manual_seed(randomness.epoch_key(self.settings.seed, f"dropout {self.ranks.rank}", epoch))
        self.objective.train()
        for layer in self.frozen_norms:
            layer.eval()
        for group in self.optimizer.param_groups:
            group["lr"] = optimizers.learning_rate(self.settings, epoch)
        for method in self.objective.methods.values():
            method.start_epoch(epoch)
        self.loss_sums: dict[str, Tensor] = defaultdict(lambda: self.model.mean.new_zeros(()))
        self.steps = 0

    def _step(self, images: Tensor, ids: Tensor) -> None:
        terms = self.compute_terms(images, ids)
        share = len(images) / len(ids)
        # Workers' gradients are averaged, so each counts by its share of the batch, times their number.
        (sum(terms.values()) * (share * self.ranks.size)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.ranks.average_(self.unsynced_statistics)
        self.objective.project()
        for name, term in terms.items():
            self.loss_sums[name].add_(term.detach(), alpha=share)
        self.steps += 1
