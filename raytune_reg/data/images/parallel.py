"""Processes many files on all cores, in order and with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import loky

from raytune_reg.data.progress import progress_bar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_CHUNK_SIZE = 128
# With small images, Pillow mostly holds the GIL, so processes are faster. But they take half a second to start.
_MAX_ITEMS_FOR_THREADS = 3000


def map_chunks(work: Callable[[Sequence[_Item]], _Result], items: Sequence[_Item], label: str) -> Iterator[_Result]:
    """Yield the result of `work` for each chunk of the items, in order. `work` must be picklable."""
    workers = loky.cpu_count()
    size = min(_MAX_CHUNK_SIZE, max(16, len(items) // (4 * workers)))
    # Unlike multiprocessing's, loky's workers do not run the caller's script again.
    executor = loky.ProcessPoolExecutor if len(items) > _MAX_ITEMS_FOR_THREADS else ThreadPoolExecutor
    pending: deque[Future[_Result]] = deque()
    starts = range(0, len(items), size)
    chunks = (items[start : start + size] for start in starts)
    with executor(workers) as pool, progress_bar(None, label, len(items)) as progress:
        for start in starts:
            while len(pending) <= 2 * workers and (chunk := next(chunks, None)):
                pending.append(pool.submit(work, chunk))
            result = pending.popleft().result()
            progress.update(min(size, len(items) - start))
            yield result
