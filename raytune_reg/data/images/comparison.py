"""Compares two images pixel by pixel, to tell an edited copy from another picture with the same layout."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 64

Detail = NDArray[np.uint8]
"""An image as [2, SIDE, SIDE]: its grey levels, and how much of each pixel is clipped, from 0 to 255."""

_Floats = NDArray[np.float32]

_CLIPPED = 250
_PIXELS = np.arange(SIDE, dtype=np.float32)
_FROM_CENTRE = np.linspace(-1, 1, SIDE, dtype=np.float32)
_MAX_SHIFT = 3
_INNER = np.s_[..., 4:-4, 4:-4]  # a cropped copy lacks the margins
_FLAT_SLOPE = 0.05
_MIN_PIXELS = 16


def detail(image: Image.Image) -> Detail:
    clipped = image.point(lambda level: 255 * (level >= _CLIPPED))
    return np.array([each.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR) for each in (image, clipped)])


def difference(first: Detail, second: Detail, source_side: int) -> float:
    """Return how much two images differ once they are aligned and their brightness is matched.

    It is the mean error of a pixel, relative to what editing can cause there. `source_side` is the shortest side of
    either file: the smaller it is, the less of the noise from resizing and compression averages out.
    """
    one, other = first.astype(np.float32), second.astype(np.float32)
    width = max(1, 1.2 * SIDE / source_side)
    pair = np.stack([_blur(one, width), _blur(other, width, _align(one[0], other[0]))])
    slope = width * np.sqrt(_blur(np.square(np.gradient(pair[:, 0], axis=(1, 2))).sum(0).mean(0), 1.5 * width))
    grey, clipped, slope = pair[:, 0][_INNER], pair[:, 1][_INNER], slope[_INNER]
    # A plain frame or background that both have is no evidence, and neither is what brightening has clipped.
    used = (slope > _FLAT_SLOPE) & (clipped.max(0) < _CLIPPED)
    if used.sum() < _MIN_PIXELS:
        return 0
    grey, clipped, slope = grey[:, used], clipped[:, used], slope[used]
    # Editing changes edges and busy pictures most, so distinct pictures are told apart by their calm areas.
    noise = 2 * SIDE / min(source_side, 4 * SIDE)
    tolerance = noise + 0.1 * slope + np.quantile(slope, 0.25) + 0.3 * np.abs(clipped[0] - clipped[1])
    return max(_error_of_tone_curve(source, target, tolerance) for source, target in (grey, grey[::-1]))


def _error_of_tone_curve(source: _Floats, target: _Floats, tolerance: _Floats) -> float:
    """Fit a cubic from one image's grey levels to the other's, and return its mean error in units of `tolerance`."""
    level = source.astype(np.float64) / 128 - 1
    powers, wanted = np.stack([np.ones_like(level), level, level * level, level * level * level]), target / tolerance
    powers /= tolerance
    return float(np.abs(_least_squares(powers, wanted) @ powers - wanted).mean())


def _align(fixed: _Floats, moving: _Floats) -> _Floats:
    """Return the shift and stretch of each axis that undo a slight crop, by Lucas–Kanade steps from coarse to fine."""
    warp = np.zeros((2, 2), np.float32)
    for width in 2, 1.2, 0.7:
        moved = _blur(moving, width, warp)
        down, across = np.gradient(moved)
        effects = np.stack([down, down * _FROM_CENTRE[:, None], across, across * _FROM_CENTRE, moved])
        effects = effects[_INNER].reshape(len(effects), -1)
        fit = _least_squares(effects - effects.mean(1, keepdims=True), _blur(fixed, width)[_INNER].ravel())
        step, gain = fit[:4].reshape(2, 2), max(fit[4], 0.2)
        warp = (warp + step / gain).clip(-_MAX_SHIFT, _MAX_SHIFT)
    return warp


def _blur(images: _Floats, width: float, warp: _Floats | None = None) -> _Floats:
    """Resample the last two axes with a Gaussian, each shifted and stretched by its row of `warp`."""
    centres = _PIXELS[None] if warp is None else _PIXELS + warp[:, :1] + warp[:, 1:] * _FROM_CENTRE
    # The limit avoids subnormal numbers, which are slow.
    weights = np.exp(-0.5 * np.square((centres[..., None] - _PIXELS) / width).clip(max=60))
    weights /= weights.sum(-1, keepdims=True)
    return weights[0] @ images @ weights[-1].T


def _least_squares(terms: NDArray[np.floating], target: _Floats) -> _Floats:
    return np.linalg.lstsq(terms @ terms.T, terms @ target, rcond=None)[0].astype(np.float32)
