"""Projected gradient with one radius for every layer: the constraint that RegSL makes layer-wise.

Formula: that of `constraint`, with γ = 1.
Paper: Gouk, Hospedales and Pontil, "Distance-Based Regularisation of Deep Networks for Fine-Tuning", 2021.
Ranges: `radius` 0.05 to 10. MARS distances are a few times larger than Frobenius ones.
Departures: those of `constraint`.
"""

from raytune_reg.methods.constraint import Constraint
from raytune_reg.methods.settings import PgmSettings


class Pgm(Constraint):
    Settings = PgmSettings


METHOD = Pgm
