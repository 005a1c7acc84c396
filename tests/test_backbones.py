"""The user's own starting points: an earlier run, a weights file, timm's arguments, a registered class."""

import argparse
import json
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from support import tiny, write_images

import raytune_reg
from raytune_reg import UserError
from raytune_reg.models.loading import create_classifier
from raytune_reg.settings import ModelSettings

RESNET_10 = {"layers": [1, 1, 1, 1], "channels": [8, 8, 16, 16]}


def backbone(file, name="resnet18", args=RESNET_10):
    return create_classifier(ModelSettings(name=name, args=args, weights=str(file), image_size=32), ["a", "b"], 0).net


@pytest.mark.parametrize("form", ["plain", "safetensors", "adversarial", "lightning", "features only"])
def test_a_weights_file_loads_from_any_wrapper(tmp_path, form):
    state, file = timm.create_model("resnet18", num_classes=64, **RESNET_10).state_dict(), tmp_path / "weights.pt"

    def under(prefix):
        return {prefix + name: tensor for name, tensor in state.items()}

    normalizer = {"module.normalizer.new_mean": torch.zeros(3, 1, 1)}
    saved = {
        "adversarial": {"model": normalizer | under("module.model.") | under("module.attacker.model."), "epoch": 90},
        "lightning": {"state_dict": under("net."), "optimizer_states": [{}]},
        "features only": {"epoch": 3, "state": {k: v for k, v in under("feature.").items() if ".fc." not in k}},
    }
    if form == "safetensors":
        safetensors.torch.save_file(state, file := file.with_suffix(".safetensors"))
    else:
        torch.save(saved.get(form, state), file)
    loaded = backbone(file).state_dict()
    assert loaded["fc.weight"].shape == (2, 16)
    torch.testing.assert_close(*({k: v for k, v in each.items() if "fc." not in k} for each in (loaded, state)))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"layers": [2, 1, 1, 1]}, "has layers that the model lacks: 'layer1.1"),
        ({"channels": [8, 8, 16, 32]}, "other shapes"),
    ],
)
def test_weights_of_another_architecture_are_refused(tmp_path, other, message):
    torch.save(timm.create_model("resnet18", **RESNET_10 | other).state_dict(), tmp_path / "a.pt")
    with pytest.raises(UserError, match=message):
        backbone(tmp_path / "a.pt")
    with pytest.raises(UserError, match="lacks 'cls_token'"):
        backbone(tmp_path / "a.pt", "test_vit", {})


def test_a_file_with_other_objects_is_not_unpickled(tmp_path):
    torch.save({"model": {}, "parser": argparse.HelpFormatter("a")}, tmp_path / "a.pt")
    with pytest.raises(UserError, match="no other is safe to read"):
        backbone(tmp_path / "a.pt")


def test_a_run_does_not_resume_from_replaced_weights(data, tmp_path):
    tree = tiny(data, epochs=1)
    tree["model"]["weights"] = str(tmp_path / "a.pt")
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "a.pt")
    for _ in range(2):
        raytune_reg.train(tree, out=tmp_path / "run", resume=True, quiet=True)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "a.pt")
    with pytest.raises(UserError, match=r"the weights in .*a.pt have changed"):
        raytune_reg.train(tree, out=tmp_path / "run", resume=True, quiet=True)


def test_a_transformers_positions_are_resized(tmp_path):
    torch.save((state := timm.create_model("test_vit").state_dict()), tmp_path / "a.pt")
    net = backbone(tmp_path / "a.pt", "test_vit", {})
    assert (net.pos_embed.shape[1], torch.equal(net.pos_embed[:, 0], state["pos_embed"][:, 0])) == (5, True)


def test_a_run_starts_from_an_earlier_run_on_other_classes(finished_run, tmp_path):
    data = write_images(tmp_path / "data", 10, classes=["x", "y"])
    tree = tiny(data, {"constraint": {"radius": 0.01}}) | {"model": {"name": finished_run.folder}}
    result = raytune_reg.train(tree, out=tmp_path / "run", quiet=True)
    moved = torch.dist(result.model.conv1[0].weight, finished_run.model.conv1[0].weight).item()
    assert moved == pytest.approx(0.01, rel=1e-2)
    assert json.loads(Path(result.folder, "model/config.json").read_text())["label_names"] == ["x", "y"]
