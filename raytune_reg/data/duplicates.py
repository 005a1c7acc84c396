"""Finds duplicate images: exact copies, and copies that were resized, recompressed, brightened or slightly cropped."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from raytune_reg.data.progress import progress_bar

THUMBNAIL_SIDE = 16

Signatures = NDArray[np.float16]
Compare = Callable[[list[int]], Callable[[int, int], float]]
"""Takes the rows that will be compared, and returns a function that says how much two of them differ."""

_FREQUENCIES, _COLOUR_FREQUENCIES = 10, 4
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.88, 0.99
_MIN_CONTRAST = 0.3
"""A thumbnail with less contrast than this, in grey levels, holds only rounding noise and gets a zero signature."""
_MIN_SCENE_SIZE, _MIN_SCENE_FRACTION = 10, 0.2
_HASH_ROUNDS, _HASH_BITS, _NEIGHBOURS = 24, 24, 4
_MAX_DIFFERENCE, _MAX_DIFFERENCE_IF_ALIKE = 0.5, 0.2
"""How much a copy may differ from its original in varied data, and in data whose distinct images look alike."""
_MAX_REJECTIONS = 3


def signatures(thumbnails: NDArray[np.uint8]) -> Signatures:
    """Return a unit vector of low-frequency DCT coefficients for each thumbnail.

    Each coefficient is weighted by its frequency, so that a similar coarse layout alone does not make a match.
    """
    frequencies = np.arange(_FREQUENCIES)
    cosines = np.cos(np.pi / THUMBNAIL_SIDE * np.outer(frequencies, np.arange(THUMBNAIL_SIDE) + 0.5))
    spectra = cosines @ thumbnails.transpose(3, 0, 1, 2) @ cosines.T * np.hypot(frequencies, frequencies[:, None])
    grey = spectra.mean(0)
    colours = (spectra - grey)[::2, :, :_COLOUR_FREQUENCIES, :_COLOUR_FREQUENCIES]
    vectors = np.hstack([part.reshape(len(thumbnails), -1) for part in (grey, *colours)]) / THUMBNAIL_SIDE**2
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > _MIN_CONTRAST, vectors / lengths.clip(_MIN_CONTRAST), 0).astype(np.float16)


def find_duplicates(signatures: Signatures, digests: Sequence[str], compare: Compare) -> NDArray[np.int64]:
    """Return a number for each image that it shares with its exact and near duplicates.

    Signatures only propose candidates. `compare` receives the rows of those, and its function confirms each pair.
    """
    vectors, rng = signatures.astype(np.float32), np.random.default_rng(0)
    identical, threshold = equal_pairs(digests), _threshold(vectors[rng.permutation(len(vectors))[:1000]])
    candidates = identical[1][_candidates(vectors, threshold, rng)]  # the first of identical files stands for them all
    sets = components(len(vectors), [identical, candidates])
    # A very large set is one scene, such as the view of a fixed camera. Within it, only exact copies are duplicates.
    scene = np.bincount(sets)[sets] > max(_MIN_SCENE_SIZE, _MIN_SCENE_FRACTION * len(sets))
    candidates = candidates[:, (candidates[0] != candidates[1]) & ~scene[candidates[0]]]
    if not candidates.size:
        return identical[1]
    limit = float(np.interp(threshold, [_MIN_THRESHOLD, _MAX_THRESHOLD], [_MAX_DIFFERENCE, _MAX_DIFFERENCE_IF_ALIKE]))
    return components(len(vectors), [identical, _confirm(candidates, compare, limit)])


def _candidates(vectors: NDArray[np.float32], threshold: float, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return the pairs whose cosine similarity is above the threshold, as [2, pairs], with the most similar first.

    Each round sorts the signatures by a random-projection hash and compares only neighbours in that order, so the time
    grows as n log n.
    """
    pairs, similarities = [], []
    for _ in range(_HASH_ROUNDS):
        bits = vectors @ rng.standard_normal((vectors.shape[1], _HASH_BITS), np.float32) > 0
        order = np.argsort(bits @ 2 ** np.arange(_HASH_BITS), kind="stable")
        ordered = vectors[order]
        for gap in range(1, _NEIGHBOURS + 1):
            similarity = np.einsum("ij,ij->i", ordered[:-gap], ordered[gap:])
            close = np.flatnonzero(similarity > threshold)
            pairs.append(np.sort([order[close], order[close + gap]], axis=0))
            similarities.append(similarity[close])
    found = np.hstack(pairs)
    distinct = np.unique(found[0] * len(vectors) + found[1], return_index=True)[1]
    return found[:, distinct[np.argsort(-np.concatenate(similarities)[distinct], kind="stable")]]


def _confirm(candidates: NDArray[np.int64], compare: Compare, limit: float) -> NDArray[np.int64]:
    """Return enough of the candidates that differ by less than the limit to join their sets.

    A pair is skipped if it is joined already, or if both images have been told apart from their closest candidates. So
    there are only a few comparisons for each image.
    """
    from scipy.cluster.hierarchy import DisjointSet

    rows = np.unique(candidates).tolist()
    difference, sets, rejections, confirmed = compare(rows), DisjointSet(rows), Counter[int](), []
    for first, second in progress_bar(candidates.T.tolist(), "Comparing"):
        if sets.connected(first, second) or min(rejections[first], rejections[second]) >= _MAX_REJECTIONS:
            continue
        if difference(first, second) < limit:
            sets.merge(first, second)
            confirmed.append((first, second))
        else:
            rejections.update((first, second))
    return np.array(confirmed, np.int64).reshape(-1, 2).T


def _threshold(sample: NDArray[np.float32]) -> float:
    """Return the cosine similarity above which two images may be duplicates.

    It is higher for data in which distinct images look alike, such as digits and X-rays.
    """
    typical = np.quantile(sample @ sample.T, max(0.5, 1 - 10 / len(sample)))  # roughly the tenth nearest neighbour
    return float(np.clip(1 - (1 - typical) / 6, _MIN_THRESHOLD, _MAX_THRESHOLD))


def equal_pairs(values: Sequence[object]) -> NDArray[np.int64]:
    """Pair each row with the first row that has the same value, as [2, rows]. Empty values match nothing."""
    firsts: dict[object, int] = {}
    partners = [row if value in ("", None) else firsts.setdefault(value, row) for row, value in enumerate(values)]
    return np.array([range(len(values)), partners], np.int64)


def components(count: int, pairs: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Return each row's connected component in the graph whose edges are these pairs."""
    from scipy.sparse import coo_array, csgraph  # imported late: the worker processes do not need SciPy

    ends = np.concatenate(pairs, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
