"""From one file to the image that a viewer shows."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from raytune_reg.errors import first_line

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""

# Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000"]
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")

# Pillow refuses twice this, from the file's header.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def open_image(path: str | Path, at_least: int | None = None) -> Image.Image:
    """In RGB. A large JPEG may come back reduced, to no less than `at_least`; `info["size"]` is the stored size."""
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
        with suppress(ImageCms.PyCMSError):  # viewers, too, pass over a profile that does not fit
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info["size"] = stored
    return image


def cause_of(error: Exception, path: str | Path) -> str:
    """Why a file could not be read. Pillow's decoders raise many kinds of error on a damaged one."""
    if isinstance(error, Image.DecompressionBombError):
        return f"has more than {MAX_PIXELS:,} pixels"
    if not isinstance(error, UnidentifiedImageError):
        return getattr(error, "strerror", None) or first_line(error)
    if Path(path).suffix.lower() in (".heic", ".heif") and "HEIF" not in FORMATS:
        return "HEIC needs an extra: pip install 'raytune-reg[heic]'"
    return "not an image in a supported format"


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip at 255. Scanners store 10 to 14 bits in 16, so scale by the depth that is in use."""
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    levels = levels - min(levels.min(), 0)
    peak = levels.max()
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak < 2**bits), peak)
    white = max(1.0, peak) if image.mode == "F" else white
    return Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
