"""A model from an earlier run is not scored, unremarked, on what it has trained on."""

import shutil

import pandas as pd
import pytest
from PIL import Image
from support import tiny, write_images

import raytune_reg
from raytune_reg.config.loading import load_space
from raytune_reg.pipeline.samples import load_run_samples
from raytune_reg.runs.run_folder import SEEN_BY_START

LOADED = {"model.pretrained": True}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Run a trains on `photos`. Run b starts from it, and trains on other images."""
    root = tmp_path_factory.mktemp("lineage")
    photos, others = write_images(root / "photos", 10), write_images(root / "others", 4, seed=1)
    raytune_reg.train(tiny(photos, epochs=1), out=root / "a", quiet=True)
    raytune_reg.train(tiny(others, epochs=1), model=root / "a", out=root / "b", quiet=True, overrides=LOADED)
    return root


def load(data, **overrides):
    return load_run_samples(load_space(tiny(data), LOADED | {"train.seed": 1} | overrides).default)


def val_paths(run):
    return pd.read_parquet(run / "samples.parquet").query("split == 'val'").path.tolist()


@pytest.mark.parametrize(
    ("key", "place"), [("model.name", "a"), ("model.name", "b"), ("model.weights", "a/model/model.safetensors")]
)
def test_val_is_cut_from_the_images_that_the_model_has_not_trained_on(runs, key, place):
    samples = load(runs / "photos", **{key: runs / place})
    val, unseen = set(samples.column("val", "path").to_pylist()), set(val_paths(runs / "a"))
    assert (val < unseen, 2 * len(val), samples.already_trained_on) == (True, len(unseen), {})
    assert not set(load(runs / "photos").column("val", "path").to_pylist()) <= unseen


def test_a_copy_of_a_trained_image_stays_out_of_val_too(runs, tmp_path):
    photos = shutil.copytree(runs / "photos", tmp_path / "photos")
    for file in list(photos.glob("*/*.png")):
        if file.relative_to(photos).as_posix() not in val_paths(runs / "a"):
            Image.open(file).save(file.with_suffix(".bmp"))  # another digest, which is listed first
    samples = load(photos, **{"model.name": runs / "a"})
    assert set() < set(samples.column("val", "path").to_pylist()) < set(val_paths(runs / "a"))


def test_trained_images_are_counted_where_they_cannot_be_kept_out(runs, tmp_path):
    cut = load(runs / "others", **{"model.name": runs / "b", "data.test_fraction": 0.2})
    assert cut.already_trained_on == {"val": 3}
    shutil.copytree(runs / "others", tmp_path / "train")
    shutil.copytree(runs / "photos", tmp_path / "test")
    assert load(tmp_path, **{"model.name": runs / "a"}).already_trained_on == {"test": 24}


def test_evaluate_follows_the_runs_back(runs, tmp_path):
    assert raytune_reg.evaluate(runs / "b/model", runs / "photos").trained_on == 24
    older = shutil.copytree(runs / "b", tmp_path / "b", ignore=shutil.ignore_patterns(SEEN_BY_START))
    assert raytune_reg.evaluate(older, runs / "photos").trained_on == 24
    moved = (runs / "a").rename(tmp_path / "a")
    try:
        assert "trained on 24 of these" in str(raytune_reg.evaluate(runs / "b", runs / "photos"))
    finally:
        moved.rename(runs / "a")


def test_studies_remark_on_it(runs, tmp_path):
    options = {"data": runs / "photos", "model": runs / "b", "epochs": 1, "quiet": True}
    study = raytune_reg.fewshot(["linear_probe"], ways=3, shots=[1], episodes=8, out=tmp_path / "study", **options)
    assert "trained on 24 of the queries" in str(study)
    shutil.copytree(runs / "others", tmp_path / "own/train")
    options["data"] = shutil.copytree(runs / "photos", tmp_path / "own/test").parent
    comparison = raytune_reg.compare(["finetune"], seeds=1, trials=1, out=tmp_path / "comparison", **options)
    assert "trained on up to 24 of the test" in str(comparison)
