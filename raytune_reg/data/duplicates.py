"""Finds the images that are the same picture: copied, resized, recompressed, brightened or slightly cropped."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

THUMBNAIL_SIDE = 16

Signatures = NDArray[np.float16]

_FREQUENCIES, _COLOUR_FREQUENCIES = 10, 4
_LOOSEST, _STRICTEST = 0.88, 0.99
_LEAST_DETAIL = 0.3
"""In grey levels. Below it, a thumbnail holds only rounding."""
_SMALLEST_SCENE, _SCENE_SHARE = 10, 0.2
_ORDERS, _BITS, _NEIGHBOURS = 24, 24, 4


def signatures(thumbnails: NDArray[np.uint8]) -> Signatures:
    """Unit vectors of low frequencies, each weighted by its frequency so that a shared layout is not enough."""
    frequencies = np.arange(_FREQUENCIES)
    cosines = np.cos(np.pi / THUMBNAIL_SIDE * np.outer(frequencies, np.arange(THUMBNAIL_SIDE) + 0.5))
    spectra = cosines @ thumbnails.transpose(3, 0, 1, 2) @ cosines.T * np.hypot(frequencies, frequencies[:, None])
    grey = spectra.mean(0)
    colours = (spectra - grey)[::2, :, :_COLOUR_FREQUENCIES, :_COLOUR_FREQUENCIES]
    vectors = np.hstack([part.reshape(len(thumbnails), -1) for part in (grey, *colours)]) / THUMBNAIL_SIDE**2
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > _LEAST_DETAIL, vectors / lengths.clip(_LEAST_DETAIL), 0).astype(np.float16)


def find_duplicates(signatures: Signatures, digests: Sequence[str]) -> NDArray[np.int64]:
    """Compares only neighbours in a few random orders that keep similar vectors close, so time grows as n log n."""
    vectors, rng = signatures.astype(np.float32), np.random.default_rng(0)
    pairs, threshold = [same_values(digests)], _threshold(vectors[rng.permutation(len(vectors))[:1000]])
    for _ in range(_ORDERS):
        bits = vectors @ rng.standard_normal((vectors.shape[1], _BITS), np.float32) > 0
        order = np.argsort(bits @ 2 ** np.arange(_BITS), kind="stable")
        ordered = vectors[order]
        for gap in range(1, _NEIGHBOURS + 1):
            close = np.flatnonzero(np.einsum("ij,ij->i", ordered[:-gap], ordered[gap:]) > threshold)
            pairs.append(np.stack([order[close], order[close + gap]]))
    duplicate_set = components(len(vectors), pairs)
    # So many that look alike are one scene, such as a fixed camera's. Among those, only copies count.
    scene = np.bincount(duplicate_set)[duplicate_set] > max(_SMALLEST_SCENE, _SCENE_SHARE * len(duplicate_set))
    return np.where(scene, len(duplicate_set) + pairs[0][1], duplicate_set)


def _threshold(sample: NDArray[np.float32]) -> float:
    """Where different images look alike, as digits and X-rays do, a duplicate must be that much closer."""
    usual = np.quantile(sample @ sample.T, max(0.5, 1 - 10 / len(sample)))  # about the tenth nearest
    return float(np.clip(1 - (1 - usual) / 6, _LOOSEST, _STRICTEST))


def same_values(values: Sequence[object]) -> NDArray[np.int64]:
    """Pairs each row with the first of its value, as [2, pairs]. Empty values are all different."""
    firsts: dict[object, int] = {}
    partners = [row if value in ("", None) else firsts.setdefault(value, row) for row, value in enumerate(values)]
    return np.array([range(len(values)), partners], np.int64)


def components(count: int, pairs: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    """A number for each row, shared by all that a chain of pairs connects."""
    from scipy.sparse import coo_array, csgraph  # the processes that make signatures need no SciPy

    ends = np.concatenate(pairs, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
