"""Ends Ray's helper processes when the driver is killed. Left alone, they linger for a minute."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watching(home: str) -> Iterator[None]:
    """Run the watchdog. `home` is the temporary home folder that identifies this Ray's processes."""
    # It gets its own session, so that a Ctrl-C meant for the driver does not reach it.
    with subprocess.Popen([sys.executable, "-P", __file__, home], start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _watch(driver: psutil.Process, home: str) -> None:
    helpers: set[psutil.Process] = set()
    while psutil.Process().parent() == driver:
        with suppress(psutil.Error):
            # Track only descendants of Ray's node manager, since a notebook may have other children.
            raylets = [child for child in driver.children() if child.name() == "raylet"]
            helpers = {helper for helper in helpers if helper.is_running()}
            helpers |= {helper for raylet in raylets for helper in raylet.children(recursive=True)}
        time.sleep(0.5)
    # Find the newest helpers by their HOME. Older ones have overwritten their environment with a process title.
    helpers |= {p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("HOME") == home}
    for helper in helpers:
        with suppress(psutil.Error):
            helper.kill()
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    _watch(psutil.Process(psutil.Process().ppid()), sys.argv[1])
