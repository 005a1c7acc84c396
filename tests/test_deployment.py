import shlex
from pathlib import Path

import pytest
import typer
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from raytune_reg.cli import app

DEPLOY = Path(__file__).parents[1] / "scripts/deploy"


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_launcher_files_pass_rays_schema_and_keep_the_dashboard_private(cloud):
    config = prepare_config(YAML(typ="safe").load(DEPLOY / f"{cloud}.yaml"))
    validate_config(config)
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    head, worker = config["available_node_types"].values()
    assert ("spot" in str(head).lower(), "spot" in str(worker).lower(), worker["min_workers"]) == (False, True, 0)


def test_the_ray_job_runs_a_valid_command_and_keeps_the_dashboard_private():
    spec = YAML(typ="safe").load(DEPLOY / "rayjob.yaml")["spec"]
    _, verb, *arguments = shlex.split(spec["entrypoint"])
    assert typer.main.get_command(app).commands[verb].make_context(verb, arguments).params["resume"]
    assert spec["rayClusterSpec"]["headGroupSpec"]["serviceType"] == "ClusterIP"
