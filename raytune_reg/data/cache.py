"""The on-disk cache of results that can be recomputed, such as decoded images.

Each entry is a folder. When the cache exceeds its size limit, the least recently used entries are evicted.
"""

import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs
import psutil

from raytune_reg.errors import UserError

_DEFAULT_GIGABYTES = 20
_FORMAT_VERSION = 1
"""Increase this when the contents of entries change, so that older entries are ignored."""
_SIZE_FILE = ".bytes"
_USER_PREFIX = ".used-by-"
_SCRATCH_PREFIX = "building-"
_NUMPY_WRITE_FAILED = re.compile(r"\d+ requested and \d+ written|Not enough free space")
"""NumPy reports a full disk with one of these messages and no error number."""


def root() -> Path:
    """Return the cache's folder, creating it if needed."""
    folder = Path(os.environ.get("RAYTUNE_REG_CACHE") or platformdirs.user_cache_path("raytune_reg")).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, as it holds copies of the user's images
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. Set RAYTUNE_REG_CACHE to a folder for the cache.") from None
    return folder.resolve()


@contextmanager
def explain_full_disk() -> Iterator[None]:
    """Turn a full disk or quota, while writing to the cache, into a `UserError` that says how to move the cache."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and not _NUMPY_WRITE_FAILED.match(str(error)):
            raise
        raise UserError(
            f"{root()}: the disk that holds this cache is full. Free some space, or set RAYTUNE_REG_CACHE to a folder "
            "on another disk. The cache is safe to delete while no run is using it."
        ) from None


@explain_full_disk()
def entry(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """Return the entry for a key, calling `build` to fill its folder if the cache does not have it.

    The entry is not evicted while this process lives.
    """
    entries, limit = root() / "entries", _limit_in_bytes()
    folder, lock = entries / f"{kind}-{fingerprint(key)}", filelock.FileLock(entries / ".lock")
    if hold(folder):
        return folder
    with tempfile.TemporaryDirectory(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-", dir=entries) as scratch:
        staged = Path(scratch, "entry")
        staged.mkdir()
        build(staged)
        (staged / _SIZE_FILE).write_text(str(sum(path.lstat().st_size for path in staged.rglob("*"))))
        with lock:
            if not folder.exists():  # another process may have built it meanwhile
                staged.rename(folder)
            _mark_used(folder)
            _trim(entries, limit)
    return folder


def entries(kind: str) -> list[Path]:
    """List the entries of a kind. Any may be evicted until it is held."""
    return sorted((root() / "entries").glob(f"{kind}-*"))


@explain_full_disk()
def hold(folder: Path) -> bool:
    """Keep an entry from being evicted while this process lives. Return whether it exists."""
    with filelock.FileLock(folder.parent / ".lock"), suppress(FileNotFoundError):
        _mark_used(folder)
        return True
    return False


def fingerprint(key: object) -> str:
    """Return a short hash of the key's `repr`."""
    return hashlib.sha256(repr((_FORMAT_VERSION, key)).encode(errors="surrogatepass")).hexdigest()[:24]


def invalidate(folder: Path) -> None:
    """Make the next call of `entry` build this entry again. `entries` still lists it, so its rows can be reused."""
    stale = folder.with_name(f"{folder.name}-stale")
    with suppress(OSError), filelock.FileLock(folder.parent / ".lock"):
        _discard(stale)
        folder.rename(stale)


def stamp(path: str | Path) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file does, or None if the file cannot be accessed."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of many files is slow)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _mark_used(folder: Path) -> None:
    """Record that this process uses the entry, and remove the marks of processes that have ended."""
    for mark in folder.glob(f"{_USER_PREFIX}*"):
        if not _is_alive(mark.name.removeprefix(_USER_PREFIX)):
            mark.unlink()
    (folder / f"{_USER_PREFIX}{os.getpid()}").touch()
    os.utime(folder)


def _trim(entries: Path, limit: float) -> None:
    """Delete abandoned scratch folders, and evict the oldest unused entries beyond `limit` bytes."""
    for abandoned in entries.glob(f"{_SCRATCH_PREFIX}*"):
        if not _is_alive(abandoned.name.split("-")[1]):
            shutil.rmtree(abandoned, ignore_errors=True)
    for size in sorted(entries.glob(f"*/{_SIZE_FILE}"), key=lambda size: size.parent.stat().st_mtime, reverse=True):
        limit -= int(size.read_text())
        if limit < 0 and not any(
            _is_alive(mark.name.removeprefix(_USER_PREFIX)) for mark in size.parent.glob(f"{_USER_PREFIX}*")
        ):
            _discard(size.parent)


def _discard(folder: Path) -> None:
    """Delete an entry. It is renamed first, so that a crash cannot leave part of it under its key."""
    with suppress(OSError):
        shutil.rmtree(folder.rename(folder.with_name(f"{_SCRATCH_PREFIX}{os.getpid()}-{folder.name}")))


def _limit_in_bytes() -> float:
    gigabytes = os.environ.get("RAYTUNE_REG_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return float(gigabytes) * 1e9
    except ValueError:
        raise UserError(f"RAYTUNE_REG_CACHE_GB: should be a number, not '{gigabytes}'.") from None


def _is_alive(pid: str) -> bool:
    return psutil.pid_exists(int(pid))
