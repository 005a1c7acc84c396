"""RegSL's layer-wise constraint: each layer stays within a radius of its pretrained weights.

Formula: after each step, W ← W0 + (W − W0) / max(1, ‖W − W0‖ / D_k), for each weight tensor with two or
    more dimensions in stage k. The radii are D, Dγ, Dγ², Dγ³, and the new head has its own, around zero.
    The norm is Frobenius, or MARS (Gouk et al., 2021), which treats each output row by its own L1 norm.
Paper: Li and Zhang, "Improved Regularization and Robustness for Fine-tuning in Neural Networks", 2021.
Ranges: D from 0.05 to 10 on a log scale, γ from 1 to 5, the head's radius from 4 to 24.
Departures: the authors' code uses D, D, Dγ, Dγ² (give `radius` as a list for that) and leaves the stem
    free. Here the stem joins the first stage, so that the paper's bound covers every layer. With
    `clip_batch_norm`, as in their code, each channel's scale / sqrt(variance) also stays within D_k of its start.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from raytune_reg.methods.base import RADII, Method, Setup
from raytune_reg.models.stages import HEAD, STAGES, anchored_weights, stage_of_parameters
from raytune_reg.settings import Positive

_VARIANCE_FLOOR = 1e-6


class BallSettings(Method.Settings):
    head_radius: Positive | None = 10.0
    norm: Literal["frobenius", "mars"] = "frobenius"
    clip_batch_norm: bool = True


class Constraint(Method):
    class Settings(BallSettings):
        radius: Positive | Annotated[list[Positive], Field(min_length=STAGES, max_length=STAGES)] = 1.0
        growth: Positive = 1.0

    settings: Settings
    decides = (RADII,)

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        net, stage_of = setup.model.net, stage_of_parameters(setup.model)
        radius = settings.radius
        radii = radius if isinstance(radius, list) else [radius * settings.growth**k for k in range(STAGES)]
        self.stage_radii = dict(enumerate([*radii, settings.head_radius] if settings.head_radius else radii))

        # Plain lists: the weights belong to the model, and the starting point needs no checkpoint.
        bound = [anchored for anchored in anchored_weights(setup.model) if anchored[2] in self.stage_radii]
        self.weights, self.centres, self.stages = map(list, zip(*bound, strict=True))
        self.radii = self.weights[0].new_tensor([self.stage_radii[stage] for stage in self.stages])
        self.batch_norms = [
            (layer, layer.weight.detach() / _deviation(layer), radii[stage_of[f"{name}.weight"]])
            for name, layer in net.named_modules()
            if settings.clip_batch_norm and isinstance(layer, _BatchNorm) and layer.affine
        ]

    def project(self) -> None:
        distances = self._distances()
        if self.settings.norm == "frobenius":
            pulls = list(_pull(torch.stack(distances), self.radii))
        else:
            pulls = [_pull(rows, radius) for rows, radius in zip(distances, self.radii, strict=True)]
        # A pull of zero changes no bit, so trials whose radii do not bind stay identical.
        torch._foreach_lerp_(self.weights, self.centres, pulls)
        for layer, centre, radius in self.batch_norms:
            deviation = _deviation(layer)
            layer.weight.clamp_((centre - radius) * deviation, (centre + radius) * deviation)

    def metrics(self) -> dict[str, Tensor]:
        farthest: dict[int, Tensor] = {}
        for stage, distance in zip(self.stages, self._distances(), strict=True):
            farthest[stage] = torch.maximum(distance.max(), farthest.get(stage, distance.max()))
        metrics: dict[str, Tensor] = {}
        for stage, distance in farthest.items():
            name = "head" if stage == HEAD else f"stage{stage + 1}"
            metrics |= {f"{name}_distance": distance, f"{name}_radius": torch.tensor(self.stage_radii[stage])}
        return metrics

    def _distances(self) -> list[Tensor]:
        moves = torch._foreach_sub(self.weights, self.centres)
        if self.settings.norm == "frobenius":
            return list(torch._foreach_norm(moves))
        return [move.abs_().sum(tuple(range(1, move.ndim)), keepdim=True) for move in moves]


def _pull(distance: Tensor, radius: Tensor) -> Tensor:
    """The share of the way back to the centre that ends on the ball's surface."""
    return 1 - radius / torch.maximum(distance, radius)


def _deviation(layer: _BatchNorm) -> Tensor:
    assert layer.running_var is not None
    return (layer.running_var + _VARIANCE_FLOOR).sqrt()


METHOD = Constraint
