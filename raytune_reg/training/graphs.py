"""Replays a whole training step as one CUDA graph. With small batches, launching kernels takes most of a step."""

from collections.abc import Callable

import torch
from torch import Tensor

_EAGER_STEPS = 3
"""The steps that run before recording, so that the optimizer's state and the libraries' workspaces exist."""


class StepGraph:
    def __init__(self) -> None:
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0

    def run(self, step: Callable[[Tensor, Tensor], None], images: Tensor, ids: Tensor) -> None:
        """Run one step, which must keep all its state in tensors that it updates in place."""
        if self._eager_steps < _EAGER_STEPS:
            self._eager_steps += 1
            main, side = torch.cuda.current_stream(), torch.cuda.Stream()
            side.wait_stream(main)
            with torch.cuda.stream(side):
                step(images, ids)
            main.wait_stream(side)
            return
        if self._graph is None:
            self._images, self._ids, self._graph = images.clone(), ids.clone(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):  # records the kernels, and runs none
                step(self._images, self._ids)
        self._images.copy_(images)
        self._ids.copy_(ids)
        self._graph.replay()
