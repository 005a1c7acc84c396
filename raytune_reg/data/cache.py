"""A folder of work that can be redone, such as decoded images. What was used longest ago makes room."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import filelock
import platformdirs
import psutil

from raytune_reg.errors import UserError

_DEFAULT_GIGABYTES = 20
_LAYOUT = 1
"""Raise it when what an entry holds changes."""
_SIZE = ".bytes"
_USER = ".used-by-"
_BUILDING = "building-"


def root() -> Path:
    folder = Path(os.environ.get("RAYTUNE_REG_CACHE") or platformdirs.user_cache_path("raytune_reg")).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of the user's images
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. Set RAYTUNE_REG_CACHE to a folder for the cache.") from None
    return folder.resolve()


def entry(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` has filled for this key, now or in an earlier run. It stays while this process lives."""
    entries, room = root() / "entries", _limit()
    folder, lock = entries / f"{kind}-{fingerprint(key)}", filelock.FileLock(entries / ".lock")
    if hold(folder):
        return folder
    with tempfile.TemporaryDirectory(prefix=f"{_BUILDING}{os.getpid()}-", dir=entries) as scratch:
        staged = Path(scratch, "entry")
        staged.mkdir()
        build(staged)
        (staged / _SIZE).write_text(str(sum(path.lstat().st_size for path in staged.rglob("*"))))
        with lock:
            if not folder.exists():  # or another process was first
                staged.rename(folder)
            _mark_used(folder)
            _trim(entries, room)
    return folder


def entries(kind: str) -> list[Path]:
    """List the entries of a kind. Any may be evicted until it is held."""
    return sorted((root() / "entries").glob(f"{kind}-*"))


def hold(folder: Path) -> bool:
    """Keep an entry from being evicted while this process lives. Return whether it exists."""
    with filelock.FileLock(folder.parent / ".lock"), suppress(FileNotFoundError):
        _mark_used(folder)
        return True
    return False


def fingerprint(key: object) -> str:
    return hashlib.sha256(repr((_LAYOUT, key)).encode(errors="surrogatepass")).hexdigest()[:24]


def discard(folder: Path) -> None:
    """Renamed first, so that a crash leaves no half entry under its key."""
    with suppress(OSError):
        shutil.rmtree(folder.rename(folder.with_name(f"{_BUILDING}{os.getpid()}-{folder.name}")))


def stamp(path: str | Path) -> tuple[int, int, int] | None:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of many files is slow)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _mark_used(folder: Path) -> None:
    for mark in folder.glob(f"{_USER}*"):
        if not _is_alive(mark.name.removeprefix(_USER)):
            mark.unlink()
    (folder / f"{_USER}{os.getpid()}").touch()
    os.utime(folder)


def _trim(entries: Path, room: float) -> None:
    for abandoned in entries.glob(f"{_BUILDING}*"):
        if not _is_alive(abandoned.name.split("-")[1]):
            shutil.rmtree(abandoned, ignore_errors=True)
    for size in sorted(entries.glob(f"*/{_SIZE}"), key=lambda size: size.parent.stat().st_mtime, reverse=True):
        room -= int(size.read_text())
        if room < 0 and not any(_is_alive(mark.name.removeprefix(_USER)) for mark in size.parent.glob(f"{_USER}*")):
            discard(size.parent)


def _limit() -> float:
    typed = os.environ.get("RAYTUNE_REG_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return float(typed) * 1e9
    except ValueError:
        raise UserError(f"RAYTUNE_REG_CACHE_GB: should be a number, not '{typed}'.") from None


def _is_alive(pid: str) -> bool:
    return psutil.pid_exists(int(pid))
