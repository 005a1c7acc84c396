"""Prepares PIL images and arrays in the same way as image files."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from raytune_reg.data.images.decoding import Decoded, View
from raytune_reg.data.images.image_files import open_image
from raytune_reg.errors import UserError, first_line

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_TIFF_MODES = ("CMYK", "F", "I", "I;16", "I;16B", "I;16L")


def as_image(given: Any, name: str) -> Image.Image:
    """Return a PIL image as it is, or convert an array of [height, width] or [height, width, channels] to one."""
    if isinstance(given, Image.Image):
        return given
    pixels = np.asarray(given)
    if pixels.dtype.kind not in "buif" or not pixels.ndim:
        raise UserError(f"{name}: should be a path, a PIL image or an array of pixels, not {type(given).__name__}.")
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise UserError(
            f"{name}: has the shape {pixels.shape}. An image is [height, width], or [height, width, channels] "
            "with 1, 3 or 4 channels, and a batch is [count, height, width, channels]."
        )
    if pixels.dtype == np.uint16 and pixels.ndim == 2:
        return Image.fromarray(pixels)
    white = 1 if pixels.dtype.kind in "bf" else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise UserError(
            f"{name}: has values from {pixels.min():g} to {pixels.max():g}. "
            "Give integers from 0 to 255 or floats from 0 to 1, with no normalization."
        )
    if white == 1:
        pixels = (255.0 * pixels).round()
    return Image.fromarray(pixels.astype(np.uint8))


def decode_images(view: View, images: Sequence[Image.Image]) -> Decoded:
    """Return the model's view of each image. PIL reads a file lazily, so a damaged one fails only here."""
    decoded = Decoded(np.zeros((len(images), view.size, view.size, 3), np.uint8), np.ones(len(images), np.float32), [])
    for index, image in enumerate(images):
        try:
            decoded.pixels[index] = np.asarray(view(_upright_rgb(image)))
            decoded.errors.append(None)
        except Exception as error:
            decoded.errors.append(first_line(error))
    return decoded


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode not in (*_PNG_MODES, *_TIFF_MODES):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if image.mode == "RGB" and not image.has_transparency_data:
        return image
    # A lossless file in memory gets the reader's own handling of transparency, bit depth and colour profiles.
    file: Any = io.BytesIO()
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", compress_level=0)
    else:
        image.save(file, "TIFF", compression="raw")
    return open_image(file)
