"""The workers of one trial. With a single worker, every operation here is the identity."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, rows: int) -> slice:
        """Return this worker's slice of the rows. Slices may differ in length by one, so that no row is dropped."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, part: Tensor, rows: int) -> Tensor:
        """Join every worker's slice into one tensor with that many rows."""
        if self.size == 1:
            return part
        whole = part.new_zeros(rows, *part.shape[1:])
        whole[self.share(rows)] = part
        return self.sum(whole)  # unlike all_gather, this takes parts of unequal length

    def average_(self, tensors: list[Tensor]) -> None:
        """Replace each one-dimensional tensor, in place, by its mean over the workers."""
        if self.size > 1 and tensors:
            means = self.sum(torch.cat(tensors)) / self.size
            torch._foreach_copy_(tensors, means.split([len(tensor) for tensor in tensors]))

    def any(self, flag: bool) -> bool:
        """Return whether the flag is set on any worker."""
        return flag if self.size == 1 else bool(self.sum(torch.tensor(int(flag), device=self.device)))
