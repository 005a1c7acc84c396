"""The checkpoint store: weights, and beside them the rest of what a resume needs."""

from typing import Literal, Protocol

import safetensors.torch
from torch import Tensor

from raytune_reg.results.history import History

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


def needed_files(history: History) -> set[str]:
    """Each open trial's latest state and best weights, and the best weights of all that have ended."""
    open_trials = [trial for trial in history.trials if not trial.end]
    leader = [trial for trial in history.ranking() if trial.end][:1]
    needed = {file_name(trial.best.checkpoint, "weights") for trial in open_trials + leader if trial.best}
    for trial in open_trials:
        for latest in trial.epochs[-1:]:
            needed |= {file_name(latest.checkpoint, part) for part in PARTS}
    return needed
