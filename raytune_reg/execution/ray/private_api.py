"""Every use of Ray's private API. Check this file when the pinned release of Ray changes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.core.generated import autoscaler_pb2

HEAD_NODE_RESOURCE = "node:__internal_head__"


@dataclass(frozen=True)
class AutoscalerReport:
    version: int
    """Grows by one with each report."""
    infeasible_requests: list[str]
    """A description of each placement group that no node type can hold, with the group's id in it."""


def usable_cpus() -> float:
    """Return the number of cores that Ray finds on this machine, within a container's limit."""
    return get_num_cpus(override_docker_cpu_warning=True)


def autoscaler_report() -> AutoscalerReport | None:
    """Return the autoscaler's latest report, or None if the cluster has no autoscaler."""
    status = GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status(timeout_s=30)
    state = autoscaler_pb2.GetClusterStatusReply.FromString(status).autoscaling_state  # type: ignore[attr-defined]
    if not state.last_seen_cluster_resource_state_version:
        return None
    infeasible = [request.details for request in state.infeasible_gang_resource_requests]
    return AutoscalerReport(state.autoscaler_state_version, infeasible)


def pass_to_train_processes(variable: str) -> None:
    """Make Ray Train copy an environment variable to the processes that it starts."""
    # Imported here, so that only data-parallel trials load Ray Train.
    from ray.train.v2._internal.constants import ENV_VARS_TO_PROPAGATE

    ENV_VARS_TO_PROPAGATE.add(variable)


def allow_idle_actors(tune_controller: Any, trial: Any, more: int) -> None:
    """Change how many idle actors like this trial's Tune may keep for reuse. By itself it keeps only one."""
    tune_controller._tune_controller._actor_cache.increase_max(trial.placement_group_factory, more)


def without_uv_upload() -> AbstractContextManager[None]:
    """Stop Ray from uploading the working directory, data included, when it runs under `uv run`."""
    return _switched_off("RAY_ENABLE_UV_RUN_RUNTIME_ENV")


def loopback_only() -> AbstractContextManager[None]:
    """Make this process use the loopback address. Ray read the matching environment variable on import."""
    return _switched_off("ENABLE_RAY_CLUSTER")


@contextmanager
def _switched_off(constant: str) -> Iterator[None]:
    before = getattr(ray_constants, constant)
    setattr(ray_constants, constant, False)
    try:
        yield
    finally:
        setattr(ray_constants, constant, before)
