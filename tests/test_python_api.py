"""The package as a notebook sees it."""

import inspect
import pydoc
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image
from support import tiny, write_images

import raytune_reg
from raytune_reg import UserError
from raytune_reg.data import progress

VERBS = [name for name in raytune_reg.__all__ if name.islower() and name != "register_method"]
REFERENCE = Path(__file__).parents[1] / "docs/python.md"


@pytest.fixture(scope="module")
def predictor(finished_run):
    return raytune_reg.load(finished_run)


def assert_same_predictions(found, expected):
    pd.testing.assert_frame_equal(found.drop(columns="path"), expected.drop(columns="path"), rtol=0, atol=2e-6)


def test_dir_and_help_show_the_public_names():
    assert {"tune", "load", "Result", "__version__"} <= set(dir(raytune_reg))
    assert "pipeline" not in dir(raytune_reg)
    text = pydoc.render_doc(raytune_reg, renderer=pydoc.plaintext)
    assert all(f"{name}(" in text for name in VERBS)
    assert raytune_reg.__version__ == version("raytune-reg")


def test_the_verbs_and_the_command_line_help_load_no_torch():
    program = f"""
import sys, raytune_reg
from raytune_reg.cli import app
verbs = [getattr(raytune_reg, name) for name in {VERBS}]
app(["tune", "--help"], standalone_mode=False)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("\nFalse\n")


@pytest.mark.parametrize("name", VERBS)
def test_each_verb_documents_its_parameters_and_takes_quiet(name):
    verb = getattr(raytune_reg, name)
    parameters = inspect.signature(verb).parameters
    assert sorted(re.findall(r"^(\w+) : ", verb.__doc__, re.MULTILINE)) == sorted(parameters)
    assert parameters["quiet"].default is False
    assert ">>> " in verb.__doc__
    assert f"`{name}(" in REFERENCE.read_text("utf-8")


@pytest.mark.parametrize("quiet", [False, True])
def test_quiet_hides_the_progress_bars(finished_run, data, monkeypatch, quiet):
    disabled, real_bar = [], progress.tqdm

    def recording_bar(*arguments, disable, **options):
        disabled.append(disable)
        return real_bar(*arguments, disable=True, **options)

    monkeypatch.setattr(progress, "tqdm", recording_bar)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    raytune_reg.evaluate(finished_run, data, quiet=quiet)
    raytune_reg.load(finished_run, quiet=quiet).predict(data / "val")
    assert set(disabled) == {quiet}


@pytest.mark.parametrize("verb", ["tune", "train", "compare", "fewshot"])
def test_data_in_place_of_a_space_suggests_the_data_argument(data, verb):
    for source in data, "labels.csv", "s3://bucket/photos", pd.DataFrame({"path": ["a.png"], "label": ["a"]}):
        with pytest.raises(UserError, match="data="):
            getattr(raytune_reg, verb)(source)


def test_a_run_in_place_of_a_config_suggests_its_best_yaml(finished_run):
    with pytest.raises(UserError, match=r"best\.yaml"):
        raytune_reg.train(finished_run.folder)


def test_a_folder_does_not_hide_the_shipped_space_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("regsl").mkdir()
    with pytest.raises(UserError, match="is a distribution"):
        raytune_reg.train("regsl")


def test_a_result_has_a_short_repr(finished_run):
    assert isinstance(finished_run, raytune_reg.Result)
    scores = f"val_accuracy={finished_run.val_accuracy:.4f}, test_accuracy={finished_run.test_accuracy:.4f}"
    assert repr(finished_run) == f"Result(folder={finished_run.folder!r}, model='test_resnet', trials=1, {scores})"


def test_label_issues_keeps_names_that_look_like_formulas(tmp_path):
    classes = ["-ve", "+ve", "'quoted"]
    data = write_images(tmp_path / "data", 6, classes)
    issues = raytune_reg.train(tiny(data, {"probe_start": {}}, epochs=1), out=tmp_path / "run", quiet=True).label_issues
    assert "'-ve" in (tmp_path / "run/label_issues.csv").read_text()
    assert set(issues.given_label) == set(classes) >= set(issues.suggested_label)
    assert all((data / path).is_file() for path in issues.path)


def test_a_predictor_stays_loaded(finished_run, data, tmp_path):
    run = shutil.copytree(finished_run.folder, tmp_path / "run")
    expected, predictor = raytune_reg.predict(run, data / "val", top_k=2), raytune_reg.load(run)
    shutil.rmtree(run)
    pd.testing.assert_frame_equal(predictor(data / "val", top_k=2), expected)
    assert predictor.classes == ["blue", "green", "red"]


def test_images_and_arrays_give_the_predictions_of_their_files(predictor, data):
    files = sorted(data.glob("val/*/0.png"))
    expected, images = predictor.predict(files), [Image.open(file) for file in files]
    arrays = [np.array(image) for image in images]
    for inputs in images, arrays, [array / 255 for array in arrays], pd.Series(map(str, files)), iter(files):
        assert_same_predictions(predictor.predict(inputs), expected)
    mixed = predictor.predict([images[0], files[1], torch.from_numpy(arrays[2])])
    assert_same_predictions(mixed, expected)
    assert mixed.path.tolist() == ["<image 0>", str(files[1]), "<image 2>"]
    assert_same_predictions(predictor.predict(arrays[0]), expected[:1])
    assert_same_predictions(predictor.predict(np.stack(arrays[:1] * 2)), predictor.predict(files[:1] * 2))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16", "F", "rotated"])
def test_an_image_of_any_mode_is_read_as_its_file_is(predictor, tmp_path, mode):
    noise, options = np.random.default_rng(0).integers(0, 256, (30, 50, 4), np.uint8), {}
    file = tmp_path / ("a.tiff" if mode in ("CMYK", "F") else "a.png")
    if mode in ("I;16", "F"):
        image = Image.fromarray(noise[..., 0].astype(np.uint16 if mode == "I;16" else np.float32) * 16)
    elif mode == "rotated":
        image, options = Image.fromarray(noise[..., :3]), {"exif": Image.Exif()}
        options["exif"][ExifTags.Base.Orientation] = 6
    else:
        image = Image.fromarray(noise).convert(mode)
    image.save(file, **options)
    expected = predictor.predict(file)
    assert expected.error.isna().all()
    assert_same_predictions(predictor.predict(Image.open(file)), expected)


def test_a_damaged_image_in_memory_gets_a_row_with_its_error(predictor, data, tmp_path):
    (tmp_path / "half.png").write_bytes((whole := data / "val/red/0.png").read_bytes()[:900])
    table = predictor.predict([Image.open(tmp_path / "half.png"), Image.open(whole)])
    assert table.error.notna().tolist() == table.label.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((3, 32, 32), np.uint8), r"has the shape \(3, 32, 32\)"),
        (np.full((32, 32, 3), -1.5), "with no normalization"),
        (np.full((32, 32, 3), 300), "from 300 to 300"),
        ([None], "not NoneType"),
        ([], "no image"),
    ],
)
def test_an_input_that_is_no_image_is_explained(predictor, inputs, message):
    with pytest.raises(UserError, match=message):
        predictor.predict(inputs)
