"""BatchNorm's statistics: when they are frozen, and how workers keep them equal."""

from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from raytune_reg.models.classifier import Classifier
from raytune_reg.training.ranks import Ranks


def synchronize(model: Classifier, ranks: Ranks) -> None:
    """On several GPUs, make BatchNorm normalise over the whole batch. SyncBatchNorm does not run on CPUs."""
    if ranks.size > 1 and ranks.device.type == "cuda":
        model.net = convert_sync_batchnorm(model.net)


class BatchNorms:
    """A model's BatchNorm layers, divided into frozen ones and those that each worker tracks by itself."""

    def __init__(self, model: Classifier, ranks: Ranks, batch_size: int, freeze: bool) -> None:
        self.ranks = ranks
        self.frozen: list[_BatchNorm] = []
        self.unsynchronized: list[_BatchNorm] = []
        for layer in (layer for layer in model.modules() if isinstance(layer, _BatchNorm)):
            synchronized = isinstance(layer, nn.SyncBatchNorm)
            images = batch_size if synchronized else batch_size // ranks.size
            # Batch statistics need at least two images.
            if freeze or images < 2 or (layer.affine and not layer.weight.requires_grad):
                self.frozen.append(layer)
            elif not synchronized:
                self.unsynchronized.append(layer)

    def start_epoch(self) -> None:
        for layer in self.frozen:
            layer.eval()

    def pool_statistics(self) -> None:
        """Average the running statistics across CPU workers, each of which normalises only its own rows."""
        tracked = [statistic for layer in self.unsynchronized for statistic in (layer.running_mean, layer.running_var)]
        self.ranks.average_([statistic for statistic in tracked if statistic is not None])
