"""Draws the images of each episode. They depend only on the data, the seed and the episode's number."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raytune_reg.data.samples import Samples, samples_of
from raytune_reg.data.sources import resolver
from raytune_reg.data.splitting import UNUSED, Indices
from raytune_reg.errors import UserError, some_of
from raytune_reg.pipeline.noise import flip_labels
from raytune_reg.settings import DataSettings
from raytune_reg.studies.fewshot.protocol import Protocol

_NO_SPLITS = {"val_fraction": 0.0, "test_fraction": 0.0, "train_size": None, "per_class": None}
_ATTEMPTS = 100

Pool = dict[str, Indices]
"""The rows of each class."""


@dataclass(frozen=True)
class Episode:
    number: int
    seed: int
    support: Indices
    support_labels: Indices
    queries: Indices
    query_labels: Indices
    digest: str
    """A hash of the episode's seed, images and labels."""


@dataclass(frozen=True)
class Draws:
    samples: Samples
    """Its train split holds every image that an episode uses. Episodes refer to them by their position in it."""
    classes: dict[str, list[str]]
    """The classes of each purpose, which is `test` or `search`."""
    episodes: dict[tuple[str, int], list[Episode]]
    """The episodes of each purpose and number of shots."""


def draw_episodes(
    settings: DataSettings, protocol: Protocol, seed: int, *, searching: bool, note: Callable[[str], None]
) -> Draws:
    listing = resolver.list_source(settings)
    if listing.multi_label:
        raise UserError(f"{settings.path}: episodes need one class for each image, and some of these have several.")
    given = np.array([file.split or "train" for file in listing.files], object)
    whole = replace(listing, files=[file._replace(split=None) for file in listing.files])
    samples = samples_of(whole, settings.model_copy(update=_NO_SPLITS), seed)
    pools = _choose_pools(samples, given, protocol, np.random.default_rng(seed) if searching else None, note)
    counts = {"test": protocol.episodes, "search": min(protocol.episodes, protocol.search_episodes)}
    sampler = _EpisodeSampler(samples, protocol, seed, settings.noise.rate)
    drawn = {
        (purpose, shots): [sampler.draw(pool, shots, stream, number) for number in range(counts[purpose])]
        for stream, (purpose, pool) in enumerate(pools.items())
        for shots in protocol.shots
    }
    used = np.zeros(len(given), bool)
    for episode in (episode for episodes in drawn.values() for episode in episodes):
        used[episode.support] = used[episode.queries] = True
    ids = used.cumsum() - 1
    episodes = {key: [replace(e, support=ids[e.support], queries=ids[e.queries]) for e in drawn[key]] for key in drawn}
    table = samples.table.set_column(2, "split", pa.array(np.where(used, "train", UNUSED)))
    return Draws(replace(samples, table=table), {purpose: sorted(pool) for purpose, pool in pools.items()}, episodes)


def _choose_pools(
    samples: Samples, given: Indices, protocol: Protocol, rng: np.random.Generator | None, note: Callable[[str], None]
) -> dict[str, Pool]:
    """Take the test episodes' images from test, or else val, or else train. With `rng`, give a search other classes."""
    table, ways, min_size = samples.table.select(["label", "split"]).to_pandas(), protocol.ways, max(protocol.shots) + 1
    table = table.assign(given=given)[table["split"] != UNUSED]
    by_split = {
        split: {label: rows.to_numpy() for label, rows in part.groupby("label").groups.items()}
        for split in ("test", "val", "train")
        if len(part := table[table["given"] == split])
    }
    (name, everything), *other_splits = by_split.items()
    where = f"the {name} split" if other_splits else "the data"
    test = {label: rows for label, rows in everything.items() if len(rows) >= min_size}
    if len(test) < ways:
        advice = "Lower --ways or --shots"
        if other_splits:
            advice += ", or give --data the folder of another split"
        raise UserError(
            f"{ways}-way {min_size - 1}-shot episodes need {ways} classes of {min_size} {samples.noun} or more, "
            f"and {where} has {len(test)}. {advice}."
        )
    if small := [label for label in everything if label not in test]:
        note(f"Left out, with fewer than {min_size} {samples.noun}: {some_of(small)}")
    pools = {"test": test}
    if rng:
        novel = (
            {c: rows for c, rows in pool.items() if c not in everything and len(rows) >= min_size}
            for _, pool in other_splits
        )
        pools["search"] = next((pool for pool in novel if len(pool) >= ways), {}) or _set_aside(test, ways, rng)
    sizes = [len(rows) for rows in test.values()]
    message = f"Test episodes draw on {sum(sizes):,} {samples.noun} of {len(test):,} classes in {where}."
    if min(sizes) < max(protocol.shots) + protocol.queries:
        message += f" Some classes give fewer than {protocol.queries} queries."
    note(message)
    if rng:
        note(f"The search has {len(pools['search']):,} other classes: {some_of(sorted(pools['search']))}")
    return pools


def _set_aside(test: Pool, ways: int, rng: np.random.Generator) -> Pool:
    """Remove a third of the classes from the test pool, and return them as the search's pool."""
    if len(test) < 2 * ways:
        raise UserError(
            f"--trials: a search needs {ways} classes of its own beside the {ways} of the test episodes, and there are "
            f"{len(test)} in all. Lower --ways, or leave --trials out to run the default config."
        )
    labels = list(test)
    return {labels[k]: test.pop(labels[k]) for k in sorted(rng.permutation(len(labels))[: max(ways, len(labels) // 3)])}


class _EpisodeSampler:
    def __init__(self, samples: Samples, protocol: Protocol, seed: int, noise: float) -> None:
        self.protocol, self.seed, self.noise = protocol, seed, noise
        self.groups, self.digests = samples.table["group"].to_numpy(), samples.table["digest"].to_numpy()

    def draw(self, pool: Pool, shots: int, stream: int, number: int) -> Episode:
        """Draw an episode in which no query is a duplicate of a support image, or from the same group as one."""
        rng, classes, ways = np.random.default_rng([self.seed, stream, number]), list(pool.values()), self.protocol.ways
        for _ in range(_ATTEMPTS):
            shuffled = [rng.permutation(classes[k]) for k in rng.choice(len(classes), ways, replace=False)]
            support = np.concatenate([rows[:shots] for rows in shuffled])
            unseen = (rows[~np.isin(self.groups[rows], self.groups[support])] for rows in shuffled)
            parts = [rows[: self.protocol.queries] for rows in unseen]
            if all(map(len, parts)):
                break
        else:
            raise UserError(
                "Too few different images or groups: every query would repeat a support image or share its group. "
                "If a table's group or patient column should be ignored: --set data.columns.group=false"
            )
        queries, seed = np.concatenate(parts), int(rng.integers(2**32))
        wrong = int(self.noise * len(support) + rng.random())  # rounded at random, so that the mean rate is exact
        support_labels = flip_labels(np.arange(ways).repeat(shots), wrong / len(support), ways, rng)
        query_labels = np.arange(ways).repeat(list(map(len, parts)))
        support_digests, query_digests = list(self.digests[support]), list(self.digests[queries])
        content = seed, support_digests, support_labels.tolist(), query_digests, query_labels.tolist()
        digest = hashlib.sha256(repr(content).encode()).hexdigest()[:16]
        return Episode(number, seed, support, support_labels, queries, query_labels, digest)
