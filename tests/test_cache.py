"""The cache: reuse of decoded files, eviction and a full disk."""

import errno
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import feather
from support import write_images

from raytune_reg import UserError
from raytune_reg.data import cache
from raytune_reg.data.images import decoding
from raytune_reg.data.samples import load_samples
from raytune_reg.data.sources.demo import demo_folder
from raytune_reg.settings import DataSettings

VIEW = decoding.View(32, "bicubic")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYTUNE_REG_CACHE", str(tmp_path / "cache"))
    return (tmp_path / "cache").resolve()


@pytest.fixture
def photos(tmp_path):
    return write_images(tmp_path / "photos", 8)


@pytest.fixture
def opened(monkeypatch):
    """The class and name of each image file that Pillow opens, such as `red/0.png`."""
    names, open_file = [], Image.open

    def record(path, **options):
        names.append("/".join(Path(path).parts[-2:]))
        return open_file(path, **options)

    monkeypatch.setattr(Image, "open", record)
    return names


def load(root):
    return load_samples(DataSettings(path=str(root), val_fraction=0), 0)


def test_only_changed_and_added_files_are_opened_again(photos, opened, tmp_path, monkeypatch):
    load(photos).decode(["train"], VIEW)
    assert len(opened) == 2 * 24  # once for the survey and once for the pixels
    opened.clear()
    load(photos).decode(["train"], VIEW)
    assert opened == []

    others = write_images(tmp_path / "others", 2, ["new"], seed=1)
    shutil.copy(others / "new/0.png", photos / "green/3.png")
    shutil.copy(others / "new/1.png", photos / "blue/00.png")
    shutil.copy(photos / "red/1.png", photos / "red/copy.png")
    (photos / "blue/5.png").unlink()
    samples = load(photos)
    assert opened == ["blue/00.png", "green/3.png", "red/copy.png"]
    opened.clear()
    decoded = samples.decode(["train"], VIEW)
    assert opened == ["blue/00.png", "green/3.png"]  # the copy's pixels are found by its digest

    expected = decoding.decode(VIEW, samples.files("train"))
    assert np.array_equal(decoded.pixels, expected.pixels)
    assert np.array_equal(decoded.aspects, expected.aspects)
    monkeypatch.setenv("RAYTUNE_REG_CACHE", str(tmp_path / "another cache"))
    assert samples.table == load(photos).table


def test_pixels_are_not_reused_for_another_view(photos):
    samples, squeezed = load(photos), decoding.Squeezed(32, "bicubic")
    samples.decode(["train"], VIEW)
    expected = decoding.decode(squeezed, samples.files("train")).pixels
    assert np.array_equal(samples.decode(["train"], squeezed).pixels, expected)


def test_only_an_unreadable_file_is_tried_again(photos, opened):
    (photos / "red/page.png").write_text("<html>")
    load(photos)
    for _ in range(2):
        opened.clear()
        samples = load(photos)
        assert opened == ["red/page.png"]
    with pytest.raises(UserError, match=r"page\.png: not an image"):
        samples.decode(["train"], VIEW)
    (photos / "red/page.png").unlink()
    opened.clear()
    load(photos).refuse_unreadable()
    assert opened == []


def test_the_cache_makes_room_but_spares_what_a_living_process_uses(empty_cache, monkeypatch):
    monkeypatch.setenv("RAYTUNE_REG_CACHE_GB", "2.5e-6")
    program = """
from raytune_reg.data import cache
for kind in "bcd":
    cache.entry(kind, 0, lambda folder: (folder / "x").write_bytes(bytes(1000)))
"""
    cache.entry("a", 0, lambda folder: (folder / "x").write_bytes(bytes(1000)))
    subprocess.run([sys.executable, "-c", program], check=True)
    cache.entry("e", 0, lambda folder: (folder / "x").write_bytes(bytes(1000)))
    assert sorted(path.name[0] for path in empty_cache.glob("entries/?-*")) == ["a", "d", "e"]


def short_numpy_write(_):
    raise OSError("100000 requested and 3968 written")


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write_bytes(bytes(10**5)),
        lambda file: np.save(file, np.zeros(10**5)),
        lambda file: feather.write_feather(pa.table({"a": [1]}), file),
        short_numpy_write,
    ],
    ids=["python", "numpy", "arrow", "numpy after the header"],
)
def test_a_full_disk_names_the_cache_and_its_variable(empty_cache, write):
    def build(folder):
        (folder / "x.npy").symlink_to("/dev/full")
        write(folder / "x.npy")

    with pytest.raises(UserError, match=rf"{re.escape(str(empty_cache))}: .*is full.*RAYTUNE_REG_CACHE\b"):
        cache.entry("a", 0, build)
    assert [path.name for path in empty_cache.glob("entries/[!.]*")] == []


def test_a_full_disk_is_explained_while_the_demo_is_written(monkeypatch):
    def save(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", save)
    with pytest.raises(UserError, match="RAYTUNE_REG_CACHE"):
        demo_folder()


def test_another_os_error_is_not_blamed_on_the_disk():
    with pytest.raises(FileNotFoundError):
        cache.entry("a", 0, lambda folder: (folder / "absent").read_bytes())


def test_an_empty_split_decodes_to_no_pixels(photos):
    assert load(photos).decode(["val"], VIEW).pixels.shape == (0, 32, 32, 3)
