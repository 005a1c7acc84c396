"""Composes multi-label data from class folders: 2×2 mosaics, each labelled with its tiles' classes.

No tile is used twice, so none is on both sides of a split.

    python scripts/make_mosaics.py eurosat mosaics
"""

import argparse
import csv
import random
from pathlib import Path

from PIL import Image

from raytune_reg.data.folders import list_class_folders
from raytune_reg.data.images.image_files import open_image
from raytune_reg.data.label_sets import joined


def make_mosaics(source: Path, target: Path, side: int) -> None:
    tiles = list_class_folders(source).files
    random.Random(0).shuffle(tiles)
    target.mkdir(parents=True)
    with (target / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["path", "labels"])
        for number in range(len(tiles) // 4):
            four, mosaic = tiles[4 * number : 4 * number + 4], Image.new("RGB", (2 * side, 2 * side))
            for place, tile in enumerate(four):
                corner = place % 2 * side, place // 2 * side
                mosaic.paste(open_image(source / tile.path).resize((side, side)), corner)
            mosaic.save(target / f"{number:05}.png")
            table.writerow([f"{number:05}.png", joined(tile.label for tile in four)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--side", type=int, default=64, help="The side of a tile, in pixels.")
    make_mosaics(**vars(parser.parse_args()))
