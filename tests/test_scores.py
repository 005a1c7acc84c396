"""What a whole run says about its accuracy."""

import re
import shutil
from pathlib import Path

import pytest
from support import CLASSES, tiny, write_images

import raytune_reg

PROBE = {"probe_start": {}, "linear_probe": {}}
NOISY = {"data.noise": {"rate": 0.3, "in_val": True}, "data.val_fraction": 0.4}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("scores") / "train", 40)


def test_the_headline_is_the_accuracy_on_true_labels(photos, tmp_path, capsys):
    result = raytune_reg.train(tiny(photos, PROBE, epochs=1), out=tmp_path, overrides=NOISY)
    low, high = result.accuracy_interval
    assert result.val_accuracy < 0.75 < low < result.accuracy_estimate <= high
    assert low < raytune_reg.evaluate(result, write_images(tmp_path / "new", 60, seed=5)).accuracy <= high
    assert f"\n\nEstimated accuracy on true labels: {result.accuracy_estimate:.1%}" in capsys.readouterr().out
    recalls = re.findall(r"<td>\d+</td><td>([\d.]+)%</td>", Path(result.folder, "report.html").read_text())
    assert sum(map(float, recalls[:3])) / 300 > result.val_accuracy + 0.15


def test_wrong_test_labels_and_a_leak_are_both_remarked_on(photos, tmp_path, capsys):
    first = raytune_reg.train(tiny(photos, PROBE, epochs=1), out=tmp_path / "a", quiet=True)
    write_images(tmp_path / "data/train", 30, seed=3)
    test = shutil.copytree(photos, tmp_path / "data/test")
    for name, other in zip(CLASSES, [*CLASSES[1:], CLASSES[0]], strict=True):
        for file in sorted((test / name).glob("[0-9]*"))[:15]:
            file.rename(test / other / f"moved {file.name}")
    config = tiny(tmp_path / "data", PROBE, epochs=1) | {"model": {"name": first.folder}}
    result = raytune_reg.train(config, out=tmp_path / "b")
    for text in " ".join(capsys.readouterr().out.split()), Path(result.folder, "report.html").read_text():
        assert "Many test labels look wrong" in text
        assert "already trained on 96 of the test samples" in text


def test_a_model_that_predicts_one_class_is_remarked_on(photos, tmp_path, capsys):
    result = raytune_reg.train(tiny(photos, epochs=1, lr=1e-12, freeze_batch_norm=True), out=tmp_path)
    assert (result.summary["beats_chance"], result.summary["only_predicted_class"] in CLASSES) == (False, True)
    assert "for everything" in capsys.readouterr().out
