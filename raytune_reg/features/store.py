"""Keeps features in the cache on disk, so that no image passes through the same backbone twice."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from raytune_reg.data import cache
from raytune_reg.features.embedder import Features

_DIGESTS = "digests.npy"


class FeatureStore:
    """The features of one backbone at one image size and precision, by the digest of each image's file.

    Each batch of new images becomes one shard, which is an entry of the cache.
    """

    def __init__(self, backbone: object) -> None:
        """The `repr` of `backbone` must tell apart everything that changes an image's features."""
        self._kind = f"features-{cache.fingerprint(backbone)}"

    def count_missing(self, digests: Sequence[str]) -> int:
        """Return how many of these images `get` would have to embed."""
        missing = set(digests)
        for shard in cache.entries(self._kind):
            with suppress(FileNotFoundError):  # another process has evicted it
                missing.difference_update(np.load(shard / _DIGESTS).tolist())
        return len(missing)

    def get(self, digests: Sequence[str], embed: Callable[[list[int]], Features]) -> Features:
        """Return a row for each digest. `embed` is called with the positions of those that are not stored yet."""
        wanted, parts, rows = set(digests), [], dict[str, int]()

        def take(shard: Path) -> None:
            stored = np.load(shard / _DIGESTS).tolist()
            found = [row for row, digest in enumerate(stored) if digest in wanted and digest not in rows]
            if found and cache.hold(shard):
                blocks = (np.load(file, mmap_mode="r")[found] for file in sorted(shard.glob("block*.npy")))
                parts.append(Features(tuple(map(torch.from_numpy, blocks))))
                rows.update({stored[row]: position for position, row in enumerate(found, len(rows))})

        for shard in cache.entries(self._kind):
            with suppress(FileNotFoundError):  # another process has evicted it
                take(shard)
        if missing := {digest: position for position, digest in enumerate(digests) if digest not in rows}:
            take(cache.entry(self._kind, list(missing), lambda shard: _write(shard, missing, embed)))
        return Features.concatenated(parts).rows(torch.tensor([rows[digest] for digest in digests]))


def _write(shard: Path, positions: dict[str, int], embed: Callable[[list[int]], Features]) -> None:
    np.save(shard / _DIGESTS, list(positions))
    for depth, block in enumerate(embed(list(positions.values())).blocks):
        np.save(shard / f"block{depth}.npy", block.numpy())
