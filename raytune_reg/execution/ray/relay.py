"""Lets workers that cannot see a local run folder read and write checkpoints through the driver's node."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raytune_reg.runs.store import Store


@dataclass(frozen=True)
class RelayedStore:
    store: Store
    marker: str
    """A worker that finds this file is on the driver's node or shares its mount."""
    node: str

    def read(self, name: str) -> bytes:
        return self._call(Store.read, name)

    def write(self, name: str, data: bytes) -> None:
        self._call(Store.write, name, data)

    def _call(self, method: Any, *arguments: Any) -> Any:
        if self.store.exists(self.marker):
            return method(self.store, *arguments)
        at_driver = NodeAffinitySchedulingStrategy(self.node, soft=False)
        task = ray.remote(method).options(num_cpus=0, scheduling_strategy=at_driver)
        return ray.get(task.remote(self.store, *arguments))


@contextmanager
def reachable(store: Store) -> Iterator[Store | RelayedStore]:
    """Yield the store in a form that any worker can use."""
    if not store.is_local:
        yield store
        return
    marker = f"checkpoints/{uuid.uuid4().hex}.marker"
    store.write(marker, b"")
    try:
        yield RelayedStore(store, marker, ray.get_runtime_context().get_node_id())
    finally:
        store.delete(marker)
