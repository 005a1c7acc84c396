import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy import stats
from support import CPU, TOY, config_file, curves, events, invoke, make_trainer, run_epochs, tiny, write_images

import raytune_reg
from raytune_reg import UserError
from raytune_reg.config import files
from raytune_reg.config.loading import load_space
from raytune_reg.pipeline.adapt_space import adapt_space
from raytune_reg.pipeline.inputs import load_inputs
from raytune_reg.pipeline.noise import predict_labels
from raytune_reg.studies import score_tables, statistics
from raytune_reg.studies.compare.experiment import plan_cells
from raytune_reg.training.trainer import Trainer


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


def test_a_few_equal_differences_give_no_interval_and_no_winner():
    table = summary_of(a=[0.5, 0.7], b=[0.55, 0.75])
    assert (table.verdict[1], table.loc[1, ["low", "high"]].isna().all()) == ("too few seeds", True)
    assert summary_of(a=[0.5] * 6, b=[1.0] * 6).verdict[1] == "better"


def test_a_space_trains_on_val_only_if_all_do_or_its_row_asks(data):
    def refits(*spaces, experiment=None, **overrides):
        cells = plan_cells(spaces, experiment, [0.4], 1, {"data.path": data} | overrides)
        return [bool(finish and finish.use_val) for finish in (cell.space.default.search.finish for cell in cells)]

    assert refits("finetune", "auto") == [False, False]
    assert refits("finetune", "auto", **{"search.finish.use_val": True}) == [True, True]
    rows = {name: {"space": "auto", "set": {"search.finish.use_val": name == "with"}} for name in ("with", "without")}
    assert refits(experiment={"spaces": rows}) == [True, False]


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
    command += "--set", "search.concurrency=1"
    done = invoke(*command, "--seeds", 2, "--out", out)
    assert (done.exit_code, done.stderr) == (0, "")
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
    assert invoke(*command, "--seeds", 3, "--out", out, "--resume").exit_code == 0
    assert events(out / "cells/gce/noise-40/seed-0", "epoch_done") == before
    assert pd.read_csv(out / "cells.csv")[:8].equals(cells)
    assert pd.read_csv(out / "table.csv").seeds.tolist() == [3] * 4


def test_a_search_by_stages_keeps_the_best_of_the_first(data, tmp_path):
    search = {"stages": ["methods.self_labeling", "methods.constraint"], "concurrency": 1, "select_by": "labels"}
    overrides = TOY | {f"search.{key}": value for key, value in search.items()}
    trials = raytune_reg.tune("regsl", data=data, out=tmp_path, overrides=overrides, epochs=1, trials=8).trials
    labeling, constraint = trials.filter(like="self_labeling"), trials.filter(like="constraint")
    assert [len(part.drop_duplicates()) for part in (labeling[:4], constraint[:4], constraint[4:])] == [4, 1, 4]
    assert (labeling[4:] == labeling.loc[trials.val_accuracy[:4].idxmax()]).all(axis=None)


@pytest.mark.parametrize("name", files.shipped("experiment"))
def test_each_experiment_of_the_papers_plans_cells_that_can_train(data, name):
    file, cells = files.read_file(name, "experiment"), plan_cells((), name, (), None, {"data.path": data})
    assert len(cells) == len(file["spaces"]) * len(file.get("noise", [0])) * file["seeds"] > 3
    models = {config.model.name for cell in cells if not cell.seed for config in cell.space.corners()}
    assert all(model == "text_mlp" or timm.get_pretrained_cfg(model, allow_unregistered=False) for model in models)

    toys = plan_cells((), name, file.get("noise", [])[-1:], 1, TOY | {"data.path": data, "data.train_size": 12})
    inputs = load_inputs(toys[0].space.default)
    for cell in toys:
        inputs.prepare(space := adapt_space(cell.space, inputs.samples))
        (metrics,) = run_epochs(Trainer(space.default, *inputs.for_trial(space.default), CPU), [1])
        assert 0 < metrics["loss/total"] < float("inf"), cell.name


def test_an_experiment_of_the_papers_runs_until_its_late_methods_have_acted(data, tmp_path):
    experiment = files.read_file("regsl_table5", "experiment")
    # A toy model is never as confident as the paper's thresholds ask.
    experiment["spaces"]["RegSL"] = {"space": "regsl", "set": {"methods.self_labeling.threshold": 0.34}}
    overrides = TOY | {"data.train_size": 12, "search.concurrency": 1, "train.lr": 3e-3}
    options = {"noise": [0.4], "seeds": 1, "epochs": 10, "trials": 1, "overrides": overrides, "quiet": True}
    result = raytune_reg.compare(experiment=experiment, data=data, out=tmp_path, **options)
    assert result.table.space.tolist() == list(experiment["spaces"])
    assert result.table["mean"].notna().all()

    for cell, key, first_epoch in [
        ("gce", "methods.gce.truncate_epoch", 5),
        ("dac", "methods.dac.warmup_epochs", 6),
        ("sat", "methods.sat.start_epoch", 3),
        ("regsl", "methods.self_labeling.reweight_epoch", 5),
        ("regsl", "methods.self_labeling.correct_epoch", 10),
    ]:
        run = tmp_path / f"cells/{cell}/noise-40/seed-0"
        postponed = make_trainer(load_space(events(run, "trial_started")[0]["config"], {key: 99}).tree)
        pairs = zip(curves(run, 0), run_epochs(postponed, range(1, first_epoch + 1)), strict=False)
        differs = [ours["loss/total"] != theirs["loss/total"] for ours, theirs in pairs]
        assert differs == [False] * (first_epoch - 1) + [True], key
