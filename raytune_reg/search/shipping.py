"""Sends Ray's workers what they need: large inputs once, and the user's own code with them."""

import sys
from typing import Any
from weakref import WeakKeyDictionary

import ray

from raytune_reg import methods
from raytune_reg.config.schema import Config
from raytune_reg.methods.base import Method
from raytune_reg.models.classifier import Classifier
from raytune_reg.training.trainer import TrialData

_INSTALLED_EVERYWHERE = ("timm", "torch", "torchvision", "raytune_reg")


class Shipper:
    def __init__(self, same_machine: bool) -> None:
        self.same_machine = same_machine
        self._shared: WeakKeyDictionary[Any, ray.ObjectRef[Any]] = WeakKeyDictionary()

    def share(self, model: Classifier, data: TrialData) -> "list[ray.ObjectRef[Any]]":
        if model not in self._shared:
            _send_code_of([type(layer) for layer in model.modules()])
            self._shared[model] = ray.put(model)
        if data not in self._shared:
            self._shared[data] = ray.put(data.by_file_name() if self.same_machine else data)
        return [self._shared[model], self._shared[data]]


def user_methods(config: Config) -> dict[str, type[Method]]:
    found = {name: methods.registered[name] for name in config.methods if name in methods.registered}
    _send_code_of(list(found.values()))
    return found


def _send_code_of(classes: list[type]) -> None:
    """Workers may not have the user's file."""
    for module in {each.__module__ for each in classes}:
        if module.partition(".")[0] not in _INSTALLED_EVERYWHERE:
            ray.cloudpickle.register_pickle_by_value(sys.modules[module])
