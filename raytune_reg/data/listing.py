"""What every source of data comes to: files on this machine, with their labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class LabelledFile(NamedTuple):
    path: str
    """From the listing's root, with forward slashes. It identifies the image."""
    label: str
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Listing:
    root: Path
    files: list[LabelledFile]
    skipped: list[str]
    """Hidden files, files that are not images, and images with no label."""
