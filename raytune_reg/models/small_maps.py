"""Faster convolutions on a CPU for the last layers of a network that is fed small images."""

import torch.nn.functional as F
from torch import Tensor, nn

_MOST_POSITIONS = 4


class _SmallMapConv2d(nn.Conv2d):
    """On a map of a few pixels, oneDNN spends most of its time reordering weights. A matrix product does not."""

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        if height * width > _MOST_POSITIONS or not self.training:
            return super().forward(maps)
        patches = F.unfold(maps, 3, padding=1).transpose(1, 2)
        outputs = F.linear(patches.reshape(count * height * width, -1), self.weight.flatten(1), self.bias)
        return outputs.view(count, height, width, -1).permute(0, 3, 1, 2).contiguous()


def speed_up_small_maps(model: nn.Module) -> None:
    """Applies to the usual 3×3 convolution. Parameters and their names stay as they are."""
    usual = (3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"
    for conv in model.modules():
        if type(conv) is not nn.Conv2d:
            continue
        if (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode) == usual:
            conv.__class__ = _SmallMapConv2d
