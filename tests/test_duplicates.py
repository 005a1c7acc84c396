"""Edited copies are duplicates, and distinct pictures with the same layout are not."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image, ImageEnhance, ImageOps
from pyarrow import feather

import raytune_reg
from raytune_reg.data import cache, duplicates
from raytune_reg.data.images.survey import survey
from raytune_reg.data.sources.demo import demo_folder


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYTUNE_REG_CACHE", str(tmp_path / ".cache"))


def picture(seed, low=0, high=256, side=200):
    coarse = np.random.default_rng(seed).integers(low, high, (10, 10, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def framed(seed):
    return ImageOps.expand(picture(seed, 150, 220, side=120), 40)


def cell(seed):
    """A panel with dark bars, as in a factory's photos. Three in a row share their lighting, but not their stains."""
    lighting, stains = picture(seed // 3, 100, 220), picture(100 + seed, 0, 20)
    levels = np.asarray(lighting.convert("L")) + np.asarray(stains.convert("L"))
    levels[40:52] = levels[140:152] = 30
    return ImageOps.expand(Image.fromarray(levels), 12)


def save(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, quality=60, compress_level=1)
    return [str(folder / name) for name in images]


def sets_of(files):
    names = pd.Series([Path(file).name for file in files])
    return [
        list(members) for _, members in names.groupby(survey(files)["duplicate_set"].to_numpy()) if len(members) > 1
    ]


def test_pictures_that_share_only_a_dark_frame_are_distinct(tmp_path):
    images = {f"{seed}.png": framed(seed) if seed < 4 else picture(seed) for seed in range(20)}
    assert sets_of(save(tmp_path, images | {"copy.jpg": framed(2)})) == [["2.png", "copy.jpg"]]


def test_a_copy_is_found_among_pictures_that_all_look_alike(tmp_path):
    images = {f"{seed}.png": cell(seed) for seed in range(24)}
    assert sets_of(save(tmp_path, images | {"copy.jpg": cell(7).resize((160, 160))})) == [["7.png", "copy.jpg"]]


def test_each_kind_of_edited_copy_is_found(tmp_path):
    copies = {
        "small.png": picture(0).resize((40, 30)),
        "compressed.jpg": picture(1),
        "brighter.png": ImageEnhance.Brightness(picture(2)).enhance(1.3),
        "gamma.png": picture(3).point(lambda level: round(255 * (level / 255) ** 0.8)),
        "cropped.png": picture(4).crop((4, 0, 200, 196)),
    }
    files = save(tmp_path, {f"{seed}.png": picture(seed) for seed in range(10)} | copies)
    assert sets_of(files) == [[f"{seed}.png", name] for seed, name in enumerate(copies)]


@pytest.mark.parametrize(("difference", "sets"), [(0, 20), (1, 400)])
def test_each_image_is_compared_only_a_few_times(difference, sets):
    rng, compared = np.random.default_rng(0), []
    vectors = rng.standard_normal((20, 132)).repeat(20, axis=0) + 0.01 * rng.standard_normal((400, 132))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    def compare(first, second):
        compared.append((first, second))
        return difference

    assert len(set(duplicates.find_duplicates(vectors, list(map(str, range(400))), lambda rows: compare))) == sets
    assert len(compared) <= 3 * 400


def test_candidates_are_read_again_only_once(tmp_path, monkeypatch):
    files = save(tmp_path, {"a.png": picture(0), "b.jpg": picture(0), "c.png": picture(1)})
    files += save(tmp_path, {"d.jpg": picture(0).resize((90, 90))})
    assert sets_of(files[:3]) == [["a.png", "b.jpg"]]
    opened, open_file = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path, **options: opened.append(path) or open_file(path, **options))
    assert (sets_of(files[:3]), opened) == ([["a.png", "b.jpg"]], [])
    assert (sets_of(files), opened) == ([["a.png", "b.jpg", "d.jpg"]], 2 * files[3:])


def test_unconfirmed_sets_that_an_earlier_release_cached_are_not_reused(tmp_path):
    files = save(tmp_path, {"a.png": framed(0), "b.png": framed(1)})

    def build(folder):
        table = pa.table({"error": pa.nulls(2, pa.string()), "duplicate_set": [0, 0]})
        feather.write_feather(table, folder / "survey.arrow")

    cache.entry("image-survey", (True, [(file, cache.stamp(file)) for file in files]), build)
    assert sets_of(files) == []


def test_inspect_lists_the_pairs_and_says_which_are_identical(tmp_path):
    seeds = {"train/a/0.png": 0, "train/a/0.jpg": 0, "train/a/1.png": 1, "train/b/2.png": 2, "val/b/2.jpg": 2}
    save(tmp_path, {name: picture(seed) for name, seed in seeds.items()})
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "train/b/1.png")
    found = raytune_reg.inspect(tmp_path)
    assert found.duplicate_pairs == [
        ("train/a/1.png", "train/b/1.png", "identical", "a", "b", "train", "train"),
        ("train/b/2.png", "val/b/2.jpg", "similar", "b", "b", "train", "val"),
        ("train/a/0.jpg", "train/a/0.png", "similar", "a", "a", "train", "train"),
    ]
    assert [line.partition(": ")[2] for line in found.warnings()] == ["1 (1 identical)", "1 (1 similar)"]
    assert "duplicate another: 3 (1 identical, 2 similar)" in str(found)
    assert "identical: train/a/1.png (a), train/b/1.png (b)" in str(found)


def test_texts_that_differ_in_punctuation_are_similar():
    texts = {"text": ["Good film", "Good film", "Bad film", "bad film!"], "label": list("abab"), "split": "train"}
    found = raytune_reg.inspect(pd.DataFrame(texts))
    assert (
        sorted(pair.kind for pair in found.duplicate_pairs) == sorted(found.conflict_kinds) == ["identical", "similar"]
    )


def test_tiny_digits_that_look_alike_are_not_duplicates():
    assert raytune_reg.inspect(demo_folder()).duplicates == 0
