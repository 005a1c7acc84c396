"""Logits for decoded images. Validation, testing and prediction all come through here."""

import torch
from torch import Tensor

from raytune_reg.data.decoding import Pixels
from raytune_reg.models.classifier import Classifier

_PIXELS_PER_BATCH = {"cpu": 64 * 64**2, "cuda": 64 * 224**2, "mps": 32 * 224**2}


@torch.no_grad()
def compute_logits(model: Classifier, pixels: Pixels) -> Tensor:
    """Never in bf16, so that a score is the one that the exported model gets from plain timm."""
    model.eval()
    device = model.mean.device
    batch_size = max(8, _PIXELS_PER_BATCH[device.type] // model.image_size**2)
    logits = model.mean.new_empty(len(pixels), len(model.classes))
    for start in range(0, len(pixels), batch_size):
        images = torch.tensor(pixels[start : start + batch_size], device=device).permute(0, 3, 1, 2)
        logits[start : start + batch_size] = model(images.to(logits.dtype)).logits
    return logits


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return (logits.argmax(1).cpu() == labels).sum().item() / len(labels)
