"""Works through many files on every core, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import loky
from tqdm import tqdm

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_IN_A_CHUNK = 128
# Small images keep Pillow in Python, where threads take turns. Processes cost half a second to start.
_MOST_FOR_THREADS = 3000


def map_chunks(work: Callable[[Sequence[_Item]], _Result], items: Sequence[_Item], label: str) -> Iterator[_Result]:
    """`work` must pickle. On a terminal, a long pass shows a progress bar."""
    workers = loky.cpu_count()
    size = min(_MOST_IN_A_CHUNK, max(16, len(items) // (4 * workers)))
    # Unlike multiprocessing's, loky's workers do not run the caller's script again.
    executor = loky.ProcessPoolExecutor if len(items) > _MOST_FOR_THREADS else ThreadPoolExecutor
    pending: deque[Future[_Result]] = deque()
    starts = range(0, len(items), size)
    chunks = (items[start : start + size] for start in starts)
    with executor(workers) as pool, tqdm(None, label, len(items), leave=False, disable=None, delay=2) as progress:
        for start in starts:
            while len(pending) <= 2 * workers and (chunk := next(chunks, None)):
                pending.append(pool.submit(work, chunk))
            yield pending.popleft().result()
            progress.update(min(size, len(items) - start))
