"""How many trials run at once, and what each of their workers gets."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray._private.utils import get_num_cpus
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.core.generated import autoscaler_pb2
from ray.util.placement_group import placement_group, remove_placement_group

from raytune_reg.config.schema import Config
from raytune_reg.errors import UserError
from raytune_reg.execution.ray import cluster
from raytune_reg.settings import SearchSettings, modest_concurrency
from raytune_reg.training.hardware import pick_device

Node = dict[str, float]

_SECONDS_FOR_NODES_TO_JOIN = 20
_SECONDS_FOR_AUTOSCALER = 120


@dataclass(frozen=True)
class Plan:
    device: str
    concurrency: int
    workers: int
    cpus: int
    gpus: float

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else "Apple's GPU" if self.device == "mps" else None
        each = each or f"{self.cpus} core{'s' * (self.cpus > 1)}"
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        return f"{self.concurrency} trial{'s' * (self.concurrency > 1)} at a time, each on {workers}{each}"


@contextmanager
def planned_session(config: Config, address: str | None, trials: int) -> Iterator[tuple[cluster.Session, Plan]]:
    machine = local_machine(config.search)
    # Where Ray is ours to start, a request that the machine cannot meet is refused first.
    local_plan = plan_locally(config, trials) if cluster.would_be_private(address) else None
    with cluster.ray_session(address, int(machine["CPU"]), int(machine["GPU"])) as session:
        yield session, local_plan or plan_on_cluster(config, trials)


def local_machine(settings: SearchSettings) -> Node:
    # Workers may outnumber the cores if the user asks for it.
    asked = settings.workers_per_trial * (settings.concurrency or 1) * (settings.cpus_per_worker or 1)
    return {"CPU": max(get_num_cpus(override_docker_cpu_warning=True), asked), "GPU": torch.cuda.device_count()}


def plan_locally(config: Config, trials: int) -> Plan:
    settings, machine = config.search, local_machine(config.search)
    device = pick_device("cuda" if settings.gpus_per_worker else config.train.device)
    if settings.gpus_per_worker == 0 or (device == "mps" and settings.workers_per_trial > 1):
        device = "cpu"
    plan = _plan(settings, device, [machine], trials, may_grow=False)
    if _capacity(plan, [machine]) == 0:
        raise UserError(
            f"search.workers_per_trial: {plan.workers} workers need a GPU each, and this machine has "
            f"{machine['GPU']}. Ask for fewer, or use the cores with --set train.device=cpu."
        )
    return plan


def plan_on_cluster(config: Config, trials: int) -> Plan:
    settings = config.search
    if settings.gpus_per_worker is not None:
        on_gpus = settings.gpus_per_worker != 0
    elif config.train.device != "auto":
        on_gpus = config.train.device == "cuda"
    else:
        on_gpus = any(node.get("GPU") for node in _nodes()) or _autoscaler_provides([{"CPU": 1, "GPU": 1}])
    plan = _plan(settings, "cuda" if on_gpus else "cpu", _nodes(), trials, may_grow=True)
    if _capacity(plan, _nodes()) or _autoscaler_provides([plan.bundle] * plan.workers):
        return plan
    give_up = time.monotonic() + (0 if _autoscaler_state() else _SECONDS_FOR_NODES_TO_JOIN)
    while time.monotonic() < give_up:
        if _capacity(plan, _nodes()):
            return plan
        time.sleep(0.5)
    raise UserError(
        f"A trial needs {plan.workers} × {plan.bundle}, which the cluster's nodes cannot hold and no autoscaler "
        "can add. Lower search.workers_per_trial, search.cpus_per_worker or search.gpus_per_worker."
    )


def _plan(settings: SearchSettings, device: str, nodes: list[Node], trials: int, *, may_grow: bool) -> Plan:
    workers = settings.workers_per_trial
    gpus = float(settings.gpus_per_worker or 1) if device == "cuda" else 0
    if workers > 1 and 0 < gpus < 1:
        raise UserError("search.gpus_per_worker: the workers of one trial cannot share a GPU.")
    modest = 1 if device == "mps" else modest_concurrency(trials)
    slots = _capacity(Plan(device, 1, workers, settings.cpus_per_worker or 1, gpus), nodes)
    wanted = max(slots, modest) if gpus else modest
    unasked = wanted if may_grow else min(slots, wanted)
    concurrency = max(1, min(settings.concurrency or unasked, trials))
    cores = [int(node.get("CPU", 0)) for node in nodes]
    threads = max(
        (t for t in range(1, max(cores, default=0) + 1) if sum(c // t for c in cores) >= concurrency * workers),
        default=1,
    )
    return Plan(device, concurrency, workers, settings.cpus_per_worker or (1 if gpus else threads), gpus)


def _capacity(plan: Plan, nodes: list[Node]) -> int:
    """How many trials the nodes could hold if they were idle."""
    workers = 0
    for node in nodes:
        by_gpus = int(node.get("GPU", 0)) * int(1 / plan.gpus + 1e-9) if plan.gpus else math.inf
        workers += int(min(node.get("CPU", 0) // plan.cpus, by_gpus))
    return workers // plan.workers


def _nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _autoscaler_state() -> Any:
    """The autoscaler's latest report; None if there is no autoscaler."""
    status = GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status(timeout_s=30)
    state = autoscaler_pb2.GetClusterStatusReply.FromString(status).autoscaling_state  # type: ignore[attr-defined]
    return state if state.last_seen_cluster_resource_state_version else None


def _autoscaler_provides(bundles: list[dict[str, float]]) -> bool:
    """Ray does not list the node types that it may launch, so ask for the bundles and see what it answers."""
    if not (before := _autoscaler_state()):
        return False
    group = placement_group(bundles)
    try:
        give_up = time.monotonic() + _SECONDS_FOR_AUTOSCALER
        while time.monotonic() < give_up and not group.wait(0.5):
            state = _autoscaler_state() or before
            if any(group.id.hex() in request.details for request in state.infeasible_gang_resource_requests):
                return False
            # Its second report from now on has surely seen the request, and has not called it infeasible.
            if state.autoscaler_state_version > before.autoscaler_state_version + 2:
                break
        return True
    finally:
        remove_placement_group(group)
