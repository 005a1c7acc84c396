"""Faster 3×3 convolutions on a CPU for the last layers of a network that is fed small images."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MOST_POSITIONS = 4


class _UnfoldedConv2d(nn.Conv2d):
    """On a map of a few pixels, oneDNN spends most of its time reordering weights. A matrix product does not."""

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        if height * width > _MOST_POSITIONS or not self.training:
            return super().forward(maps)
        patches = F.unfold(maps, 3, padding=1).transpose(1, 2)
        outputs = F.linear(patches.reshape(count * height * width, -1), self.weight.flatten(1), self.bias)
        return outputs.view(count, height, width, -1).permute(0, 3, 1, 2).contiguous()


class _ChannelsLastUnfoldedConv2d(nn.Conv2d):
    """The same for channels-last weights and maps, which it multiplies in the order that they have in memory."""

    def forward(self, maps: Tensor) -> Tensor:
        rows, columns = (range(0, side, step) for side, step in zip(maps.shape[2:], self.stride, strict=True))
        if len(rows) * len(columns) > _MOST_POSITIONS or not self.training:
            return super().forward(maps)
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = torch.stack([padded[:, y : y + 3, x : x + 3] for y in rows for x in columns], 1)
        outputs = F.linear(patches.flatten(2), self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)
        return outputs.view(len(maps), len(rows), len(columns), -1).permute(0, 3, 1, 2)


class _DenseConv2d(nn.Conv2d):
    """On a map of 2×2, five of the nine taps fall on padding. A matrix from map to map skips them."""

    matrix: Tensor | None = None

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        if max(height, width) > 2:
            return super().forward(maps)
        if self.matrix is None:
            taps, places = self.weight.permute(0, 2, 3, 1), itertools.product(range(height), range(width))
            self.matrix = torch.cat([taps[:, 1 - y :, 1 - x :][:, :height, :width].flatten(1) for y, x in places])
        outputs = F.linear(maps.permute(0, 2, 3, 1).flatten(1), self.matrix).view(count, height, width, -1)
        return (outputs if self.bias is None else outputs + self.bias).permute(0, 3, 1, 2)


def speed_up_small_maps(model: nn.Module, layout: torch.memory_format = torch.contiguous_format) -> None:
    """For training. Parameters and their names stay as they are."""
    if layout == torch.channels_last:
        _replace_usual_convolutions(model, _ChannelsLastUnfoldedConv2d, strides=(1, 2))
    else:
        _replace_usual_convolutions(model, _UnfoldedConv2d)


def densify_small_maps(model: nn.Module) -> None:
    """For a model whose weights, device and input size will not change."""
    _replace_usual_convolutions(model, _DenseConv2d)


def _replace_usual_convolutions(
    model: nn.Module, replacement: type[nn.Conv2d], strides: tuple[int, ...] = (1,)
) -> None:
    usual = [((3, 3), (stride, stride), (1, 1), (1, 1), 1, "zeros") for stride in strides]
    for conv in model.modules():
        if type(conv) is not nn.Conv2d:
            continue
        if (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode) in usual:
            conv.__class__ = replacement
