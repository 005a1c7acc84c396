"""A classifier's last layer alone, which trains on cached features."""

import copy

import torch.nn.functional as F
from torch import Tensor, nn

from raytune_reg.models.classifier import Classifier, Outputs


class HeadOnly(Classifier):
    """A model's head. Its parameters keep their names, so its state loads into the whole model."""

    def __init__(self, model: Classifier) -> None:
        (layer,) = model.head
        self.head_name = next(name for name, module in model.net.named_modules() if module is layer)
        net = copy.deepcopy(layer)
        for name in reversed(self.head_name.split(".")):
            parent = nn.Module()
            parent.add_module(name, net)
            net = parent  # type: ignore[assignment]
        super().__init__(net, model.classes, model.image_size, model.task)

    @property
    def head(self) -> list[nn.Linear | nn.Conv2d]:
        return [self.net.get_submodule(self.head_name)]

    def forward(self, features: Tensor) -> Outputs:
        (layer,) = self.head
        return Outputs(F.linear(features, layer.weight.flatten(1), layer.bias).to(features.dtype), features)
