"""The verbs that start no Ray."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import config_file, events, exported_weights, invoke, tiny, write_images
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raytune_reg
from raytune_reg import SearchFailed, UserError, methods
from raytune_reg.config.loading import load_space
from raytune_reg.methods.base import Method
from raytune_reg.settings import DataSettings


def test_pretrained_weights_learn_the_demo(tmp_path):
    assert raytune_reg.download("regsl") == ["resnet18.tv_in1k"]
    result = invoke("train", "--epochs", 3, "--set", "data.noise.rate=0", "--set", "train.lr=1e-3", "--out", tmp_path)
    assert "this is a demo" in result.output
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["test_accuracy"] > 0.6
    assert summary["best_config"]["train"]["augment"]["flip"] is False


def test_the_run_folder(finished_run):
    summary = json.loads(Path(finished_run.folder, "summary.json").read_text())
    scores = [event["metrics"]["val/accuracy"] for event in events(Path(finished_run.folder), "epoch_done")]
    assert (summary["format_version"], summary["trials"], summary["epochs_trained"]) == (4, 1, 6)
    assert summary["val_accuracy"] == max(scores)
    assert finished_run.trials[["trial", "status", "epochs"]].values.tolist() == [[0, "complete", 6]]


def test_best_yaml_trains_the_same_model(finished_run, tmp_path):
    again = raytune_reg.train(f"{finished_run.folder}/best.yaml", out=tmp_path, quiet=True)
    torch.testing.assert_close(again.model.state_dict(), finished_run.model.state_dict(), rtol=0, atol=0)


def test_one_worker_needs_neither_ray_nor_optuna(data, tmp_path):
    program = f"""
