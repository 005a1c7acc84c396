"""Creates the model that training starts from, and saves and loads the one that it ends with."""

from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models import save_for_hf, split_model_name_tag

from raytune_reg.errors import UserError, did_you_mean, first_line
from raytune_reg.models.classifier import Classifier
from raytune_reg.settings import ModelSettings


def create_classifier(settings: ModelSettings, classes: list[str], seed: int) -> Classifier:
    """Downloads the weights if need be. The head is new, unless it was trained on these very classes."""
    _check_name(settings.name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        net = _create_net(settings, len(classes))
        source = net.pretrained_cfg
        model = Classifier(net, classes, settings.image_size or source["input_size"][-1])
        if source.get("num_classes") == len(classes) and source.get("label_names") != classes:
            for layer in model.head:
                layer.reset_parameters()
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, model.image_size, model.image_size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(
            f"model.image_size: '{settings.name}' cannot take RGB images of {model.image_size} px: " + first_line(error)
        ) from None
    return model


def save_classifier(model: Classifier, folder: Path) -> None:
    """In timm's own layout, with the preprocessing that validation used."""
    size = model.image_size
    save_for_hf(
        model.net,
        str(folder),
        model_config={"label_names": model.classes},
        data_config={"input_size": (3, size, size), "crop_pct": 1.0, "crop_mode": "center"},
        safe_serialization=True,
    )


def load_classifier(folder: Path) -> Classifier:
    """The folder may be a stranger's, so its weights are read as safetensors or not at all."""
    try:
        net: Any = timm.create_model(f"local-dir:{folder}")
        net.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
        saved = net.pretrained_cfg
        return Classifier(net, saved["label_names"], saved["input_size"][-1]).eval()
    except Exception as error:  # timm, json and safetensors each have their own
        raise UserError(f"{folder}: not a model that a run exported: {first_line(error)}") from None


def _create_net(settings: ModelSettings, classes: int) -> Any:
    arguments: dict[str, Any] = {**settings.args, "pretrained": settings.pretrained, "num_classes": classes}
    try:
        try:
            return timm.create_model(settings.name, **{"img_size": settings.image_size, **arguments})
        except TypeError:  # only models that are built for one size take it
            return timm.create_model(settings.name, **arguments)
    except Exception as error:  # timm, the hub and each architecture have their own
        offline = isinstance(error, OSError) and not settings.name.startswith("local-dir:")
        hint = "\nWithout a network, fetch the weights beforehand with `raytune-reg download`." * offline
        raise UserError(f"model.name: cannot load '{settings.name}': {first_line(error)}{hint}") from None


def _check_name(name: str) -> None:
    if name.startswith(("local-dir:", "hf-hub:", "hf_hub:")):
        return
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture) or (tag and name not in timm.list_pretrained()):
        raise UserError(
            f"model.name: '{name}' is neither a timm model nor a folder with a config.json."
            + did_you_mean(name, timm.list_pretrained() if tag else timm.list_models())
        )
