"""Random numbers that are a pure function of (seed, purpose, epoch, image id).

They have no state to save, and do not depend on the device or on which worker holds an image.
"""

import zlib

import torch
from torch import Tensor

_LOW_32_BITS = 0xFFFFFFFF


def epoch_key(seed: int, purpose: str, epoch: int) -> int:
    """Return the key from which one epoch's random numbers for one purpose are derived."""
    return zlib.crc32(f"{seed}/{purpose}/{epoch}".encode())


def seed_torch(key: int, device: torch.device) -> None:
    """Seed torch's global generator, which dropout and new layers use."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(key)  # seeding every kind of device takes longer than a small epoch
    else:
        torch.manual_seed(key)


def uniform(key: Tensor | int, ids: Tensor, width: int) -> Tensor:
    """Return `width` uniform numbers in [0, 1) for each id."""
    rows = _scramble(_scramble(ids) ^ key)
    bits = _scramble(rows[:, None] ^ _scramble(torch.arange(1, width + 1, device=ids.device)))
    return (bits >> 8).float() / 2**24  # as many bits as a float32 holds


def _scramble(bits: Tensor) -> Tensor:
    """Apply a 32-bit multiply-xorshift hash. The factor is small enough that int64 never overflows."""
    for _ in range(2):
        bits = ((bits >> 16) ^ bits) * 0x45D9F3B & _LOW_32_BITS
    return (bits >> 16) ^ bits
