"""Records a model's feature maps at the end of each stage, with forward hooks."""

import torch
from torch import Tensor

from raytune_reg.models.classifier import Classifier
from raytune_reg.settings import STAGES


class FeatureMaps:
    def __init__(self, model: Classifier) -> None:
        self.model = model
        points = list(model.net.feature_info)
        if len({point["reduction"] for point in points}) > 1:
            points = points[-STAGES:]
        else:  # a transformer of one resolution lists every block
            points = [points[i] for i in sorted({(len(points) * k - 1) // STAGES for k in range(1, STAGES + 1)})]
        self.channels: list[int] = [point["num_chs"] for point in points]
        self._channels_last = getattr(model.net, "output_fmt", "NCHW") == "NHWC"
        # The hooks refer only to this dict. Referring to `self` would make a cycle that keeps the model alive.
        self._seen: dict[int | str, Tensor] = {}
        seen = self._seen
        model.register_forward_pre_hook(lambda _, inputs: seen.update(images=inputs[0]))
        for index, point in enumerate(points):
            layer = model.net.get_submodule(point["module"])
            layer.register_forward_hook(lambda _, __, output, index=index: seen.update({index: output}))

    @property
    def images(self) -> Tensor:
        """The input of the latest forward pass."""
        return self._seen["images"]

    def maps(self) -> list[Tensor]:
        """Return the feature maps of the latest forward pass, each as [images, channels, positions]."""
        return [self._by_channel(self._seen[stage]) for stage in range(len(self.channels))]

    def effects_of_zeroing(self, total: Tensor) -> list[Tensor]:
        """Return the first-order change in `total` from zeroing a channel, as [images, channels] for each stage."""
        outputs = [self._seen[stage] for stage in range(len(self.channels))]
        gradients = torch.autograd.grad(total, outputs, retain_graph=True)
        return [-self._by_channel(g * output.detach()).sum(2) for g, output in zip(gradients, outputs, strict=True)]

    def _by_channel(self, output: Tensor) -> Tensor:
        output = output.movedim(-1, 1) if output.ndim == 3 or self._channels_last else output
        return output.reshape(*output.shape[:2], -1).to(self.model.mean.dtype)
