"""RegSL's layer-wise constraint: each layer stays within a radius of its pretrained weights.

Formula: after each step, W ← W0 + (W − W0) / max(1, ‖W − W0‖ / D_k), for each weight tensor with two or
    more dimensions in stage k. The radii are D, Dγ, Dγ², Dγ³, and the new head has its own, around zero.
    The norm is Frobenius, or MARS (Gouk et al., 2021), which treats each output row by its own L1 norm.
Paper: Li and Zhang, "Improved Regularization and Robustness for Fine-tuning in Neural Networks", 2021.
Ranges: D from 0.05 to 10 on a log scale, γ from 1 to 5, the head's radius from 4 to 24.
Departures: the authors' code uses D, D, Dγ, Dγ² (give `radius` as a list for that) and leaves the stem
    free. Here the stem joins the first stage, so that the paper's bound covers every layer. With
    `clip_batch_norm`, as in their code, each channel's scale / sqrt(variance) also stays within D_k of its start.
    With `relative`, a backbone's radii are fractions of each tensor's own norm, so that they suit any weights.
"""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from raytune_reg.methods.base import Method, Setup
from raytune_reg.methods.settings import RADII, MethodSettings, Scalars
from raytune_reg.models.stages import STAGE_NAMES, anchored_weights, stage_of_parameters
from raytune_reg.settings import STAGES, Positive

_VARIANCE_FLOOR = 1e-6


class RadiusSettings(MethodSettings):
    """The settings that `constraint` and `pgm` share. The two differ only in the backbone's radii."""

    decides = (RADII,)
    needs_one_class = False
    head_radius: Positive | None = 10.0
    norm: Literal["frobenius", "mars"] = "frobenius"
    clip_batch_norm: bool = True
    relative: bool = False

    def backbone_radii(self) -> list[float]:
        """Return the radius of each of the backbone's stages."""
        raise NotImplementedError

    def radii(self) -> dict[str, float]:
        """Return the radii by stage name. An unconstrained head has no entry."""
        head = [self.head_radius] if self.head_radius else []
        return dict(zip(STAGE_NAMES, self.backbone_radii() + head, strict=False))

    def in_effect(self, epoch: int, metrics: Scalars) -> object:
        # A radius that the weights never reached had no effect, so any two such radii count as equal.
        reach = {name: min(radius, metrics.get(f"{name}_peak", math.inf)) for name, radius in self.radii().items()}
        return self.norm, self.clip_batch_norm, self.relative, reach

    def scalars(self) -> Scalars:
        return {f"{name}_radius": radius for name, radius in self.radii().items()}


