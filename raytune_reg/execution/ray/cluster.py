"""Starts a private Ray on this machine, or joins the cluster that the user named."""

import logging
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants

from raytune_reg.errors import UserError, first_line
from raytune_reg.execution.ray import watchdog

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbosity 0
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the journal is the search's state
}
_OPTIONS: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@dataclass(frozen=True)
class Session:
    private: bool
    """Ray was started for this command alone, on loopback."""
    ours: bool
    """Closing it ends every actor. One that the caller opened stays open."""


def would_be_private(address: str | None) -> bool:
    """RAY_ADDRESS alone asks for no cluster: it may be left over in a shell. `ray job submit` does."""
    return not (address or ray.is_initialized() or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ)


def last_line(error: BaseException) -> str:
    """Ray's errors end with their cause."""
    return str(error).strip().rpartition("\n")[2].strip() or type(error).__name__


@contextmanager
def ray_session(address: str | None, cpus: int, gpus: int) -> Iterator[Session]:
    with mock.patch.dict(os.environ, _QUIET), _silenced_logs():
        if ray.is_initialized():
            yield Session(private=False, ours=False)
            return
        # Under `uv run`, Ray would upload the working directory, data and all.
        with mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            private = would_be_private(address)
            with _private_ray(cpus, gpus) if private else _joined_ray(address or "auto"):
                yield Session(private, ours=True)


@contextmanager
def _private_ray(cpus: int, gpus: int) -> Iterator[None]:
    loopback = socket.if_indextoname(1)
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds to loopback on Linux too
        "RAY_worker_niceness": "0",  # at Ray's default, any other busy program starves the trials
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    with (
        _home_that_skips_cloud_detection() as home,
        watchdog.watching(home),
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
    ):
        try:
            with mock.patch.dict(os.environ, HOME=home, USERPROFILE=home):
                _init(address="local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False)
            yield
        finally:
            ray.shutdown()


@contextmanager
def _home_that_skips_cloud_detection() -> Iterator[str]:
    """Ray asks cloud metadata addresses who the provider is, unless it finds a launcher's file in the home.

    So Ray's processes get a home with that file, and with links to everything in the real one.
    """
    with tempfile.TemporaryDirectory(prefix="raytune_reg-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with suppress(OSError):
            (Path.home() / ".ray").mkdir(exist_ok=True)  # for Ray's token, which outlives this home
        for entry in Path.home().glob("*"):
            with suppress(OSError):
                Path(home, entry.name).symlink_to(entry)
        yield home


@contextmanager
def _joined_ray(address: str) -> Iterator[None]:
    if "://" in address:
        raise UserError(
            f"--address {address}: give the head's host:port, or 'auto' on a node of the cluster. "
            "From outside it, use `ray job submit`."
        )
    try:
        try:
            if address != "auto":  # Ray would retry a dead address for minutes
                head = urlsplit(f"//{address}")
                socket.create_connection((head.hostname, head.port or 6379), timeout=10).close()
            # Each node fetches the package once, so that workers run the driver's version of it.
            _init(address=address, runtime_env={"py_modules": [str(Path(__file__).parents[2])]})
        except (OSError, ValueError, ray.exceptions.RayError) as error:
            raise UserError(f"--address {address}: cannot join this cluster: {first_line(error)}") from None
        yield
    finally:
        ray.shutdown()


def _init(**options: Any) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(**options, **_OPTIONS)
    with suppress(ValueError):  # off the main thread, Ray has not replaced it either
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _silenced_logs() -> Iterator[None]:
    """Tune resets its loggers' levels as it starts, so mute the handlers."""
    handlers = [handler for name in ("ray", "ray.tune") for handler in logging.getLogger(name).handlers]

    def nothing(_: logging.LogRecord) -> bool:
        return False

    for handler in handlers:
        handler.addFilter(nothing)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(nothing)
