"""Searches on clusters of several real Ray nodes."""

import subprocess

import pytest
from local_clusters import RAY, LocalCluster, free_port, kill_tree
from support import (
    COMMAND,
    assert_every_trial_accounted_for,
    cli,
    config_file,
    curves,
    events,
    family_of,
    small_search,
    start_cli,
    uninterrupted_curves,
    wait_until,
)

import raytune_reg
from raytune_reg import UserError

pytestmark = pytest.mark.slow


def tune_on(cluster, tree, folder):
    space = config_file(folder, tree)
    process = start_cli(
        "tune", "--space", space, "--out", folder / "run", "--address", cluster.address, env=cluster.env
    )
    cluster.callback(kill_tree, process)
    return process


def test_the_autoscaler_goes_from_no_workers_to_two_and_back(data, tmp_path):
    with LocalCluster(port=6379) as cluster:  # the provider's nodes look for the head there
        cluster.start_autoscaler(workers=3)

        def workers():
            return sum(child.info["name"] == "raylet" for child in family_of()) - 1

        counts = [workers()]
        search = tune_on(cluster, small_search(data, trials=6, epochs=20, concurrency=2), tmp_path)
        wait_until(lambda: counts.append(workers()) or search.poll() is not None, 200, pause=0.5)
        assert search.returncode == 0, search.stdout.read()
        assert_every_trial_accounted_for(tmp_path / "run", 6)
        assert (counts[0], max(counts)) == (0, 2)
        wait_until(lambda: workers() == 0, pause=0.5)

        (tmp_path / "big").mkdir()
        search = tune_on(cluster, small_search(data, cpus_per_worker=4), tmp_path / "big")
        assert search.wait(90) == 2
        assert "no autoscaler can add" in search.stdout.read()


def test_a_killed_node_loses_nothing_and_a_late_one_needs_no_shared_disk(data, finished_run, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("hiding folders from a node needs root")
    run, tree = tmp_path / "run", small_search(data, trials=4, epochs=60, concurrency=2)
    tree["model"] = {"name": f"{finished_run.folder}/model"}
    hidden = data, finished_run.folder, tmp_path, raytune_reg.__path__[0]
    with LocalCluster() as cluster:
        cluster.start_head()
        doomed = cluster.add_node(2, hide=hidden)
        search = tune_on(cluster, tree, tmp_path)
        wait_until(lambda: len(curves(run, 0)) >= 3 or search.poll() is not None)
        kill_tree(doomed)
        assert len(curves(run, 0)) < 60
        cluster.add_node(2, hide=hidden)
        assert search.wait(200) == 0, search.stdout.read()
    assert_every_trial_accounted_for(run, 4)
    assert curves(run, 0) == uninterrupted_curves(run, 0)


def test_pruned_trials_that_span_nodes_free_a_full_cluster(data, tmp_path):
    tree = small_search(data, trials=3, epochs=9, workers_per_trial=2, concurrency=1, grace_epochs=6, reduction=4)
    tree["methods"] = {}
    tree["train"]["lr"] = {"choice": [3e-3, 1e-9, 2e-9]}
    with LocalCluster() as cluster:
        cluster.start_head()
        cluster.add_node(1), cluster.add_node(1)
        # The session stays open, so whatever leaked would still be held.
        free = cluster.python(f"""
import time, raytune_reg
raytune_reg.tune({tree!r}, out={str(tmp_path)!r}, quiet=True)
for _ in range(100):
    time.sleep(0.2 * (ray.available_resources().get("CPU") != 2))
print(ray.available_resources().get("CPU"), {{group["state"] for group in ray.util.placement_group_table().values()}})
""")
    assert free == "2.0 {'REMOVED'}"
    assert_every_trial_accounted_for(tmp_path, 3)
    statuses = {event["trial"]: event["status"] for event in events(tmp_path, "trial_ended")}
    assert statuses == {0: "complete", 1: "pruned", 2: "pruned"}


def test_a_submitted_job_runs_on_its_cluster(data, tmp_path):
    port, space = free_port(), config_file(tmp_path, small_search(data, trials=2, epochs=1, concurrency=1))
    with LocalCluster() as cluster:
        cluster.start_head(f"--dashboard-port={port}", dashboard=True)
        cluster.add_node(3)
        submit = [RAY, "job", "submit", "--address", f"http://127.0.0.1:{port}", "--", *COMMAND]
        job = [*submit, "tune", "--space", space, "--out", tmp_path / "run"]
        output = subprocess.run(job, env=cluster.env, capture_output=True, text=True, timeout=200).stdout
    assert "each on 3 cores" in output
    assert_every_trial_accounted_for(tmp_path / "run", 2)


def test_a_dead_address_is_refused_and_ray_address_alone_joins_nothing(data, tmp_path, monkeypatch):
    address, tree = f"127.0.0.1:{free_port()}", small_search(data, trials=2, epochs=1)
    with pytest.raises(UserError, match="cannot join"):
        raytune_reg.tune(tree, out=tmp_path / "run", address=address)
    monkeypatch.setenv("RAY_ADDRESS", address)
    done = cli("tune", "--space", config_file(tmp_path, tree), "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
