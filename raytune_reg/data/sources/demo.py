"""Writes scikit-learn's bundled digits as class folders, so that the demo is read like any other data."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from raytune_reg.data import cache


def demo_folder() -> Path:
    folder = cache.root() / "digits"
    if not folder.is_dir():
        from sklearn.datasets import load_digits

        digits = load_digits()
        with cache.explain_full_disk(), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, folder.name)
            for index, (levels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
                path = staged / str(digit) / f"{index:04}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray((levels * 255 / 16).astype(np.uint8)).save(path)
            with suppress(OSError):  # another process may have written it meanwhile
                staged.rename(folder)
    return folder
