import json
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy import stats
from support import cli, run_epochs, tiny, write_images

import raytune_reg
from raytune_reg import UserError
from raytune_reg.config import files
from raytune_reg.config.loading import load_space
from raytune_reg.imports import import_file
from raytune_reg.pipeline.inputs import Inputs
from raytune_reg.settings import DataSettings
from raytune_reg.studies.fewshot import learners, scoring, stacking
from raytune_reg.studies.fewshot.episodes import draw_episodes
from raytune_reg.studies.fewshot.protocol import Protocol, plan_protocol

TOY = {"model": {"name": "test_resnet", "pretrained": False, "image_size": 32}, "train.device": "cpu"}
SMALL = {"ways": 3, "shots": 2, "queries": 4, "quiet": True}


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("classes"), 8, classes=list("abcdefg"))


def draw(path, searching=False, seed=0, settings=None, **protocol):
    data = DataSettings(path=str(path), **settings or {})
    protocol = Protocol(**{"ways": 3, "shots": 2, "queries": 4, "episodes": 30} | protocol)
    draws = draw_episodes(data, protocol, seed, searching=searching, note=print)
    paths = np.array(draws.samples.column("train", "path").to_pylist())
    return draws, {key: [(paths[e.support], paths[e.queries], e) for e in each] for key, each in draws.episodes.items()}


def class_of(paths):
    return [Path(path).parent.name for path in paths]


@pytest.mark.parametrize("seed", range(3))
def test_episodes_are_disjoint_rightly_labelled_and_follow_from_the_seed(classes, seed):
    episodes = draw(classes, seed=seed)[1]["test", 2]
    for support, queries, episode in episodes:
        assert (len({*support, *queries}), episode.support_labels.tolist()) == (18, [0, 0, 1, 1, 2, 2])
        labels = [*episode.support_labels, *episode.query_labels]
        assert len(set(zip(labels, class_of([*support, *queries]), strict=True))) == 3 == len(set(class_of(support)))
    digests = [episode.digest for *_, episode in episodes]
    assert len(set(digests)) == 30
    assert [episode.digest for *_, episode in draw(classes, seed=seed, episodes=4)[1]["test", 2]] == digests[:4]
    assert not {episode.digest for *_, episode in draw(classes, seed=seed + 1)[1]["test", 2]} & set(digests)


def test_a_search_never_sees_a_class_of_the_test_episodes(classes, tmp_path):
    for split, names in {"train": "abc", "val": "def", "test": "ghi"}.items():
        write_images(tmp_path / split, 6, classes=list(names), seed=ord(names[0]))
    for path in classes, tmp_path:
        draws, episodes = draw(path, searching=True)
        seen = {key[0]: {name for s, q, _ in each for name in class_of([*s, *q])} for key, each in episodes.items()}
        assert {purpose: sorted(names) for purpose, names in seen.items()} == draws.classes
        assert not seen["test"] & seen["search"]
    assert draws.classes == {"test": list("ghi"), "search": list("def")}


