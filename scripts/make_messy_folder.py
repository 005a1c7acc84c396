"""Makes the tutorial's folder from scikit-learn's handwritten digits, with the flaws that real folders have.

    python scripts/make_messy_folder.py photos

`photos/` gets 400 images, of which every fifth is misfiled. `photos-new/` gets the others, with their true labels.
"""

import random
import shutil
from pathlib import Path

import typer

from raytune_reg.data.sources.demo import demo_folder


def main(target: Path) -> None:
    rng, files = random.Random(0), sorted(demo_folder().glob("*/*"))
    rng.shuffle(files)
    classes, fresh = sorted({file.parent.name for file in files}), target.with_name(f"{target.name}-new")
    for name in classes:
        (target / name).mkdir(parents=True)
        (fresh / name).mkdir(parents=True)
    for number, file in enumerate(files[:400]):
        wrong = rng.choice([name for name in classes if name != file.parent.name])
        shutil.copy(file, target / (file.parent.name if number % 5 else wrong))
    for file in files[400:]:
        shutil.copy(file, fresh / file.parent.name)
    shutil.copy(files[1], target / files[1].parent.name / f"Copy of {files[1].name}")
    (target / "3" / "notes.txt").write_text("Check the threes.\n")
    (target / "7" / "cut-short.png").write_bytes(files[0].read_bytes()[:40])


if __name__ == "__main__":
    typer.run(main)
