import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from support import cli, config_file, events, tiny, write_images

import raytune_reg
from raytune_reg import UserError, methods
from raytune_reg.config import files
from raytune_reg.execution.ray.cluster import ray_session
from raytune_reg.pipeline.noise import predict_labels
from raytune_reg.studies import score_tables, statistics
from raytune_reg.studies.compare.experiment import plan_cells

TINY_MODEL = {"name": "test_resnet", "pretrained": False, "image_size": 32}
TOY = {"model": TINY_MODEL, "data.noise.auxiliary": TINY_MODEL, "train.device": "cpu"}


def summary_of(**accuracies):
    rows = [
        {"space": space, "noise": "none", "seed": seed, "test_accuracy": accuracy, "trial_seconds": 1}
        for space, scores in accuracies.items()
        for seed, accuracy in enumerate(scores)
    ]
    return statistics.summarize(pd.DataFrame(rows[::-1]), list(accuracies), ["none"])


def test_differences_are_paired_and_no_winner_is_named_across_zero():
    first, steady = [0.5, 0.7, 0.9], [0.52, 0.721, 0.922]
    table = summary_of(a=first, b=steady, c=[0.9, 0.7, 0.8], d=[0.4, 0.61, 0.8], e=[0.99, None, None], f=first)
    verdicts = ["reference", "better", "no clear difference", "worse", "too few seeds", "no clear difference"]
    assert table.verdict.tolist() == verdicts
    assert table.loc[1, ["low", "high"]].tolist() == pytest.approx(stats.ttest_rel(steady, first).confidence_interval())
    assert "| 70.0 ± 20.0 " in score_tables.markdown(table, score_tables.Layout())


def test_names_stay_text_in_markdown():
    assert r"a\|\<b>" in score_tables.markdown(summary_of(**{"a|<b>": [0.5]}), score_tables.Layout())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Nothing to compare"),
        ({"spaces": ["gce"], "noise": ["lots"]}, "noise: 'lots'"),
        ({"spaces": ["gce"], "seeds": 0}, "seeds"),
        ({"spaces": ["gce", {"data": {"val_fraction": 0.5}}]}, "data.val_fraction: differs"),
        ({"experiment": {"spacs": {}}}, "Did you mean 'spaces'"),
        ({"experiment": "regsl_table55"}, "Did you mean 'regsl_table5'"),
    ],
)
def test_a_mistake_is_named(data, arguments, message):
    with pytest.raises(UserError, match=message):
        raytune_reg.compare(data=data, **arguments)


