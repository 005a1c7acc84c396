"""Runs a model on decoded images, for validation, testing and prediction alike."""

from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from raytune_reg.models.classifier import Classifier, Outputs

_VALUES_PER_BATCH = {"cpu": 64 * 3 * 64**2, "cuda": 64 * 3 * 224**2, "mps": 32 * 3 * 224**2}


def batch_size(device: torch.device, values_per_image: int) -> int:
    return max(8, _VALUES_PER_BATCH[device.type] // max(1, values_per_image))


def batches_of(inputs: NDArray[Any], model: Classifier) -> Iterator[Tensor]:
    """Yield the inputs in batches on the model's device. They are pixels, or features if the model is only a head."""
    device, dtype = model.mean.device, model.mean.dtype
    size = batch_size(device, inputs[:1].size)
    for start in range(0, len(inputs), size):
        yield torch.tensor(inputs[start : start + size], device=device).movedim(-1, 1).to(dtype)


@torch.no_grad()
def compute_outputs(model: Classifier, inputs: NDArray[Any]) -> Outputs:
    """Return the logits and features. This never uses bf16, so scores match the exported model's in plain timm."""
    empty = Outputs(*(model.mean.new_empty(0, width) for width in (len(model.classes), model.feature_width)))
    return Outputs(*map(torch.cat, zip(empty, *map(model.eval(), batches_of(inputs, model)), strict=True)))
