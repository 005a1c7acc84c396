"""Measures the time and peak memory of reading, splitting and decoding many small images, and a few large ones."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

CASES = {
    "20,000 JPEGs of 64 px": (20_000, 64, 64, 64),
    "200,000 of them": (200_000, 64, 64, 64),
    "500 of 12 megapixels": (500, 4000, 3000, 224),
}
DIFFERENT_LARGE_IMAGES = 20
LOAD = """
import sys
from raytune_reg.data.images import decoding
from raytune_reg.data import samples
from raytune_reg.settings import DataSettings
loaded, size = samples.load_samples(DataSettings(path=sys.argv[1]), 0), int(sys.argv[2])
loaded.decode(["train"], decoding.Squeezed(size, "bicubic")), loaded.decode(["val"], decoding.View(size, "bicubic"))
"""


def write_images(root: Path, count: int, width: int, height: int) -> None:
    rng, large = np.random.default_rng(0), width > 1000
    for index in range(count):
        path = root / str(index % 10) / f"{index}.jpg"
        if index < 10:
            path.parent.mkdir(parents=True)
        if large and index >= DIFFERENT_LARGE_IMAGES:
            path.hardlink_to(path.with_stem(str(index % DIFFERENT_LARGE_IMAGES)))
        else:
            Image.fromarray(rng.integers(0, 256, (height // 8, width // 8, 3), np.uint8)).resize((width, height)).save(
                path
            )


def measure(data: Path, size: int, cache: Path) -> str:
    """Load the data in a new process. Return the time, and the peak memory of that process and its workers together."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-c", LOAD, data, str(size)], env=os.environ | {"RAYTUNE_REG_CACHE": str(cache)}
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "loading")
    return f"{time.perf_counter() - began:.1f} s, {peak / 1e6:,.0f} MB"


if __name__ == "__main__":
    print("| Images | First time | From the cache |\n|---|---|---|")
    for name, (count, width, height, size) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_images(data := Path(scratch, "data"), count, width, height)
            print(
                f"| {name} | {' | '.join(measure(data, size, Path(scratch, 'cache')) for _ in range(2))} |", flush=True
            )