def test_no_query_shares_a_group_with_the_support(classes, tmp_path):
    images = sorted(classes.glob("*/*.png"))
    rows = {"path": images, "label": class_of(images), "patient": [index // 2 for index in range(len(images))]}
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    patient = dict(zip(map(str, images), rows["patient"], strict=True))
    for support, queries, _ in draw(tmp_path / "a.csv")[1]["test", 2]:
        assert not set(map(patient.get, support)) & set(map(patient.get, queries))


def test_the_table_has_intervals_and_paired_differences(data, finished_run, tmp_path):
    probe = tiny(data / "train", {"linear_probe": {}}, epochs=10) | {"model": {"name": finished_run.folder}}
    spaces = {
        "probe": probe,
        "twin": probe,
        "tuned": tiny(data / "train"),
        "wild": tiny(data / "train", lr=1e30, epochs=6, freeze_batch_norm=True),
    }
    study = raytune_reg.fewshot(spaces, episodes=8, out=tmp_path, **SMALL)
    table, scores = study.table.set_index("space"), pd.read_csv(tmp_path / "episodes.csv").groupby("space").accuracy
    first, tuned = scores.get_group("probe").to_numpy(), scores.get_group("tuned").to_numpy()
    assert table.loc["probe", "mean"] == pytest.approx(first.mean())
    assert first.mean() > 0.5
    low, high = stats.ttest_1samp(first, 0).confidence_interval()
    assert table.loc["probe", "margin"] == pytest.approx((high - low) / 2)
    assert table.loc["twin", ["low", "high"]].tolist() == [0, 0]
    assert table.loc["tuned", ["low", "high"]].tolist() == pytest.approx(
        stats.ttest_rel(tuned, first).confidence_interval()
    )
    assert (table.loc["wild", "mean"], "8 episodes diverged" in str(study)) == (pytest.approx(1 / 3), True)
    assert json.loads((tmp_path / "summary.json").read_text())["results"][0]["mean"] == pytest.approx(first.mean())


@pytest.mark.parametrize("train", [{"weight_decay": 0.1}, {"optimizer": "sgd", "batch_size": 2}, {"precision": "fp64"}])
def test_stacked_episodes_train_as_they_would_alone(data, finished_run, train):
    tree = tiny(data / "train", {"linear_probe": {}}, **{"epochs": 5, "batch_size": 4} | train)
    config, draws = (
        load_space(tree, {"model": {"name": finished_run.folder}}).default,
        draw(data / "train", episodes=5)[0],
    )
    start, images = learners.starting_point(Inputs(config, draws.samples, list("abc")), config)
    episodes = draws.episodes["test", 2]
    stack = stacking.StackedLearner(episodes, config, start, images, "cpu")
    run_epochs(stack.trainer, range(1, 6))
    for episode, logits in zip(episodes, stack.query_logits(), strict=True):
        alone = learners.SingleLearner(episode, config, start, images, "cpu")
        run_epochs(alone.trainer, range(1, 6))
        torch.testing.assert_close([logits], alone.query_logits(), rtol=1e-3, atol=1e-5)


def test_an_interrupted_search_resumes_to_the_same_result(classes, tmp_path, monkeypatch):
    options = {"data": classes, "trials": 5, "episodes": 4, "epochs": 3, "overrides": TOY, **SMALL}
    whole = raytune_reg.fewshot(out=tmp_path / "whole", **options)
    trials = pd.read_parquet(tmp_path / "whole/configs/linear_probe/2-shot/trials.parquet")
    best = files.read_file(tmp_path / "whole/configs/linear_probe/2-shot/best.yaml")
    assert (len(trials), best["train"]["lr"]) == (5, trials["train.lr"][trials.val_accuracy.idxmax()])

    calls, run_episodes = [], scoring.run_episodes

    def counted(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return run_episodes(*arguments, **keywords)

    monkeypatch.setattr(scoring, "run_episodes", counted)
    with pytest.raises(KeyboardInterrupt):
        raytune_reg.fewshot(out=tmp_path / "cut", **options)
    with pytest.raises(UserError, match="Add --resume"):
        raytune_reg.fewshot(out=tmp_path / "cut", **options)
    resumed = raytune_reg.fewshot(out=tmp_path / "cut", resume=True, **options)
    assert (resumed.episodes.accuracy.tolist(), len(calls)) == (whole.episodes.accuracy.tolist(), 5 + 1 + 1)


def test_a_resume_takes_the_studys_own_settings_but_not_outcomes_of_other_weights(classes, tmp_path):
    file, out = tmp_path / "weights.pth", tmp_path / "out"
    torch.save(timm.create_model("test_resnet").state_dict(), file)
    options = {"data": classes, "episodes": 3, "epochs": 2, "overrides": TOY | {"model.weights": file}, **SMALL}
    first = raytune_reg.fewshot(["l2sp", "linear_probe"], out=out, **options).episodes
    longer = raytune_reg.fewshot(out=out, resume=True, episodes=4, quiet=True).episodes
    assert longer.query("episode < 3").reset_index(drop=True).equals(first)
    with pytest.raises(UserError, match="--data: is missing"):
        raytune_reg.fewshot(protocol="sefar_table2", out=out, resume=True)
    torch.save(timm.create_model("test_resnet").state_dict(), file)
    assert not raytune_reg.fewshot(out=out, resume=True, quiet=True).episodes.seconds.isin(longer.seconds).any()


def test_batch_norm_is_frozen_unless_a_file_or_flag_says():
    chosen = [
        (["finetune"], None, {}),
        (["finetune"], None, {"train.freeze_batch_norm": False}),
        ([], "sefar_table2", {}),
    ]
    firsts = [next(iter(plan_protocol(spaces, file, {}, flags)[1].values())) for spaces, file, flags in chosen]
    assert [space.default.train.freeze_batch_norm for space in firsts] == [True, False, False]


def test_noise_has_its_rate_even_in_tiny_episodes(classes):
    episodes = draw(classes, settings={"noise": {"rate": 0.1}}, shots=1, episodes=400)[0].episodes["test", 1]
    assert np.mean([episode.support_labels != [0, 1, 2] for episode in episodes]) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("name", [*files.shipped("protocol"), *sorted(files.shipped("space").keys() - {"text"})])
def test_each_protocol_and_space_runs_at_toy_size(classes, tmp_path, name):
    chosen = {"protocol": name} if name in files.shipped("protocol") else {"spaces": [name]}
    options = {"episodes": 2, "epochs": 2, "trials": 1, "overrides": TOY, **SMALL}
    study = raytune_reg.fewshot(**chosen, data=classes, out=tmp_path, **options)
    assert (study.table.episodes.unique().tolist(), study.episodes.diverged.any()) == ([2], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ways": 8}, "need 8 classes of 3 images or more, and the data has 7"),
        ({"shots": 8}, "Lower --ways or --shots"),
        ({"ways": 4, "trials": 3}, "a search needs 4 classes of its own"),
        ({"ways": 1}, "ways: should be greater than or equal to 2"),
        ({"shots": 0}, "shots"),
        ({"workers_per_trial": 2}, "an episode has one worker"),
        ({"protocol": "sefar_table22"}, "Did you mean 'sefar_table2'"),
    ],
)
def test_a_mistake_is_named(classes, arguments, message):
    with pytest.raises(UserError, match=message):
        raytune_reg.fewshot(data=classes, **SMALL | arguments)


def test_the_class_in_the_docs_gives_the_same_episodes_on_ray_and_exports(classes, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/few-shot.md").read_text()
    code = re.search(r"```python\n(import.*?)```", page, re.DOTALL)[1].replace(
        "self.layer1(images)", "self.layer1(same(images))"
    )
    (tmp_path / "my_backbone.py").write_text(f"from my_helper import same\n{code}")
    (tmp_path / "my_helper.py").write_text("def same(x):\n    return x\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    import_file(str(tmp_path / "my_backbone.py"))
    model = {"data": classes, "model": "conv4", "image_size": 16, "epochs": 2, "quiet": True}
    with pytest.raises(UserError, match="'conv4' has none"):
        raytune_reg.fewshot(**SMALL | model)
    torch.save(timm.create_model("conv4").state_dict(), tmp_path / "conv4.pth")
    model["overrides"] = {"model.weights": tmp_path / "conv4.pth"}
    options = {"spaces": ["regsl"], "episodes": 6, **SMALL, **model}
    here = raytune_reg.fewshot(out=tmp_path / "here", **options)

    run = raytune_reg.train({"methods": {"constraint": {"growth": 2}}}, out=tmp_path / "run", **model)
    layers = raytune_reg.diagnose(run, images=4, directions=1, quiet=True).tables["layers"]
    assert layers.radius.tolist() == [1, 2, 4, 8, 10]
    done = cli("--import", tmp_path / "my_backbone.py", "evaluate", run.folder, "--data", classes)
    assert f"Accuracy: {run.val_accuracy:.2%}" in done.stdout

    again = raytune_reg.train(**model | {"model": run.folder, "overrides": {"train.lr": 1e-9}}, out=tmp_path / "again")
    torch.testing.assert_close(again.model.layer1[0].weight, run.model.layer1[0].weight)

    for name in "my_backbone.py", "my_helper.py":
        (tmp_path / name).unlink()
    monkeypatch.setattr(scoring, "RAY_START_SECONDS", 0)
    monkeypatch.setattr(scoring, "_SECONDS_PER_CHUNK", 0)
    monkeypatch.setattr("raytune_reg.reporting.terminal.Terminal.note", lambda _, text, style=None: notes.append(text))
    notes = []
    on_ray = raytune_reg.fewshot(out=tmp_path / "ray", **options)
    assert any("at a time" in note for note in notes)
    assert on_ray.episodes.accuracy.tolist() == here.episodes.accuracy.tolist()
