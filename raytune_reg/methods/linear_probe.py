"""Linear probing: train the new head alone.

Formula: every other parameter is frozen, and BatchNorm keeps its pretrained statistics.
Paper: none. It is a baseline in the SEFAR paper.
Ranges: none of its own. It needs a `train.lr` of 1e-4 to 1e-2.
Departures: the backbone runs once, so the head sees a few fixed augmented views of each image and no dropout.
"""

from raytune_reg.methods.base import Method, Setup
from raytune_reg.methods.settings import TRAINED_LAYERS, MethodSettings
from raytune_reg.models.stages import HEAD, train_only


class LinearProbe(Method):
    class Settings(MethodSettings):
        decides = (TRAINED_LAYERS,)
        freezes_backbone = True
        needs_backbone = False
        needs_one_class = False

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        train_only(setup.model, {HEAD})


METHOD = LinearProbe
