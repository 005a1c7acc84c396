"""Keeps a second process out of a run folder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from raytune_reg.errors import UserError
from raytune_reg.runs.store import Store

LOCK = ".lock"
_HEARTBEAT_SECONDS = 2.0


@contextmanager
def locked(store: Store) -> Iterator[None]:
    """Hold the folder's lock, or raise a `UserError`. A killed process leaves nothing that would block the next."""
    busy = UserError(f"{store.address}: another process is working in this run folder.")
    if not store.is_local:
        with _lease(store, busy):
            yield
        return
    try:
        held = filelock.FileLock(Path(store.root, LOCK)).acquire(blocking=False)
    except filelock.Timeout:
        raise busy from None
    with held:
        yield


@contextmanager
def _lease(store: Store, busy: UserError) -> Iterator[None]:
    """Lock a bucket, which has no file locks. The holder keeps rewriting a file, and others watch for a change."""
    if store.exists(LOCK):
        seen = store.read(LOCK)
        time.sleep(4 * _HEARTBEAT_SECONDS)
        if store.exists(LOCK) and store.read(LOCK) != seen:
            raise busy
    store.write(LOCK, uuid.uuid4().bytes)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # a lasting fault also stops the journal, which reports it
                store.write(LOCK, uuid.uuid4().bytes)

    heartbeat = threading.Thread(target=renew, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        released.set()
        heartbeat.join()
        store.delete(LOCK)