@pytest.mark.parametrize("rate", [0.05, 0.25, 0.6])
def test_correlated_noise_has_its_rate_and_confuses_neighbouring_classes(rate):
    torch.manual_seed(0)
    labels = torch.arange(400) % 8
    features = (3 * torch.randn(4, 32))[labels // 2] + 0.4 * torch.randn(8, 32)[labels] + torch.randn(400, 32)
    noisy = predict_labels(features, labels, 8, rate, seed=0)
    wrong = noisy != labels
    assert wrong.sum() == round(400 * rate)
    assert (noisy[wrong] // 2 == labels[wrong] // 2).float().mean() > 0.3  # independent noise: 1 in 7


def test_with_injected_noise_a_run_reports_how_well_it_relabels(data, tmp_path):
    tree = tiny(data, {"self_labeling": {"correct_epoch": 4, "threshold": 0.5}}, epochs=8, schedule="constant")
    raytune_reg.train(tree, out=tmp_path, overrides={"data.noise.rate": 0.25}, quiet=True)
    table = pd.read_csv(tmp_path / "relabelling.csv")
    corrected = [event["metrics"]["self_labeling/labels_corrected"] for event in events(tmp_path, "epoch_done")]
    assert table.changed.tolist() == corrected
    assert table.changed[:3].sum() == 0 < table.right.iloc[-1] <= 9
    np.testing.assert_allclose(table.precision, table.right / table.changed)


def test_auto_is_compared_with_its_probe_and_finish(data, tmp_path):
    model = {"model": "test_resnet", "image_size": 32, "overrides": {"model.pretrained": False}}
    raytune_reg.compare(["auto"], data=data, seeds=1, trials=1, epochs=2, out=tmp_path, quiet=True, **model)
    summary = json.loads(next(tmp_path.rglob("summary.json")).read_text())
    assert ("probe_start" in summary["best_config"]["methods"], summary["trained_on_val"]) == (True, True)


def test_cells_share_splits_noise_and_budget_and_a_comparison_resumes(tmp_path):
    data, out = write_images(tmp_path / "data", 15), tmp_path / "out"
    plain = config_file(tmp_path, tiny(data, search={"trials": 2}))
    flags = "--model", "test_resnet", "--set", "model.pretrained=false", "--image-size", 32, "--epochs", 2
    command = "compare", "--space", plain, "--space", "gce", "--noise", 0, "--noise", "40%", "--data", data, *flags
    done = cli(*command, "--seeds", 2, "--out", out)
    assert (done.returncode, done.stderr) == (0, "")
    assert (out / "table.md").read_text() in done.stdout
    assert r"40\%" in (out / "table.tex").read_text()
    assert (out / "plot.png").read_bytes().startswith(b"\x89PNG")
    cells = pd.read_csv(out / "cells.csv")
    assert cells.groupby("space").trials.agg(list).to_dict() == {"space": [1] * 4, "gce": [2] * 4}

    def samples(cell):
        return pd.read_parquet(out / "cells" / cell / "samples.parquet")

    assert samples("gce/noise-40/seed-1").equals(samples("space/noise-40/seed-1"))
    assert not samples("gce/noise-40/seed-1").split.equals(samples("gce/noise-40/seed-0").split)
    assert (samples("gce/noise-40/seed-0").split == "test").sum() == 9

    before = events(out / "cells/gce/noise-40/seed-0", "epoch_done")
    assert cli(*command, "--seeds", 3, "--out", out, "--resume").returncode == 0
    assert events(out / "cells/gce/noise-40/seed-0", "epoch_done") == before
    assert pd.read_csv(out / "cells.csv")[:8].equals(cells)
    assert pd.read_csv(out / "table.csv").seeds.tolist() == [3] * 4


@pytest.fixture(scope="module")
def shared_ray():
    with ray_session(None, cpus=2, gpus=0):
        yield


def test_the_method_in_the_docs_is_searched_on_workers_that_lack_its_file(data, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/own-method.md").read_text()
    (tmp_path / "my_method.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.setattr(methods, "registered", {})
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        import my_method
    (tmp_path / "my_method.py").unlink()
    result = my_method.search(data, out=tmp_path / "run", overrides=TOY, epochs=1, trials=3, quiet=True)
    assert result.trials.status.tolist() == ["complete"] * 3
    assert len({event["metrics"]["loss/total"] for event in events(tmp_path / "run", "epoch_done")}) == 3


@pytest.mark.slow
def test_a_search_by_stages_keeps_the_best_of_the_first(data, tmp_path, shared_ray):
    overrides = TOY | {"search.stages": ["methods.self_labeling", "methods.constraint"]}
    trials = raytune_reg.tune("regsl", data=data, out=tmp_path, overrides=overrides, epochs=1, trials=8).trials
    labeling, constraint = trials.filter(like="self_labeling"), trials.filter(like="constraint")
    assert [len(part.drop_duplicates()) for part in (labeling[:4], constraint[:4], constraint[4:])] == [4, 1, 4]
    assert (labeling[4:] == labeling.loc[trials.val_accuracy[:4].idxmax()]).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("name", files.shipped("experiment"))
def test_each_experiment_of_the_papers_runs_at_toy_size(data, tmp_path, shared_ray, name):
    overrides = TOY | {"data.train_size": 12}
    trials = 2 if name == "regsl_two_stage" else 1
    result = raytune_reg.compare(
        experiment=name, data=data, out=tmp_path, seeds=1, epochs=1, trials=trials, overrides=overrides, quiet=True
    )
    assert len(result.table) == len(plan_cells((), name, (), 1, {"data.path": "photos"})) > 3
    assert result.table["mean"].notna().all()
