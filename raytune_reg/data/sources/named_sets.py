"""The data sets from the papers that torchvision provides."""

from pathlib import Path
from typing import Any

from PIL import Image
from torchvision import datasets

from raytune_reg.data import cache
from raytune_reg.data.folders import list_class_folders
from raytune_reg.data.listing import LabelledFile, Listing
from raytune_reg.errors import UserError, did_you_mean, first_line

_WITH_SPLITS = {
    "aircraft": (datasets.FGVCAircraft, ("train", "val", "test")),
    "cars": (datasets.StanfordCars, ("train", "test")),
    "flowers102": (datasets.Flowers102, ("train", "val", "test")),
}
_AS_CLASS_FOLDERS = {
    "caltech256": (datasets.Caltech256, "caltech256/256_ObjectCategories"),
    "eurosat": (datasets.EuroSAT, "eurosat/2750"),
}
_AS_ARRAYS = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}
NAMES = sorted([*_WITH_SPLITS, *_AS_CLASS_FOLDERS, *_AS_ARRAYS])


def list_named_set(name: str, folder: Path) -> Listing:
    """List a data set under torchvision's root `folder`, downloading it if needed."""
    if name not in NAMES:
        raise UserError(f"data.path: unknown data set '{name}' ({', '.join(NAMES)}).{did_you_mean(name, NAMES)}")
    try:
        if name in _WITH_SPLITS:
            return _list_splits(name, folder)
        if name in _AS_ARRAYS:
            return list_class_folders(
                cache.entry("named", (name, folder), lambda new: _write_arrays(name, folder, new))
            )
        kind, inner = _AS_CLASS_FOLDERS[name]
        if not (folder / inner).is_dir():
            kind(folder, download=True)
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(f"data.path: cannot get '{name}' into {folder}: {first_line(error)}") from None
    listing = list_class_folders(folder / inner)
    # Caltech's 257th folder is background, which the papers leave out.
    return Listing(listing.root, [file for file in listing.files if file.label != "257.clutter"], listing.skipped)


def _list_splits(name: str, folder: Path) -> Listing:
    kind, splits = _WITH_SPLITS[name]
    files = []
    for split in splits:
        # The Cars archive is no longer served, so torchvision raises an error if asked to download it.
        part: Any = kind(folder, split=split, download=name != "cars", loader=Path)
        files += [LabelledFile(path.relative_to(folder).as_posix(), part.classes[label], split) for path, label in part]
    return Listing(folder, files, [])


def _write_arrays(name: str, folder: Path, target: Path) -> None:
    for split in "train", "test":
        part = _AS_ARRAYS[name](folder, train=split == "train", download=True)
        for label in part.classes:
            (target / split / label).mkdir(parents=True)
        for index, (pixels, label) in enumerate(zip(part.data, part.targets, strict=True)):
            Image.fromarray(pixels).save(target / split / part.classes[label] / f"{index:05}.png", compress_level=1)
