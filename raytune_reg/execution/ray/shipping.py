"""Sends large inputs to Ray's workers once, together with the user's own code."""

import sys
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import ray

from raytune_reg import methods
from raytune_reg.config.schema import Config
from raytune_reg.methods.base import Method
from raytune_reg.models.classifier import Classifier
from raytune_reg.training.trainer import TrialData


class Shipper:
    def __init__(self, same_machine: bool) -> None:
        self.same_machine = same_machine
        self._shared: WeakKeyDictionary[Any, ray.ObjectRef[Any]] = WeakKeyDictionary()

    def share(self, model: Classifier, data: TrialData) -> "list[ray.ObjectRef[Any]]":
        """Return references to the model and the data, putting each in the object store on first use."""
        if model not in self._shared:
            _send_code_of(*dict.fromkeys(map(type, model.modules())))
            self._shared[model] = ray.put(model)
        if data not in self._shared:
            self._shared[data] = ray.put(data.by_file_name() if self.same_machine else data)
        return [self._shared[model], self._shared[data]]


def user_methods(config: Config) -> dict[str, type[Method]]:
    """Return the user's own methods among those of a config, for a worker to register."""
    found: dict[str, Any] = {name: methods.registered[name] for name in config.methods if name in methods.registered}
    _send_code_of(*found.values())
    return found


@lru_cache(maxsize=8)
def _send_code_of(*classes: type) -> None:
    """Pickle these classes' modules and their neighbours by value, because workers may not have the files."""
    own = {sys.modules[each.__module__] for each in classes if not _is_on_every_node(each.__module__)}
    folders = {file.parent for module in own if (file := _user_file(module))}
    for module in list(sys.modules.values()) if folders else []:
        file = _user_file(module)
        if file and not _is_on_every_node(module.__name__) and any(map(file.is_relative_to, folders)):
            own.add(module)
    for module in (module for module in own if module.__name__ in sys.modules):
        ray.cloudpickle.register_pickle_by_value(module)


def _is_on_every_node(module: str) -> bool:
    return module.partition(".")[0] in ("timm", "torch", "torchvision", "raytune_reg")


def _user_file(module: ModuleType) -> Path | None:
    """Return a module's source file, or None if it belongs to Python or to an installed package."""
    file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
    installed = "site-packages" in file.parts or any(map(file.is_relative_to, (sys.prefix, sys.base_prefix)))
    return file if file.suffix == ".py" and not installed else None
