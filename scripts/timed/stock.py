"""The benchmark's baselines: each job as a skilled user would write it from stock parts. None uses raytune_reg."""

import csv
import itertools
import json
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
import typer
from torch.utils.data import DataLoader, StackDataset
from torchvision.datasets import ImageFolder

MODEL = "resnet18.tv_in1k"
AUDIT_MODEL = "vit_small_patch14_dinov2.lvd142m"
BATCH = 16
WARM_UP_STEPS = 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DEFAULT = {"radius": 8.0, "growth": 1.0, "reweight_epoch": 1, "temperature": 2.0, "correct_epoch": 1}

app = typer.Typer()


def plain_loader(folder: Path, size: int, loaders: int) -> DataLoader:
    transform = timm.data.create_transform(size, crop_pct=1.0)
    return DataLoader(ImageFolder(folder, transform, allow_empty=True), 64, num_workers=loaders)


@torch.inference_mode()
def logits_of(net: torch.nn.Module, loader: DataLoader) -> torch.Tensor:
    return torch.cat([net.eval()(images.to(DEVICE)).cpu() for images, _ in loader])


def accuracy(net: torch.nn.Module, loader: DataLoader) -> float:
    return (logits_of(net, loader).argmax(1) == torch.tensor(loader.dataset.targets)).float().mean().item()


