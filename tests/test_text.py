"""With the real sentence encoder."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from support import invoke, tiny

import raytune_reg
from raytune_reg import UserError
from raytune_reg.data import texts
from raytune_reg.data.samples import load_samples
from raytune_reg.models.text_mlp import ENCODER
from raytune_reg.settings import DataSettings

WORDS = {
    "animal": "dog cat horse sheep tiger rabbit wolf goat".split(),
    "food": "bread soup cheese pizza rice salad cake pasta".split(),
    "city": "Paris Rome Tokyo Cairo Berlin Lima Oslo Madrid".split(),
}
FRAMES = ["I like {}.", 'She said, "{}!"', "Tell me about\n{}", "={} is what we talked of", "Nobody mentioned {} today"]
ROWS = pd.DataFrame(
    [(frame.format(word), label) for label in WORDS for word, frame in itertools.product(WORDS[label], FRAMES)],
    columns=["text", "label"],
)
QUICK = {"trials": 1, "epochs": 10, "quiet": True, "overrides": {"train.batch_size": 16}}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    ROWS.to_csv(path := tmp_path_factory.mktemp("text") / "rows.csv", index_label="id")
    return path


@pytest.fixture(scope="module")
def run(table):
    return raytune_reg.tune(data=table, out=table.parent / "run", **QUICK)


def read(path, **settings):
    return load_samples(DataSettings(path=str(path), **settings), 0)


def test_the_order_and_form_of_the_table_change_nothing(table, tmp_path):
    expected = read(table).stored()
    assert sorted(expected["text"].to_pylist()) == sorted(ROWS.text)
    ROWS[::-1].rename(columns={"text": "Sentence"}).to_csv(tmp_path / "a.tsv", sep="\t", index=False, encoding="utf-16")
    ROWS.assign(subject=ROWS.label).to_parquet(tmp_path / "b.parquet")
    assert [read(tmp_path / name).stored().equals(expected) for name in ("a.tsv", "b.parquet")] == [True, True]


def test_repeated_texts_stay_on_one_side_and_an_open_quote_is_named(tmp_path):
    pd.concat([ROWS, ROWS.assign(text=ROWS.text.str.upper() + " !")]).to_csv(path := tmp_path / "a.csv", index=False)
    rows = read(path).table.to_pandas()
    assert rows.groupby(rows.text.str.upper().str.removesuffix(" !")).split.nunique().max() == 1
    path.write_text('text,label\nfine,a\n"left open,b\nswallowed,a\n"quoted, too",b\n')
    with pytest.raises(UserError, match=r"row 3: .* Is a quote left open"):
        read(path)
    path.write_text('text\tlabel\n"Great film\ta\nfine\tb\nit is 15"\ta\nbad\tb\n')
    assert sorted(read(path).table["text"].to_pylist()) == ['"Great film', "bad", "fine", 'it is 15"']


def test_a_text_runs_own_list_of_labels_corrects_it(table, run, tmp_path):
    issues = run.label_issues.copy()
    issues.loc[0, ["given_label", "text"]] = "drop", "see\nphoto.jpg"
    issues.to_csv(tmp_path / "fixed.csv", index=False)
    rows = read(table, corrections=str(tmp_path / "fixed.csv")).table.to_pandas()
    assert rows.path[rows.split == "unused"].tolist() == [issues.path[0]]


def test_a_caption_beside_images_is_not_the_data(data, tmp_path):
    images = sorted((data / "train").glob("*/*.png"))
    rows = {"id": images, "text": "a caption", "label": [image.parent.name for image in images]}
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    assert not read(tmp_path / "a.csv").is_text


def test_a_table_of_text_trains_with_no_space_named_and_predicts(run, table, tmp_path):
    assert (run.best_config["model"]["name"], run.val_accuracy >= 0.9) == ("text_mlp", True)
    assert raytune_reg.evaluate(run, table).accuracy == run.val_accuracy
    assert set(run.label_issues.text.str.removeprefix("'")) == set(ROWS.text)
    (tmp_path / "lines.txt").write_text("A lion, and a zebra\n\nVienna\n")
    pd.DataFrame({"id": [1, 2], "text": ["", "=noodles"]}).to_csv(tmp_path / "new.csv", index=False)
    inputs = ["We ate a sandwich", tmp_path / "lines.txt", str(tmp_path / "new.csv")]
    found = raytune_reg.predict(run, inputs, out=tmp_path / "out.csv")
    assert found.label.fillna(found.error).tolist() == ["food", "animal", "city", "has no text", "food"]
    assert (tmp_path / "out.csv").read_text().startswith("text,label,confidence,error\n")
    assert "'=noodles" in (tmp_path / "out.csv").read_text()
    for column in pd.Series(["Vienna", None]), ["Vienna", np.nan]:
        assert raytune_reg.predict(run, column).label.isna().tolist() == [False, True]
    with pytest.raises(UserError, match="no such table"):
        raytune_reg.predict(run, "nwe.csv")


def test_the_model_runs_without_this_package_as_the_docs_say(run, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/tasks.md").read_text()
    code = next(
        block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "SentenceTransformer" in block
    )
    exec(code.replace("runs/a", run.folder), scope := {})
    ours = raytune_reg.predict(run, scope["texts"])
    np.testing.assert_allclose(scope["probabilities"].amax(1), ours.confidence, atol=1e-4)
    raytune_reg.export(run, onnx=tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"embeddings": texts.embed(ENCODER, scope["texts"])}
    )
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), scope["probabilities"], atol=1e-4)


def test_fine_tuning_starts_from_the_source_run_and_stays_within_its_radii(run, table, tmp_path):
    target = ROWS.assign(label=np.where(ROWS.label == "city", "place", "thing"))
    overrides = {"train.batch_size": 8, "train.lr": 3e-3, "methods.constraint": {"radius": 0.1, "growth": 3}}
    result = raytune_reg.tune("text", data=target, model=run.folder, out=tmp_path, **QUICK | {"overrides": overrides})
    before, after = (safetensors.torch.load_file(f"{each.folder}/model/model.safetensors") for each in (run, result))
    moved = [torch.dist(before[name], after[name]).item() for name in ("layer1.weight", "layer2.weight")]
    assert (moved, result.val_accuracy >= 0.9) == (pytest.approx([0.1, 0.3], rel=1e-3), True)
    layers = raytune_reg.diagnose(result, images=20, directions=1, quiet=True).tables["layers"]
    assert layers.distance.tolist()[:2] == pytest.approx(moved, rel=1e-4)


@pytest.mark.parametrize("methods", [{"delta": {}, "sefar": {}}, {"probe_start": {}}, {"linear_probe": {}}])
def test_other_methods_and_noise_take_text(table, tmp_path, methods):
    data = {"path": str(table), "noise": {"rate": 0.1, "kind": "correlated"}}
    result = raytune_reg.train(
        {"data": data, "methods": methods}, overrides={"train.lr": 1e-2}, out=tmp_path, quiet=True
    )
    assert result.val_accuracy > 0.7


def test_episodes_take_text(table, tmp_path):
    study = raytune_reg.fewshot(["text"], data=table, ways=3, episodes=3, out=tmp_path, quiet=True)
    assert study.table["mean"].item() > 0.6


def test_a_model_of_the_other_kind_says_so(data, table, run, finished_run):
    with pytest.raises(UserError, match=r"cannot read texts. Use --space text"):
        raytune_reg.train(tiny(table), quiet=True)
    with pytest.raises(UserError, match="cannot read images"):
        raytune_reg.train(data=data, model=run.folder, quiet=True)
    with pytest.raises(UserError, match="holds no images"):
        raytune_reg.evaluate(finished_run, table)
    assert "Use --space text" in invoke("tune", "--space", "auto", "--data", table).stderr
