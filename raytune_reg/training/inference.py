"""Outputs for decoded images. Validation, testing and prediction all come through here."""

import torch
from torch import Tensor

from raytune_reg.data.decoding import Pixels
from raytune_reg.models.classifier import Classifier, Outputs

_PIXELS_PER_BATCH = {"cpu": 64 * 64**2, "cuda": 64 * 224**2, "mps": 32 * 224**2}


@torch.no_grad()
def compute_outputs(model: Classifier, pixels: Pixels) -> Outputs:
    """Never in bf16, so that a score is the one that the exported model gets from plain timm."""
    model.eval()
    device, dtype = model.mean.device, model.mean.dtype
    batch_size = max(8, _PIXELS_PER_BATCH[device.type] // model.image_size**2)
    logits, features = (model.mean.new_empty(len(pixels), width) for width in (len(model.classes), model.feature_width))
    for start in range(0, len(pixels), batch_size):
        rows = slice(start, start + batch_size)
        logits[rows], features[rows] = model(torch.tensor(pixels[rows], device=device).permute(0, 3, 1, 2).to(dtype))
    return Outputs(logits, features)


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return (logits.argmax(1).cpu() == labels).sum().item() / len(labels)
