"""Fine-tune timm models on few or mislabelled images, with regularizers searched by Ray Tune and Optuna."""

import importlib
from typing import TYPE_CHECKING, Any

from raytune_reg.errors import SearchFailed, UserError

if TYPE_CHECKING:
    from raytune_reg.api import (
        compare,
        diagnose,
        download,
        evaluate,
        export,
        fewshot,
        inspect,
        predict,
        register_method,
        spaces,
        train,
        tune,
    )

__all__ = [
    "SearchFailed",
    "UserError",
    "compare",
    "diagnose",
    "download",
    "evaluate",
    "export",
    "fewshot",
    "inspect",
    "predict",
    "register_method",
    "spaces",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` answers at once.
    if name in __all__:
        return getattr(importlib.import_module("raytune_reg.api"), name)
    raise AttributeError(f"module 'raytune_reg' has no attribute '{name}'")
