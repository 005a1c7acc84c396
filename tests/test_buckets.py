"""Runs whose folder is on an S3 server, which the test starts on loopback."""

import subprocess
import sys

import pyarrow.fs
import pytest
from local_clusters import free_port, kill_tree, listening
from support import (
    assert_every_trial_accounted_for,
    cli,
    config_file,
    curves,
    small_search,
    start_cli,
    uninterrupted_curves,
    wait_until,
)

import raytune_reg
from raytune_reg import UserError
from raytune_reg.runs.journal import Journal
from raytune_reg.runs.locking import locked
from raytune_reg.runs.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(monkeypatch):
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "test")
    try:
        wait_until(lambda: listening(port))
        pyarrow.fs.FileSystem.from_uri("s3://runs?allow_bucket_creation=true")[0].create_dir("runs")
        yield "s3://runs"
    finally:
        kill_tree(server)


def test_a_killed_search_resumes_from_a_bucket(data, tmp_path, bucket):
    out, tree = f"{bucket}/a", small_search(data, trials=3, epochs=20, concurrency=2, cpus_per_worker=1)
    command = "tune", "--space", config_file(tmp_path, tree), "--out", out, "--resume"
    driver = start_cli(*command)
    wait_until(lambda: driver.poll() is not None or Journal(Store(out)).history.epochs_trained >= 5)
    assert driver.poll() is None, driver.stdout.read()
    driver.kill()
    done = cli(*command)
    assert done.returncode == 0, done.stderr

    (copy := tmp_path / "copy").mkdir()
    pyarrow.fs.copy_files(out, str(copy))
    assert_every_trial_accounted_for(copy, 3)
    assert curves(copy, 0) == uninterrupted_curves(copy, 0)
    assert raytune_reg.evaluate(out, data) == raytune_reg.evaluate(copy, data)
    assert raytune_reg.predict(out, data / "val").equals(raytune_reg.predict(copy, data / "val"))


def test_folders_and_tables_are_read_from_a_bucket(data, finished_run, bucket):
    pyarrow.fs.copy_files(str(data), f"{bucket}/photos")
    rows = [f"..\\photos\\{path.relative_to(data)};{path.parent.name}" for path in data.glob("test/*/*.png")]
    Store(bucket).write("sheets/labels.csv", "\n".join(["File;Class", *rows]).encode())
    for source in "photos", "sheets/labels.csv":
        assert raytune_reg.evaluate(finished_run, f"{bucket}/{source}").accuracy == finished_run.test_accuracy
    Store(bucket).write("photos/train/red/0.png", b"changed")
    assert list(raytune_reg.inspect(f"{bucket}/photos").unreadable) == ["train/red/0.png"]
    assert len(raytune_reg.predict(finished_run, f"{bucket}/photos/val")) == 21
    with pytest.raises(UserError, match="no such file or folder"):
        raytune_reg.inspect(f"{bucket}/nowhere")


def test_a_second_process_is_refused(data, bucket):
    with locked(Store(f"{bucket}/a")), pytest.raises(UserError, match="another process"):
        raytune_reg.tune(small_search(data), out=f"{bucket}/a")
