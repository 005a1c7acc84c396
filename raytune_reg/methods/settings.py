"""The shipped methods' settings, and from when each matters.

They stand apart from the methods because they import no torch: a mistake in them is reported at once.
"""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from raytune_reg.settings import STAGES, Count, NonNegative, Portion, Positive, Settings, Share

# What only one method of a config can decide. The words end an error message.
LOSS = "the loss"
LABELS = "which labels to trust"
RADII = "how far the weights may move"
TRAINED_LAYERS = "which layers train"

STAGE_NAMES = (*(f"stage{stage + 1}" for stage in range(STAGES)), "head")

Scalars = Mapping[str, float]


class MethodSettings(Settings):
    decides: ClassVar[tuple[str, ...]] = ()
    """Two methods that decide the same thing cannot be combined."""
    freezes_backbone: ClassVar[bool] = False
    needs_backbone: ClassVar[bool] = True
    """If one method freezes the backbone and none needs it, the head trains alone on cached features."""
    needs_probe: ClassVar[bool] = False
    """The trial then starts from the probe's head, and `Setup.probe` holds its findings."""
    needs_one_class: ClassVar[bool] = True
    """Multi-label data is then refused. Otherwise `criterion` gets a choice between no and yes for each label."""

    def in_effect(self, epoch: int, metrics: Scalars) -> object:
        """What of these settings acts on that epoch. Trials for which this is equal so far share their epochs.

        `metrics` are the method's own, from a trial that has run the epoch. They are empty if none has.
        """
        return self

    def scalars(self) -> Scalars:
        """To log beside the method's metrics. Unlike those, they may differ between trials that share an epoch."""
        return {}


class _OnOutputs(MethodSettings):
    needs_backbone = False


class AplSettings(_OnOutputs):
    decides = (LOSS,)
    active_weight: NonNegative = 1.0
    passive_weight: NonNegative = 1.0


class BallSettings(MethodSettings):
    decides = (RADII,)
    needs_one_class = False
    head_radius: Positive | None = 10.0
    norm: Literal["frobenius", "mars"] = "frobenius"
    clip_batch_norm: bool = True
    relative: bool = False

    def backbone_radii(self) -> list[float]:
        raise NotImplementedError

    def radii(self) -> dict[str, float]:
        return dict(zip(STAGE_NAMES, self.backbone_radii() + [r for r in [self.head_radius] if r], strict=False))

    def in_effect(self, epoch: int, metrics: Scalars) -> object:
        # All radii that the weights did not reach are alike.
        reach = {name: min(radius, metrics.get(f"{name}_peak", math.inf)) for name, radius in self.radii().items()}
        return self.norm, self.clip_batch_norm, self.relative, reach

    def scalars(self) -> Scalars:
        return {f"{name}_radius": radius for name, radius in self.radii().items()}


class ConstraintSettings(BallSettings):
    radius: Positive | Annotated[list[Positive], Field(min_length=STAGES, max_length=STAGES)] = 1.0
    growth: Positive = 1.0

    def backbone_radii(self) -> list[float]:
        return self.radius if isinstance(self.radius, list) else [self.radius * self.growth**k for k in range(STAGES)]


class DacSettings(_OnOutputs):
    decides = (LOSS,)
    warmup_epochs: Count = 5

    def in_effect(self, epoch: int, metrics: Scalars) -> object:
        return min(epoch, self.warmup_epochs)


class DeltaSettings(MethodSettings):
    weight: NonNegative = 0.01
    attention: bool = True


class ElrSettings(_OnOutputs):
    momentum: Share = 0.7
    weight: NonNegative = 3.0


class GceSettings(_OnOutputs):
    decides = (LOSS,)
    q: Portion = 0.7
    truncate_epoch: Count | None = None
    threshold: Share = 0.5
    refresh_every: Count = 10

    def truncates(self, epoch: int) -> bool:
        first = self.truncate_epoch
        return bool(first and epoch >= first and (epoch - first) % self.refresh_every == 0)

    def in_effect(self, epoch: int, metrics: Scalars) -> object:
        return self.q, self.threshold if self.truncates(epoch) else None


class L2SpSettings(MethodSettings):
    needs_one_class = False
    weight: NonNegative = 0.1
    head_weight: NonNegative = 0.01


class LabelSmoothingSettings(_OnOutputs):
    decides = (LOSS,)
    needs_one_class = False
    amount: Share = 0.1


class LinearProbeSettings(_OnOutputs):
    decides = (TRAINED_LAYERS,)
    freezes_backbone = True
    needs_one_class = False


class PgmSettings(BallSettings):
    radius: Positive = 1.0

    def backbone_radii(self) -> list[float]:
        return [self.radius] * STAGES


class ProbeStartSettings(_OnOutputs):
    needs_probe = True
    needs_one_class = False
    sharpness: Positive = 2.0
    power: NonNegative = 1.5
    scale_lr: bool = True


class SatSettings(_OnOutputs):
    decides = (LABELS,)
    start_epoch: Count = 3
    momentum: Share = 0.8

    def drift(self, epoch: int) -> float:
        return 1 - self.momentum if epoch >= self.start_epoch else 0.0

    def in_effect(self, epoch: int, metrics: Scalars) -> object:
        return self.drift(epoch)


class SceSettings(_OnOutputs):
    decides = (LOSS,)
    forward_weight: NonNegative = 0.1
    reverse_weight: NonNegative = 1.0
    log_zero: float = Field(default=-4.0, lt=0)


class SefarSettings(_OnOutputs):
    needs_one_class = False
    sparsity: Share = 0.3
    temperature: Positive = 1.0
    weight: NonNegative = 1.0
    divergence: Literal["kl", "mse"] = "kl"
    predict_with: Literal["first", "second", "masked_second"] = "first"
    log_bounds: bool = False


class SelfLabelingSettings(_OnOutputs):
    decides = (LABELS,)
    correct_epoch: Count | None = 10
    threshold: Share = 0.9
    reweight_epoch: Count | None = 5
    temperature: Positive = 2.0

    def in_effect(self, epoch: int, metrics: Scalars) -> tuple[float, float]:
        """The threshold and 1 / T. Before its step starts each is neutral: no confidence exceeds 1; equal weights."""
        threshold = self.threshold if self.correct_epoch and epoch >= self.correct_epoch else 1.0
        if not self.reweight_epoch or epoch < self.reweight_epoch:
            return threshold, 0.0
        cooling = max(0.5, math.exp(-0.1 * max(0, epoch - 1 - self.reweight_epoch)))
        return threshold, 1 / (self.temperature * cooling)


class SurgicalSettings(MethodSettings):
    decides = (TRAINED_LAYERS,)
    needs_one_class = False
    block: Literal[1, 2, 3, 4, "auto"] = "auto"


SHIPPED: dict[str, type[MethodSettings]] = {
    "apl": AplSettings,
    "constraint": ConstraintSettings,
    "dac": DacSettings,
    "delta": DeltaSettings,
    "elr": ElrSettings,
    "gce": GceSettings,
    "l2sp": L2SpSettings,
    "label_smoothing": LabelSmoothingSettings,
    "linear_probe": LinearProbeSettings,
    "pgm": PgmSettings,
    "probe_start": ProbeStartSettings,
    "sat": SatSettings,
    "sce": SceSettings,
    "sefar": SefarSettings,
    "self_labeling": SelfLabelingSettings,
    "surgical": SurgicalSettings,
}
"""Each is the method in the module of that name."""