class RegSL:
    def __init__(self, data: Path, size: int, loaders: int, config: dict[str, Any]) -> None:
        transform = timm.data.create_transform(size, is_training=True, scale=(0.35, 1.0), color_jitter=None)
        images = ImageFolder(data / "train", transform)
        options = {"num_workers": loaders, "persistent_workers": loaders > 0, "pin_memory": DEVICE == "cuda"}
        self.loader = DataLoader(StackDataset(images, range(len(images))), BATCH, True, drop_last=True, **options)
        self.net = timm.create_model(MODEL, pretrained=True, num_classes=len(images.class_to_idx)).to(DEVICE)
        self.optimizer = torch.optim.Adam(self.net.parameters(), 1e-4)
        self.labels, self.config = torch.tensor(images.targets, device=DEVICE), config
        stages = self.net.layer1, self.net.layer2, self.net.layer3, self.net.layer4
        self.starts = {
            weight: (weight.detach().clone(), config["radius"] * config["growth"] ** depth)
            for depth, stage in enumerate(stages)
            for weight in stage.parameters()
            if weight.ndim > 1
        }

    def steps(self, epoch: int) -> Iterator[None]:
        config = self.config
        self.net.train()
        self.optimizer.param_groups[0]["lr"] = 1e-4 * 0.1 ** ((epoch - 1) // 10)
        temperature = config["temperature"] * max(0.5, math.exp(min(0, config["reweight_epoch"] + 1 - epoch) / 10))
        for (images, _), ids in self.loader:
            logits = self.net(images.to(DEVICE, non_blocking=True))
            if epoch >= config["correct_epoch"]:
                best = logits.detach().softmax(1).max(1)
                self.labels[ids] = best.indices.where(best.values > 0.9, self.labels[ids])
            losses = F.cross_entropy(logits, self.labels[ids], reduction="none")
            shares = (losses.detach() * -(epoch >= config["reweight_epoch"]) / temperature).softmax(0)
            (losses * shares).sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            for weight, (start, radius) in self.starts.items():
                weight.data.lerp_(start, (1 - radius / torch.dist(weight.data, start)).clamp(min=0))
            yield


def seconds_per_step(steps: Iterator[Any], count: int) -> float:
    moments = []
    for amount in WARM_UP_STEPS, count:
        list(itertools.islice(steps, amount))
        torch.get_device_module(DEVICE).synchronize()
        moments.append(time.perf_counter())
    return (moments[1] - moments[0]) / count


@app.command()
def step(data: Path, size: int, count: int, loaders: int) -> None:
    loop = RegSL(data, size, loaders, DEFAULT)
    print(seconds_per_step(itertools.chain.from_iterable(map(loop.steps, itertools.count(1))), count))


@app.command()
def bare_step(size: int, count: int, bf16: bool = False) -> None:
    """Time a forward pass, a backward pass and a fused optimizer step, with no data loading."""
    layout = torch.channels_last if bf16 else torch.contiguous_format
    net = timm.create_model(MODEL, pretrained=True, num_classes=10).to(DEVICE, memory_format=layout)
    optimizer = torch.optim.Adam(net.parameters(), 1e-4, fused=True)
    images = torch.randn(BATCH, 3, size, size, device=DEVICE).contiguous(memory_format=layout)

    def steps() -> Iterator[None]:
        while True:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
                loss = F.cross_entropy(net(images), torch.arange(BATCH, device=DEVICE) % 10)
            loss.backward()
            optimizer.step()
            yield optimizer.zero_grad()

    print(seconds_per_step(steps(), count))


@app.command()
def backbone_pass(data: Path, size: int, loaders: int) -> None:
    logits_of(timm.create_model(MODEL, pretrained=True, num_classes=0).to(DEVICE), plain_loader(data, size, loaders))


@app.command()
def fewshot(data: Path, size: int, loaders: int, episodes: int) -> None:
    """Run 5-way 5-shot episodes with one pass of the backbone, and scikit-learn's logistic regression for each."""
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    net, loader = timm.create_model(MODEL, pretrained=True, num_classes=0).to(DEVICE), plain_loader(data, size, loaders)
    features, labels = logits_of(net, loader).numpy(), np.array(loader.dataset.targets)
    rng, scores = np.random.default_rng(0), []
    for _ in range(episodes):
        rows = [rng.permutation(np.flatnonzero(labels == k))[:20] for k in rng.permutation(np.unique(labels))[:5]]
        support, queries = np.concatenate([r[:5] for r in rows]), np.concatenate([r[5:] for r in rows])
        head = LogisticRegression(max_iter=1000).fit(features[support], labels[support])
        scores.append(head.score(features[queries], labels[queries]))
    print(np.mean(scores))


@app.command()
def audit(images: Path, size: int, loaders: int) -> None:
    """Flag labels with frozen DINOv2, a tuned logistic regression and cleanlab. Print how many are flagged."""
    import numpy as np
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, cross_val_predict
    from sklearn.preprocessing import scale

    net = timm.create_model(AUDIT_MODEL, pretrained=True, num_classes=0, img_size=size).to(DEVICE)
    loader = plain_loader(images, size, loaders)
    features, labels = scale(logits_of(net, loader).numpy()), np.array(loader.dataset.targets)
    grid = GridSearchCV(LogisticRegression(max_iter=300), {"C": np.logspace(-4, 0, 5)}, cv=3).fit(features, labels)
    probabilities = cross_val_predict(grid.best_estimator_, features, labels, method="predict_proba")
    print(find_label_issues(labels, probabilities, n_jobs=1).sum())


@app.command()
def predict(model: Path, images: Path, out: Path, loaders: int) -> None:
    net = timm.create_model(f"local-dir:{model}", pretrained=True).to(DEVICE)
    loader = plain_loader(images, net.pretrained_cfg["input_size"][-1], loaders)
    confidences, guesses = logits_of(net, loader).softmax(1).max(1)
    labels = (net.pretrained_cfg["label_names"][guess] for guess in guesses)
    with out.open("w") as file:
        csv.writer(file).writerows(
            zip((path for path, _ in loader.dataset.imgs), labels, confidences.tolist(), strict=True)
        )


@app.command()
def search(data: Path, size: int, seed: int, trials: int, epochs: int) -> None:
    """Search with Ray Tune, Optuna and ASHA at their defaults, and with reused actors."""
    import ray
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def trial(config: dict[str, Any]) -> None:
        torch.manual_seed(hash((seed, config["radius"])))  # under one seed, trials tie and ASHA prunes none
        loop, val, best = RegSL(data, size, 0, config), plain_loader(data / "val", size, 0), -1.0
        for epoch in range(1, epochs + 1):
            list(loop.steps(epoch))
            if (score := accuracy(loop.net, val)) > best:
                best = score
                torch.save(loop.net, Path(scratch, str(config["radius"])))
            tune.report({"best": best})

    space = {
        "radius": tune.loguniform(0.05, 10),
        "growth": tune.uniform(1, 5),
        "reweight_epoch": tune.choice([3, 5, 8, 10, 13]),
        "temperature": tune.choice([1, 1.5, 2, 3]),
        "correct_epoch": tune.choice([5, 8, 10, 13, 15]),
    }
    parts = {"search_alg": OptunaSearch(seed=seed), "scheduler": tune.schedulers.ASHAScheduler(max_t=epochs)}
    with tempfile.TemporaryDirectory() as scratch:
        ray.init(address="local", include_dashboard=False)
        results = tune.Tuner(
            tune.with_resources(trial, {"cpu": 1, "gpu": int(DEVICE == "cuda")}),
            param_space=space,
            tune_config=tune.TuneConfig(metric="best", mode="max", num_samples=trials, reuse_actors=True, **parts),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
        net = torch.load(Path(scratch, str(results.get_best_result().config["radius"])), weights_only=False)
    computed = int(results.get_dataframe()["training_iteration"].sum())
    print(
        json.dumps({"test_accuracy": accuracy(net, plain_loader(data / "test", size, 0)), "epochs_trained": computed})
    )


if __name__ == "__main__":
    app()
