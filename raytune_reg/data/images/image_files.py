"""Opens an image file as an image viewer would show it."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from raytune_reg.errors import first_line

MAX_PIXELS = 250_000_000
"""The size limit, which is above the 200 megapixels of the largest phone cameras."""

# Only these are allowed, because Pillow runs external programs for some other formats, such as EPS.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000"]
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")

# Pillow refuses an image whose header declares more than twice this limit.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def open_image(path: str | Path, at_least: int | None = None) -> Image.Image:
    """Open an image as RGB, with its EXIF rotation applied and any transparency shown as white.

    A large JPEG may be decoded at a reduced size, with no side below `at_least`. `info["size"]` is the size stored in
    the file.
    """
    with Image.open(path, formats=FORMATS) as file:
        stored = file.size
        if at_least:
            file.draft(None, (at_least, at_least))
        file.load()
        ImageOps.exif_transpose(file, in_place=True)
        image: Image.Image = file
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # like a viewer, ignore a profile that does not fit the image
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info["size"] = stored
    return image


def describe_read_error(error: Exception, path: str | Path) -> str:
    """Say why a file could not be read. Pillow's decoders raise many kinds of error on a damaged file."""
    if isinstance(error, Image.DecompressionBombError):
        return f"has more than {MAX_PIXELS:,} pixels"
    if not isinstance(error, UnidentifiedImageError):
        return getattr(error, "strerror", None) or first_line(error)
    if Path(path).suffix.lower() in (".heic", ".heif") and "HEIF" not in FORMATS:
        return "HEIC needs an extra: pip install 'raytune-reg[heic]'"
    return "not an image in a supported format"


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale a high-bit-depth image to 8 bits, where Pillow would clip it at 255.

    Scanners store 10 to 14 bits in 16, so the scale follows the bit depth that is actually used.
    """
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    levels = levels - min(levels.min(), 0)
    peak = levels.max()
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak < 2**bits), peak)
    white = max(1.0, peak) if image.mode == "F" else white
    return Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