class Constraint(Method):
    class Settings(RadiusSettings):
        radius: Positive | Annotated[list[Positive], Field(min_length=STAGES, max_length=STAGES)] = 1.0
        growth: Positive = 1.0

        def backbone_radii(self) -> list[float]:
            if isinstance(self.radius, list):
                return self.radius
            return [self.radius * self.growth**stage for stage in range(STAGES)]

    settings: RadiusSettings

    def __init__(self, settings: RadiusSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        radii, stage_of = setup.model.mean.new_tensor(list(settings.radii().values())), stage_of_parameters(setup.model)
        self.peaks = torch.zeros_like(radii)
        """For each stage, the largest distance in this epoch, measured before projection."""

        # These are plain lists, which keeps them out of the method's checkpoint.
        constrained = [(w, centre, stage) for w, centre, stage in anchored_weights(setup.model) if stage < len(radii)]
        self.weights, self.centres, stages = map(list, zip(*constrained, strict=True))
        self.stages = torch.tensor(stages, device=radii.device)
        self.radii = radii[self.stages]
        self.scratch = radii.new_empty(max(weight.numel() for weight in self.weights) if radii.is_cpu else 0)
        # With `relative`, each distance is divided by the norm of the starting weights.
        sizes = self._largest(self._norms([centre.clone() for centre in self.centres]))
        self.units = torch.where((sizes > 0) & settings.relative, sizes, 1)
        clipped = {
            layer: stage_of[f"{name}.weight"]
            for name, layer in setup.model.net.named_modules()
            if settings.clip_batch_norm and isinstance(layer, _BatchNorm) and layer.affine
        }
        self.batch_norms = list(clipped)
        if clipped:
            by_channel = [stage for layer, stage in clipped.items() for _ in range(layer.num_features)]
            self.channel_stages = torch.tensor(by_channel, device=radii.device)
            self.channel_radii = radii[self.channel_stages]
            self.channel_centres = torch.div(*self._scales_and_deviations())

    def start_epoch(self, epoch: int) -> None:
        self.peaks.zero_()

    def project(self) -> None:
        distances = self._distances()
        largest = self._largest(distances) / self.units
        self.peaks.scatter_reduce_(0, self.stages, largest, "amax")
        if self.settings.norm == "frobenius":
            pulls = list(_pull(largest, self.radii))
        else:
            pulls = [
                _pull(rows / unit, radius) for rows, unit, radius in zip(distances, self.units, self.radii, strict=True)
            ]
        # A pull of zero leaves a weight exactly as it is, so trials that never reach their radii stay identical.
        if self.radii.is_cpu:  # Checking a value would stall a GPU, but on a CPU it saves rewriting the weights.
            for weight, centre, pull in zip(self.weights, self.centres, pulls, strict=True):
                if pull.any():
                    weight.lerp_(centre, pull)
        else:
            torch._foreach_lerp_(self.weights, self.centres, pulls)
        if self.batch_norms:
            self._clip_batch_norms()

    def metrics(self) -> dict[str, Tensor]:
        now = torch.zeros_like(self.peaks).scatter_reduce_(
            0, self.stages, self._largest(self._distances()) / self.units, "amax"
        )
        metrics: dict[str, Tensor] = {}
        for name, distance, peak in zip(STAGE_NAMES, now, self.peaks, strict=False):
            metrics |= {f"{name}_distance": distance, f"{name}_peak": peak}
        return metrics

    def _distances(self) -> list[Tensor]:
        if self.settings.norm == "frobenius" and self.radii.is_cpu:
            return list(map(self._distance_on_cpu, self.weights, self.centres))
        return self._norms(list(torch._foreach_sub(self.weights, self.centres)))

    def _distance_on_cpu(self, weight: Tensor, centre: Tensor) -> Tensor:
        # One reused buffer stays in the cache, and spares an allocation for each tensor at each step.
        move = torch.sub(weight.detach(), centre, out=self.scratch.as_strided(weight.shape, weight.stride()))
        return torch.norm(move)

    def _norms(self, moves: list[Tensor]) -> list[Tensor]:
        """Return the Frobenius norm of each tensor or, for MARS, the L1 norm of each of its rows."""
        if self.settings.norm == "frobenius":
            return list(torch._foreach_norm(moves))
        return [move.abs_().sum(tuple(range(1, move.ndim)), keepdim=True) for move in moves]

    def _largest(self, distances: list[Tensor]) -> Tensor:
        return torch.stack([distance.max() if distance.ndim else distance for distance in distances])

    def _clip_batch_norms(self) -> None:
        """Keep each channel's scale / standard deviation within its stage's radius of the starting value."""
        scales, deviations = self._scales_and_deviations()
        moves = scales / deviations - self.channel_centres
        self.peaks.scatter_reduce_(0, self.channel_stages, moves.abs(), "amax")
        at_edge = (self.channel_centres + self.channel_radii.copysign(moves)) * deviations
        clipped = torch.where(moves.abs() > self.channel_radii, at_edge, scales)
        widths = [layer.num_features for layer in self.batch_norms]
        torch._foreach_copy_([layer.weight for layer in self.batch_norms], clipped.split(widths))

    def _scales_and_deviations(self) -> tuple[Tensor, Tensor]:
        variances = torch.cat([layer.get_buffer("running_var") for layer in self.batch_norms])
        return torch.cat([layer.weight.detach() for layer in self.batch_norms]), (variances + _VARIANCE_FLOOR).sqrt()


def _pull(distance: Tensor, radius: Tensor) -> Tensor:
    """Return the fraction of the way to the centre that brings a weight within the radius: 0 if it is inside."""
    return 1 - radius / torch.maximum(distance, radius)


METHOD = Constraint
