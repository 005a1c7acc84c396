"""Image formats, limits and the cache."""

import json
import shutil
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageCms
from support import write_images

import raytune_reg
from raytune_reg import UserError
from raytune_reg.data import samples
from raytune_reg.data.images import decoding, parallel
from raytune_reg.data.images.image_files import FORMATS
from raytune_reg.settings import DataSettings

VIEW = decoding.View(32, "bicubic")


@pytest.fixture
def picture():
    levels = np.random.default_rng(0).integers(40, 220, (3, 4, 3), np.uint8)
    return Image.fromarray(levels).resize((96, 64), Image.Resampling.BICUBIC)


def seen(path):
    decoded = decoding.decode(VIEW, [str(path)])
    assert decoded.errors == [None]
    return decoded.pixels[0].astype(float)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[(format, "RGB") for format in ("JPEG", "WEBP", "AVIF", "TIFF", "BMP", "HEIF")],
        *[
            ("JPEG", "CMYK"),
            ("TIFF", "CMYK"),
            ("PNG", "RGBA"),
            ("PNG", "P"),
            ("GIF", "P"),
            ("PNG", "LA"),
            ("JPEG", "L"),
        ],
    ],
)
def test_a_format_looks_like_the_original_whatever_its_extension(tmp_path, picture, format, mode):
    if format not in FORMATS:
        pytest.skip("needs the heic extra")
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / "a.jpg", format, quality=95)
    expected = picture.convert("L").convert("RGB") if "L" in mode else picture
    assert np.abs(seen(tmp_path / "a.jpg") - VIEW(expected)).mean() < 3


@pytest.mark.parametrize("size", [(33, 57), (57, 33), (100, 31), (20, 21), (300, 200)])
def test_the_view_is_timms_transform(picture, size):
    transform = timm.data.create_transform(32, crop_pct=1.0, interpolation="bicubic", normalize=False)
    assert np.array_equal(transform(picture.resize(size)).permute(1, 2, 0), VIEW(picture.resize(size)))


def test_a_profile_that_does_not_fit_is_ignored_and_floats_keep_their_contrast(tmp_path, picture):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture.convert("CMYK").save(tmp_path / "a.tif", icc_profile=profile)
    assert np.array_equal(seen(tmp_path / "a.tif"), VIEW(picture))
    Image.fromarray(np.linspace(0, 2.5, 1024, dtype=np.float32).reshape(32, 32)).save(tmp_path / "a.tif")
    assert np.ptp(seen(tmp_path / "a.tif")) == 255


def test_a_large_jpeg_decoded_small_gives_nearly_the_same_pixels(tmp_path, picture):
    picture.resize((2400, 1600)).save(tmp_path / "a.jpg", quality=95)
    assert np.abs(seen(tmp_path / "a.jpg") - VIEW(Image.open(tmp_path / "a.jpg"))).max() <= 3


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_input_past_the_limits_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    write_images(tmp_path / "data", 3)
    Image.new("L", (1, 5_000_000)).save(tmp_path / "data/red/strip.png")
    small, header = (
        (tmp_path / "data/red/0.png").read_bytes(),
        b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0),
    )
    (tmp_path / "data/red/bomb.png").write_bytes(
        small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    )
    (tmp_path / "classes.csv").write_text(
        "path,label\n" + "".join(f"data/red/0.png{'x' * (n > 0)}{n or ''},{n}\n" for n in range(10_001))
    )
    (tmp_path / "laughs.yaml").write_text(
        "".join(f"k{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9 if n else 1}]\n" for n in range(20))
    )
    (tmp_path / "merges.yaml").write_text(
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
    )
    (tmp_path / "deep.yaml").write_text("[" * 40_000)
    program = """
import resource, raytune_reg
from raytune_reg.data.images import decoding
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
strip = decoding.decode(decoding.View(224, "bicubic"), ["data/red/strip.png"])
print(raytune_reg.inspect("data").unreadable, strip.errors)
for arguments in {"data": "classes.csv"}, {"space": "laughs.yaml"}, {"space": "merges.yaml"}, {"space": "deep.yaml"}:
    try:
        raytune_reg.inspect(**arguments)
    except raytune_reg.UserError as error:
        print(error)
"""
    images, classes, laughs, merges, deep = subprocess.check_output(
        [sys.executable, "-c", program], text=True, cwd=tmp_path
    ).splitlines()
    assert merges.replace("merges", "laughs") == laughs
    assert images == "{'red/bomb.png': 'has more than 250,000,000 pixels'} [None]"
    assert ("2 to 10,000 classes" in classes, "may hold 10,000 values" in laughs, deep.startswith("deep.yaml")) == (
        True,
    ) * 3


def decode_train(root):
    return samples.load_samples(DataSettings(path=str(root), val_fraction=0), 0).decode(["train"], VIEW).pixels


def test_the_cache_is_reused_and_notices_a_changed_file(tmp_path, monkeypatch):
    first = decode_train(write_images(tmp_path, 2))
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", None)
        assert np.array_equal(decode_train(tmp_path), first)
    shutil.copy2(tmp_path / "red/1.png", tmp_path / "blue/0.png")
    assert np.array_equal(decode_train(tmp_path), first[[5, 1, 2, 3, 4, 5]])


def test_processes_decode_what_threads_do(data, monkeypatch):
    files = list(map(str, sorted(data.glob("*/*/*.png"))))
    monkeypatch.setattr(parallel, "_MAX_ITEMS_FOR_THREADS", 0)
    chunks = [chunk.pixels for chunk in decoding.decode_in_chunks(files, VIEW)]
    assert np.array_equal(np.concatenate(chunks), decoding.decode(VIEW, files).pixels)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("attack", ["pickle as weights", "checkpoint_path", "pretrained file", "hub architecture"])
def test_a_strangers_model_runs_no_code(finished_run, data, tmp_path, monkeypatch, attack):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(f"{finished_run.folder}/model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    torch.save(Trap(), trap := model / ("model.safetensors" if attack == "pickle as weights" else "pytorch_model.bin"))
    if attack == "checkpoint_path":
        config["model_args"] = {"checkpoint_path": str(trap)}
    elif attack == "pretrained file":
        config["model_args"] = {"pretrained_cfg_overlay": {"file": str(trap), "source": ""}}
    elif attack == "hub architecture":
        config["architecture"] = f"local-dir:{finished_run.folder}/model"
    (model / "config.json").write_text(json.dumps(config))
    with suppress(UserError):
        assert raytune_reg.predict(model, data / "val").equals(raytune_reg.predict(finished_run, data / "val"))
    assert not (tmp_path / "sprung").exists()
