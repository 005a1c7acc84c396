"""Symmetric cross-entropy: cross-entropy plus its reverse, which is bounded and so resists wrong labels.

Formula: a·CE + b·RCE, with RCE = −A (1 − p_y). A is `log_zero`, the value that stands in for log 0.
Paper: Wang et al., "Symmetric Cross Entropy for Robust Learning with Noisy Labels", 2019.
Ranges: a = `forward_weight` 0.01 to 1, b = `reverse_weight` 1, `log_zero` −8 to −2.
Departures: none.
"""

from pydantic import Field
from torch import Tensor

from raytune_reg.methods.base import Method, cross_entropy
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.settings import NonNegative


class Sce(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        forward_weight: NonNegative = 0.1
        reverse_weight: NonNegative = 1.0
        log_zero: float = Field(default=-4.0, lt=0)

    settings: Settings

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        settings = self.settings
        reverse = reverse_cross_entropy(logits, targets, settings.log_zero)
        return settings.forward_weight * cross_entropy(logits, targets) + settings.reverse_weight * reverse


def reverse_cross_entropy(logits: Tensor, targets: Tensor, log_zero: float) -> Tensor:
    """Return each image's cross-entropy with target and prediction swapped, taking log 0 as `log_zero`."""
    return -log_zero * (1 - (logits.softmax(1) * targets).sum(1))


METHOD = Sce
