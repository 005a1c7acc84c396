"""Text samples: their names, duplicates and sentence embeddings."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raytune_reg.data import cache, duplicates
from raytune_reg.data.listing import LabelledFile
from raytune_reg.data.progress import progress_bar
from raytune_reg.errors import UserError, first_line

_TEXTS_PER_CHUNK = 512


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def name_by_content(rows: list[LabelledFile]) -> list[LabelledFile]:
    """Name each row by the digest of its text, and sort the rows.

    Row numbers would not do: they change when the sheet is sorted, and a correction would then apply to the wrong text.
    """
    seen: Counter[str] = Counter()
    named = []
    for row in sorted(rows, key=lambda row: (row.text, row.label, row.split or "", row.group or "")):
        seen[name := f"text-{digest(row.text or '')}"] += 1
        named.append(row._replace(path=name if seen[name] == 1 else f"{name}-{seen[name]}"))
    return named


def survey(texts: Sequence[str], *, near: bool) -> pa.Table:
    """Return a table like the image survey's. Near duplicates differ only in letter case, spaces and punctuation."""
    keys = [re.sub(r"[\W_]+", "", text.casefold()) or text for text in texts] if near else texts
    return pa.table(
        {
            "digest": list(map(digest, texts)),
            "error": pa.nulls(len(texts), pa.string()),
            "duplicate_set": duplicates.equal_pairs(keys)[1],
            "text": pa.array(texts, pa.string()),
        }
    )


def embed(encoder: str, texts: Sequence[str]) -> NDArray[np.float32]:
    """Return the embeddings as [texts, width].

    Each distinct text is encoded once, in order of length, so that batches need little padding.
    """
    model, unique = _load(encoder), sorted(dict.fromkeys(texts), key=len)
    starts = progress_bar(range(0, len(unique), _TEXTS_PER_CHUNK), "Embedding")
    parts = [model.encode(unique[start : start + _TEXTS_PER_CHUNK], show_progress_bar=False) for start in starts]
    position = {text: row for row, text in enumerate(unique)}
    return np.concatenate(parts, dtype=np.float32)[[position[text] for text in texts]]


def embed_cached(encoder: str, texts: Sequence[str]) -> NDArray[np.float32]:
    """Return the embeddings from the cache. The encoder is loaded only if they are not there."""
    files = sorted(Path(encoder).rglob("*"))
    key = encoder, [(file, cache.stamp(file)) for file in files], list(map(digest, texts))
    folder = cache.entry("sentences", key, lambda new: np.save(new / "vectors.npy", embed(encoder, texts)))
    return np.load(Path(folder, "vectors.npy"), mmap_mode="r")


@lru_cache(maxsize=1)
def _load(encoder: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    except ImportError:
        raise UserError("Text needs an extra: pip install 'raytune-reg[text]'") from None
    logging.disable_progress_bar()
    try:
        return SentenceTransformer(encoder)
    except Exception as error:  # the hub, transformers and each encoder raise their own exception types
        raise UserError(f"model.args.encoder: cannot load '{encoder}': {first_line(error)}") from None
