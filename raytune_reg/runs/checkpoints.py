"""Checkpoints. Each is two files: the weights, and the progress (optimizer and method state) that a resume needs."""

from collections.abc import Iterable
from typing import Literal, Protocol

import safetensors.torch
from torch import Tensor

from raytune_reg.runs.history import History
from raytune_reg.runs.store import Store

FOLDER = "checkpoints"

Part = Literal["weights", "progress"]
PARTS: tuple[Part, Part] = ("weights", "progress")


class Files(Protocol):
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, data: bytes) -> None: ...


def file_name(checkpoint: str, part: Part) -> str:
    return f"{FOLDER}/{checkpoint}.{part}.safetensors"


def save(files: Files, checkpoint: str, part: Part, tensors: dict[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    files.write(file_name(checkpoint, part), safetensors.torch.save(plain))


def load(files: Files, checkpoint: str, part: Part) -> dict[str, Tensor]:
    return safetensors.torch.load(files.read(file_name(checkpoint, part)))


def delete(store: Store, checkpoint: str) -> None:
    for part in PARTS:
        store.delete(file_name(checkpoint, part))


def needed_files(history: History, fork_points: Iterable[str] = (), leaders: int = 1) -> set[str]:
    """List the files to keep: open trials' latest states and best weights, the best trials' weights and fork points."""
    open_trials = [trial for trial in history.trials if not trial.end]
    ended = [trial for trial in history.ranking() if trial.end][:leaders]
    if leaders > 1:  # a finish measures the others against the default config
        ended += history.trials[:1]
    needed = {file_name(trial.best.checkpoint, "weights") for trial in open_trials + ended if trial.best}
    latest = [trial.epochs[-1].checkpoint for trial in open_trials if trial.epochs]
    return needed | {file_name(checkpoint, part) for checkpoint in [*latest, *fork_points] for part in PARTS}