import sys, raytune_reg
raytune_reg.train({tiny(data)!r}, quiet=True)
print({{"ray", "optuna"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path) == "set()\n"


def test_an_earlier_run_is_never_overwritten(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (raytune_reg.train(tiny(data, epochs=1), quiet=True).folder for _ in range(2))
    assert first != second
    assert Path(first).parent == Path("runs")
    with pytest.raises(UserError, match="holds an earlier run"):
        raytune_reg.train(tiny(data), out=first)
    with pytest.raises(UserError, match="is not empty"):
        raytune_reg.train(tiny(data), out="runs", resume=True)


def test_a_folder_that_only_resembles_a_run_is_left_alone(data, tmp_path):
    write_images(tmp_path, 1, ["journal", "checkpoints"])
    with pytest.raises(UserError, match="is not empty"):
        raytune_reg.train(tiny(data), out=tmp_path, resume=True)


def test_the_test_split_chooses_nothing(data, finished_run, tmp_path):
    swapped = shutil.copytree(data, tmp_path / "data")
    (swapped / "test/red").rename(swapped / "test/blue/more")
    again = raytune_reg.train(tiny(swapped, epochs=6), out=tmp_path / "run", quiet=True)
    torch.testing.assert_close(again.model.state_dict(), finished_run.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [1, 7, 500])
def test_any_batch_size_trains_and_without_val_the_last_epoch_wins(data, tmp_path, batch_size):
    overrides = {"data.val_fraction": 0, "data.train_size": 8}
    result = raytune_reg.train(tiny(data, batch_size=batch_size), out=tmp_path, overrides=overrides)
    assert (result.val_accuracy, result.summary["best_epoch"]) == (None, 2)


def test_a_diverged_run_gives_no_model(data, tmp_path):
    with pytest.raises(SearchFailed, match="diverged"):
        raytune_reg.train(tiny(data, lr=1e30), out=tmp_path)
    assert not (tmp_path / "model").exists()


def test_a_run_that_diverges_late_exports_its_best_epoch(data, tmp_path, monkeypatch):
    class Explodes(Method):
        factor = 1.0

        def start_epoch(self, epoch):
            self.factor = float("nan") if epoch == 4 else 1.0

        def penalty(self, batch):
            return {"explosion": 0 * self.factor * batch.logits.sum()}

    monkeypatch.setattr(methods, "registered", {"explodes": Explodes})
    late, short = tmp_path / "late", tmp_path / "short"
    tree = tiny(data, {"explodes": {}}, epochs=6, schedule="constant")
    done = invoke("train", "--config", config_file(tmp_path, tree), "--out", late)
    assert (done.exit_code, "diverged in a later epoch" in " ".join(done.stdout.split())) == (0, True)
    summary = json.loads((late / "summary.json").read_text())
    assert (summary["best_trial_status"], summary["epochs_trained"]) == ("diverged", 3)
    raytune_reg.train(tree, epochs=3, out=short, quiet=True)
    torch.testing.assert_close(exported_weights(late), exported_weights(short), rtol=0, atol=0)


def test_a_budget_shorter_than_an_epoch_still_gives_a_model(data, tmp_path):
    result = raytune_reg.train(tiny(data), out=tmp_path, time_budget="1s", quiet=True)
    assert (result.summary["halted"], result.summary["epochs_trained"]) == ("time budget", 0)
    assert raytune_reg.evaluate(result, data, split="val").accuracy == result.val_accuracy


def test_a_budget_stops_epochs_of_one_step(data, tmp_path):
    result = raytune_reg.train(tiny(data, batch_size=99, epochs=50), out=tmp_path, time_budget="1s", quiet=True)
    assert (result.halted, result.summary["epochs_trained"]) == ("time budget", 1)


def test_a_name_that_is_not_utf_8_is_refused_in_training_and_escaped_in_predictions(finished_run, tmp_path):
    image = write_images(tmp_path, 2) / "red/0.png"
    image.rename(image.with_name(os.fsdecode(b"caf\xe9.png")))
    with pytest.raises(UserError, match="is not UTF-8"):
        raytune_reg.train(tiny(tmp_path))
    assert r"caf\xe9.png" in invoke("predict", finished_run.folder, tmp_path).stdout


def test_tensorboard_gets_every_scalar(data, tmp_path):
    raytune_reg.train(tiny(data, {"constraint": {}, "self_labeling": {}, "sefar": {}}), out=tmp_path, quiet=True)
    board = EventAccumulator(str(tmp_path / "tensorboard/trial_000")).Reload()
    assert [scalar.step for scalar in board.Scalars("val/accuracy")] == [1, 2]
    assert set(board.Tags()["scalars"]) >= {
        *("lr", "loss/total", "loss/labels", "loss/sefar_sparse_head", "loss/sefar_distillation"),
        *("constraint/stage4_distance", "constraint/stage4_radius", "self_labeling/labels_corrected"),
    }


def test_every_unreadable_image_is_listed_before_anything_is_written(data, tmp_path):
    broken = shutil.copytree(data, tmp_path / "data")
    (broken / "train/red/empty.jpg").write_bytes(b"")
    (broken / "val/red/page.jpg").write_text("<html>")
    (broken / "test/red/half.png").write_bytes((broken / "test/red/0.png").read_bytes()[:900])
    (broken / "train/red/gone.png").symlink_to("nowhere")
    result = invoke("tune", "--space", config_file(tmp_path, tiny(broken)), "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert all(name in result.stderr for name in ("empty.jpg", "page.jpg", "half.png", "gone.png"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["tune", "--data", "nowhere"], "nowhere"),
        (["tune", "--model", "resnet19"], "resnet19"),
        (["tune", "--set", "train.rl=1"], "train.rl"),
        (["tune", "--set", "train.lr"], "key=value"),
        (["tune", "--resume"], "--out"),
        (["tune", "--space", "regsl", "--set", "data.val_fraction=0"], "val"),
        (["train", "--config", "regsl"], "methods.constraint.radius"),
        (["evaluate", "nowhere", "--data", "."], "nowhere"),
    ],
)
def test_a_mistake_exits_with_2_and_is_named(tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments)
    assert (result.exit_code, named in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_predict_gives_a_row_for_each_file(finished_run, tmp_path):
    write_images(tmp_path / "new photos é", 2)
    (tmp_path / "new photos é/bad.jpg").write_text("no")
    out = tmp_path / "labels.csv"
    assert invoke("predict", finished_run.folder, tmp_path / "new photos é", "--top-k", 9, "--out", out).exit_code == 0
    table = pd.read_csv(out)
    assert list(table)[:6] == ["path", "label", "confidence", "error", "label_2", "confidence_2"]
    assert table.error.notna().tolist() == table.label.isna().tolist() == [True] + [False] * 6
    assert table.filter(like="confidence")[1:].sum(axis=1).tolist() == pytest.approx([1] * 6, abs=1e-5)


def test_predict_replaces_only_predictions(finished_run, data, tmp_path):
    out = tmp_path / "labels.csv"
    for _ in range(2):
        raytune_reg.predict(finished_run, data / "val", out=out)
    out.write_text("file,class\n")
    with pytest.raises(UserError, match="holds no predictions"):
        raytune_reg.predict(finished_run, data / "val", out=out)
    assert out.read_text() == "file,class\n"


def test_class_names_stay_text(tmp_path):
    names = ["007", "10", "2", "=1+1", "-1", "[red]", "no"]
    raytune_reg.train(tiny(write_images(tmp_path / "data", 3, names)), out=tmp_path / "run", quiet=True)
    row = invoke("predict", tmp_path / "run", tmp_path / "data/2/0.png", "--top-k", 7).stdout.splitlines()[1]
    assert set(row.split(",")) >= {"007", "10", "2", "'=1+1", "-1", "[red]", "no"}


@pytest.mark.parametrize("inner", ["", "train"])
def test_evaluate_keeps_to_the_splits_that_the_run_cut(tmp_path, inner):
    data = tmp_path / "data"
    write_images(data / inner, 10)
    result = raytune_reg.train(tiny(data), out=tmp_path / "run", overrides={"data.test_fraction": 0.3}, quiet=True)
    own = raytune_reg.evaluate(result, data)
    assert (own.split, own.images, own.trained_on, own.accuracy) == ("test", 9, 0, result.test_accuracy)
    write_images(data / inner / "red", 1, ["new"], seed=1)
    assert "trained on 18 of these" in str(raytune_reg.evaluate(result, data))


def test_the_demos_best_yaml_injects_no_noise_into_real_data(data, tmp_path):
    overrides = {"model.pretrained": False}
    raytune_reg.train(model="test_resnet", epochs=1, overrides=overrides, out=tmp_path, quiet=True)
    assert load_space(tmp_path / "best.yaml", {}).default.data.noise.rate == 0.4
    assert load_space(tmp_path / "best.yaml", {"data.path": data}).default.data == DataSettings(path=str(data))


def test_a_moved_run_evaluates_to_its_own_scores(finished_run, data, tmp_path):
    moved = shutil.copytree(finished_run.folder, tmp_path / "moved")
    assert raytune_reg.evaluate(moved, data).accuracy == finished_run.test_accuracy
    assert raytune_reg.evaluate(moved / "model", data / "val").accuracy == finished_run.val_accuracy
    with pytest.raises(UserError, match=r"'reed' is not a class of the model\. Did you mean 'red'"):
        raytune_reg.evaluate(moved, write_images(tmp_path / "other", 1, ["reed"]))


def test_evaluate_counts_an_image_that_is_in_both_train_and_val(data, tmp_path):
    copied = shutil.copytree(data, tmp_path / "data")
    shutil.copy(copied / "train/red/0.png", copied / "val/red/copy.png")
    result = raytune_reg.train(tiny(copied, epochs=1), out=tmp_path / "run", quiet=True)
    val = raytune_reg.evaluate(result, copied, split="val")
    assert (val.images, val.trained_on) == (22, 1)


def test_sample_ids_stay_the_same_when_a_file_is_added(data, finished_run, tmp_path):
    grown = shutil.copytree(data, tmp_path / "data")
    write_images(grown / "train/blue", 1, ["00 first"], seed=9)
    raytune_reg.train(tiny(grown, epochs=1), out=tmp_path / "run", quiet=True)
    before, after = (
        pd.read_parquet(Path(run, "samples.parquet")).set_index("path")["id"]
        for run in (finished_run.folder, tmp_path / "run")
    )
    assert (len(after), after.is_unique) == (len(before) + 1, True)
    assert after[before.index].tolist() == before.tolist()


def test_when_all_trials_fail_the_cause_is_printed(data, tmp_path):
    space = config_file(tmp_path, tiny(data, search={"concurrency": 1}, lr={"uniform": [1e17, 9e17]}, optimizer="sgd"))
    done = invoke("tune", "--space", space, "--trials", 3, "--out", tmp_path / "run")
    assert (done.exit_code, "diverged" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
