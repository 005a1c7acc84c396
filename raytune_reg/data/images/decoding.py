"""From image files to uint8 arrays. It imports no torch, so that its worker processes start at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from raytune_reg.data import cache
from raytune_reg.data.images.image_files import cause_of, open_image
from raytune_reg.data.images.parallel import map_chunks
from raytune_reg.errors import UserError

Pixels = NDArray[np.uint8]
"""Images as [count, height, width, 3]."""

_LONGEST_ASPECT = 32


@dataclass(frozen=True)
class View:
    """What a model sees of an image outside training: timm's centre crop, at a crop_pct of 1."""

    size: int
    interpolation: str

    @property
    def detail(self) -> int:
        """A JPEG that is decoded at this size gives nearly the same pixels as a whole one."""
        return max(2 * self.size, 256)

    @property
    def resample(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def __call__(self, image: Image.Image) -> Image.Image:
        short = min(image.size)
        if max(image.size) > _LONGEST_ASPECT * short:  # enlarging all of a thin strip could take gigabytes
            image = _centre(image, short)
        width, height = (int(self.size * side / short) for side in image.size)
        return _centre(image.resize((width, height), self.resample), self.size)


@dataclass(frozen=True)
class Squeezed(View):
    """The whole image as a square, so that training's crops can reach its edges. Its aspect undoes the squeeze."""

    @property
    def detail(self) -> int:
        return self.size

    def __call__(self, image: Image.Image) -> Image.Image:
        return image.resize((self.size, self.size), self.resample)


@dataclass(frozen=True)
class Decoded:
    pixels: Pixels
    aspects: NDArray[np.float32]
    """Each file's width over its height."""
    errors: list[str | None]
    """The cause for each file that could not be read. Its pixels must not be used."""


def decode(view: View, files: Sequence[str]) -> Decoded:
    decoded = Decoded(np.zeros((len(files), view.size, view.size, 3), np.uint8), np.ones(len(files), np.float32), [])
    for index, path in enumerate(files):
        try:
            image = open_image(path, view.detail)
            decoded.pixels[index] = np.asarray(view(image))
            decoded.aspects[index] = image.width / image.height
            decoded.errors.append(None)
        except Exception as error:
            decoded.errors.append(cause_of(error, path))
    return decoded


def decode_in_chunks(files: Sequence[str], view: View) -> Iterator[Decoded]:
    """For one pass over any number of files. The next chunks are decoded while the caller uses this one."""
    return map_chunks(partial(decode, view), files, "Decoding")


def decode_few(files: Sequence[str], view: View) -> Pixels:
    """For a sample of files that are known to be readable."""
    return np.concatenate([chunk.pixels for chunk in decode_in_chunks(files, view)])


def decode_cached(files: Sequence[str], digests: Sequence[str], view: View) -> Decoded:
    """The pixels are mapped from a file in the cache, so they may exceed the memory."""

    def build(folder: Path) -> None:
        aspects, errors = [np.empty(0, np.float32)], []
        with (folder / "pixels.npy").open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(files), view.size, view.size, 3)}
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in decode_in_chunks(files, view):
                file.write(chunk.pixels.data)
                aspects.append(chunk.aspects)
                errors += chunk.errors
        refuse_unreadable(files, errors)
        np.save(folder / "aspects.npy", np.concatenate(aspects))

    folder = cache.entry("pixels", (view, digests), build)
    return Decoded(np.load(folder / "pixels.npy", mmap_mode="r"), np.load(folder / "aspects.npy"), [])


def by_file_name(pixels: Pixels) -> Any:
    """What unpickles as the same mapping of a cached array, with no copy."""
    return _MappedFile(str(pixels.filename)) if isinstance(pixels, np.memmap) and len(pixels) else pixels


@dataclass(frozen=True)
class _MappedFile:
    path: str

    def __reduce__(self) -> tuple[Any, ...]:
        return np.load, (self.path, "r")


def refuse_unreadable(files: Sequence[str], errors: Sequence[str | None]) -> None:
    if lines := sorted(f"\n  {path}: {cause}" for path, cause in zip(files, errors, strict=True) if cause):
        raise UserError(f"Cannot read {len(lines)} of the images. Remove or replace them:{''.join(lines)}")


def _centre(image: Image.Image, side: int) -> Image.Image:
    left, top = (round((length - side) / 2) for length in image.size)
    return image.crop((left, top, left + side, top + side))
