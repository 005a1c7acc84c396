"""Projected gradient with one radius for every layer: the constraint that RegSL makes layer-wise.

Formula: that of `constraint`, with γ = 1.
Paper: Gouk, Hospedales and Pontil, "Distance-Based Regularisation of Deep Networks for Fine-Tuning", 2021.
Ranges: `radius` 0.05 to 10. MARS distances are a few times larger than Frobenius ones.
Departures: those of `constraint`.
"""

from raytune_reg.methods.constraint import Constraint, RadiusSettings
from raytune_reg.settings import STAGES, Positive


class Pgm(Constraint):
    class Settings(RadiusSettings):
        radius: Positive = 1.0

        def backbone_radii(self) -> list[float]:
            return [self.radius] * STAGES


METHOD = Pgm
