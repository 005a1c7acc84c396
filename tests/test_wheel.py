import os
import subprocess
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from support import COMMAND


def test_the_wheel_runs_a_shipped_space_from_any_directory(data, tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    (site / "raytune_reg/search_spaces/regsl.yaml").rename(site / "raytune_reg/search_spaces/only_in_the_wheel.yaml")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([*COMMAND, *map(str, arguments)], cwd=tmp_path, env=environment, text=True)

    assert "only_in_the_wheel RegSL" in run("spaces")
    (tmp_path / "mine.yaml").write_text(run("spaces", "only_in_the_wheel"), "utf-8")
    model = "--model", "test_resnet", "--image-size", 32, "--set", "model.pretrained=false"
    run("tune", "--space", "mine.yaml", "--data", data, "--trials", 1, "--epochs", 1, "--out", "run", *model)
    assert (tmp_path / "run/report.html").is_file()
