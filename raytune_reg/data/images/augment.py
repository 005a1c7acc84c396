"""Random crops, flips and quarter turns, applied to a whole batch on the device in one resampling."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg import randomness
from raytune_reg.settings import AugmentSettings

_MAX_LOG_RATIO = math.log(4 / 3)


def draw_crops(settings: AugmentSettings, aspects: Tensor, key: int) -> Tensor:
    """Return a random affine map for each image, from the model's input to the region of the image that fills it."""
    area, ratio, x, y, flip, vertical_flip, turn = randomness.uniform(key, torch.arange(len(aspects)), 7).T
    # Width and height are fractions of the whole image. Without cropping, they give the centre square.
    width, height = (1 / aspects).clamp(max=1), aspects.clamp(max=1)
    crops = torch.zeros(len(aspects), 2, 3)
    if settings.crop:
        area = settings.crop_scale + (1 - settings.crop_scale) * area
        stretch = ((2 * ratio - 1) * _MAX_LOG_RATIO).exp() / aspects
        width, height = (area * stretch).sqrt(), (area / stretch).sqrt()
        overflow = torch.maximum(width, height).clamp(min=1)
        width, height = width / overflow, height / overflow
        crops[:, 0, 2] = (2 * x - 1) * (1 - width)
        crops[:, 1, 2] = (2 * y - 1) * (1 - height)
    crops[:, 0, 0] = torch.where((flip < 0.5) & settings.flip, -width, width)
    crops[:, 1, 1] = torch.where((vertical_flip < 0.5) & settings.vertical_flip, -height, height)
    if settings.rotate:
        angle = (4 * turn).floor() * math.pi / 2
        cos, sin = angle.cos().round(), angle.sin().round()
        crops[:, :, :2] = crops[:, :, :2] @ torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    return crops


def apply_crops(pixels: Tensor, crops: Tensor, size: int) -> Tensor:
    """Resample uint8 [count, side, side, 3] to [count, 3, size, size] in the crops' dtype, still from 0 to 255."""
    grid = F.affine_grid(crops, [len(crops), 3, size, size], align_corners=False)
    # Clamping equals padding_mode="border", which Apple's MPS lacks.
    edge = 1 - 1 / pixels.shape[1]
    return F.grid_sample(pixels.permute(0, 3, 1, 2).to(crops.dtype), grid.clamp(-edge, edge), align_corners=False)
