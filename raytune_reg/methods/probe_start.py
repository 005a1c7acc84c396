"""Starts from the probe: its head, its beliefs about the labels, and a learning rate that suits the backbone.

Formula: with the probe's posterior q over the true class, the target is q^`sharpness`, scaled to sum to 1, and
    the image's weight is (max q)^`power`. Other methods see argmax q as the label. With `scale_lr`, the
    backbone's rate is divided by how much more than ResNet-18's its features move in one step of Adam.
    Multi-label data keeps its given labels.
Paper: none. Starting from a fitted head follows Kumar et al., "Fine-Tuning can Distort Pretrained Features and
    Underperform Out-of-Distribution", 2022.
Ranges: `sharpness` 1 to 3, `power` 0 to 3.
Departures: none. `audit/labels.py` has the probe.
"""

from dataclasses import replace

from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.models.stages import HEAD, stage_of_parameters
from raytune_reg.settings import NonNegative, Positive


class ProbeStart(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        needs_probe = True
        needs_one_class = False
        sharpness: Positive = 2.0
        power: NonNegative = 1.5
        scale_lr: bool = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        assert setup.probe
        posterior = setup.model.mean.new_tensor(setup.probe.posterior)
        self.targets, self.trust = posterior, posterior.new_ones(len(posterior))
        if not setup.model.task.multi_label:
            self.targets = (settings.sharpness * posterior.log()).softmax(1)
            self.trust = posterior.amax(1) ** settings.power
        self.trust /= self.trust.mean()
        backbone = [name for name, stage in stage_of_parameters(setup.model).items() if stage != HEAD]
        self.factors = dict.fromkeys(backbone, setup.probe.lr_scale) if settings.scale_lr else {}

    def lr_factors(self) -> dict[str, float]:
        return self.factors

    def revise(self, batch: Batch) -> Batch:
        return replace(batch, targets=self.targets[batch.ids], weights=batch.weights * self.trust[batch.ids])


METHOD = ProbeStart
