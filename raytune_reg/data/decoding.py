"""From image files to uint8 arrays. Each file of a run is decoded once."""

import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as transforms

from raytune_reg.errors import UserError, first_line

Pixels = NDArray[np.uint8]
"""Images as [count, height, width, 3]."""

# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_CHUNK = 256


@dataclass(frozen=True)
class View:
    """What a model sees of an image outside training: timm's centre crop, at a crop_pct of 1."""

    size: int
    interpolation: str

    def __call__(self, image: Image.Image) -> Image.Image:
        resized = transforms.resize(image, [self.size], InterpolationMode(self.interpolation))
        return transforms.center_crop(resized, [self.size])


@dataclass(frozen=True)
class Decoded:
    pixels: Pixels
    aspects: NDArray[np.float32]
    """Each file's width over its height."""
    errors: dict[Path, str]
    """The cause for each file that could not be read. Its pixels must not be used."""


def open_image(path: Path, at_least: int | None = None) -> Image.Image:
    """The image in RGB, as a viewer shows it. A large JPEG may come back reduced, to no less than `at_least`."""
    with Image.open(path, formats=_FORMATS) as file:
        if at_least:
            file.draft(None, (at_least, at_least))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode_views(files: Sequence[Path], view: View) -> Decoded:
    return _decode(files, view.size, open_image, view)


def decode_in_chunks(files: Sequence[Path], view: View) -> Iterator[Decoded]:
    """For one pass over any number of files, in bounded memory."""
    for start in range(0, len(files), _CHUNK):
        yield decode_views(files[start : start + _CHUNK], view)


def decode_for_training(files: Sequence[Path], view: View) -> Decoded:
    """Whole images squeezed into squares, so that crops can reach their edges. The aspects undo the squeeze."""
    # Crops are enlarged, so keep a little more detail than the model takes, where the files have it.
    typical = statistics.median(_longer_side(path) for path in files[:: len(files) // 32 + 1])
    side = round(min(max(typical, view.size), 1.25 * view.size))
    resample = Image.Resampling[view.interpolation.upper()]
    return _decode(files, side, partial(open_image, at_least=side), lambda image: image.resize((side, side), resample))


def refuse_unreadable(errors: dict[Path, str]) -> None:
    if errors:
        lines = "".join(f"\n  {path}: {cause}" for path, cause in sorted(errors.items()))
        raise UserError(f"Cannot read {len(errors)} of the images. Remove or replace them:{lines}")


def _decode(
    files: Sequence[Path], side: int, read: Callable[[Path], Image.Image], shape: Callable[[Image.Image], Image.Image]
) -> Decoded:
    pixels = _allocate((len(files), side, side, 3))
    decoded = Decoded(pixels, np.ones(len(files), np.float32), {})

    def decode_one(index: int) -> None:
        try:
            image = read(files[index])
            pixels[index] = np.asarray(shape(image))
            decoded.aspects[index] = image.width / image.height
        except UnidentifiedImageError:
            decoded.errors[files[index]] = "not an image in a supported format"
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
            decoded.errors[files[index]] = getattr(error, "strerror", None) or first_line(error)

    with ThreadPoolExecutor() as threads:
        list(threads.map(decode_one, range(len(files))))
    return decoded


def _allocate(shape: tuple[int, ...]) -> Pixels:
    if shape[0] <= _CHUNK:
        return np.zeros(shape, np.uint8)
    with tempfile.TemporaryFile() as file:  # backed by a file, so that the system can page it out
        if hasattr(os, "posix_fallocate"):  # or a full disk would kill the process with no message
            os.posix_fallocate(file.fileno(), 0, math.prod(shape))
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))


def _longer_side(path: Path) -> int:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return max(image.size)
    except Exception:
        return 0  # decoding reports it


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip at 255. Scanners store 10 to 14 bits in 16, so scale by the depth that is in use."""
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    levels = levels - min(levels.min(), 0)
    peak = levels.max()
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak < 2**bits), peak)
    return Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
