"""What the command line adds to the verbs."""

import os

import pytest
import torch
from support import cli, config_file, invoke, tiny, write_images

import raytune_reg

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_command_that_loads_torch_writes_nothing_to_stderr(data, tmp_path):
    done = cli("train", "--config", config_file(tmp_path, tiny(data, epochs=1)), "--out", tmp_path / "run")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("arguments", [["tune"], ["tune", "--space"], ["train", "--config"], ["inspect"]])
def test_data_without_its_flag_suggests_the_flag(data, arguments):
    done = invoke(*arguments, data)
    assert done.exit_code == 2
    assert "--data" in done.stderr


def test_an_ascii_locale_prints_a_class_name_with_escapes(tmp_path):
    write_images(tmp_path, 4, ["a", "b"])
    rows = [f"{folder}/{number}.png,{label}" for folder, label in [("a", "Zoë"), ("b", "Bo")] for number in range(4)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
    done = cli("inspect", "--data", tmp_path / "labels.csv", env=os.environ | ASCII_LOCALE)
    assert (done.returncode, done.stderr) == (0, "")
    assert r"Zo\xeb" in done.stdout


def test_an_ascii_locale_gives_advice_for_a_file_name_that_it_cannot_open(tmp_path):
    write_images(tmp_path, 4, ["Zoë", "Bo"])
    rows = [f"{label}/{number}.png,{label}" for label in ("Zoë", "Bo") for number in range(4)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
    for source in tmp_path, tmp_path / "labels.csv":
        done = cli("inspect", "--data", source, env=os.environ | ASCII_LOCALE)
        assert done.returncode == 2
        assert "PYTHONUTF8=1" in done.stderr
        assert "Traceback" not in done.stderr
    assert cli("inspect", "--data", tmp_path, env=os.environ | ASCII_LOCALE | {"PYTHONUTF8": "1"}).returncode == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_device_is_refused_before_the_folder_holds_a_run(data, tmp_path):
    with pytest.raises(raytune_reg.UserError, match="no 'cuda' device"):
        raytune_reg.train(tiny(data, device="cuda"), out=tmp_path, quiet=True)
    assert not list(tmp_path.iterdir())
