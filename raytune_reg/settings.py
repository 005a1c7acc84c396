"""The config's fixed sections. They import no torch, so that a mistake in them is reported at once."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
)

STAGES = 4
"""Every backbone is divided by depth into this many stages."""
TORCHVISION = "torchvision:"
"""The prefix of a `data.path` that names one of torchvision's data sets."""
TEXT_MODEL = "text_mlp"

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "auroc"]


class Settings(BaseModel):
    """The base of every section, and of every method's settings."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, str_min_length=1
    )

    @field_validator("*", mode="before")
    @classmethod
    def _ignore_case_of_literals(cls, value: Any, info: ValidationInfo) -> Any:
        is_literal = get_origin(cls.model_fields[info.field_name or ""].annotation) is Literal
        return value.lower() if is_literal and isinstance(value, str) else value


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):  # pydantic would read it as 0 or 1
        raise ValueError("should be a number")
    return value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _reject_bool(value)
    if not re.fullmatch(r"\s*(\d+(\.\d+)?\s*(h|min|m|s)\s*)+|\d+(\.\d+)?", value.lower()):
        raise ValueError("should be a time such as 90s, 10m or 2h")
    parts = re.findall(r"([\d.]+)\s*([hms]?)", value.lower())
    return sum(float(amount) * {"h": 3600, "m": 60}.get(unit, 1) for amount, unit in parts)


_NUMBER = BeforeValidator(_reject_bool)
Count = Annotated[int, Field(ge=1, le=10**9), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
Share = Annotated[float, Field(ge=0, lt=1), _NUMBER]
Portion = Annotated[float, Field(gt=0, le=1), _NUMBER]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]


def local_path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(typed))  # noqa: PTH111 (pathlib's raises on a name such as ~$draft.csv)


def _absolute(path: str) -> str:
    """Make a local path absolute, so that best.yaml runs from any directory."""
    path = path.removeprefix("file://")
    if "://" in path or path.startswith(TORCHVISION):
        return path
    place = local_path(path)
    # A link to a file keeps its own name, because its suffix tells the file's format.
    return str(place.parent.resolve() / place.name if place.is_file() else place.resolve())


Place = Annotated[str, AfterValidator(_absolute)]


class ModelSettings(Settings):
    name: str = "resnet18.tv_in1k"
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    pretrained: bool = True
    weights: Place | None = None
    args: dict[str, JsonValue] = Field(default={})

    @field_validator("name")
    @classmethod
    def _absolute_if_folder(cls, name: str) -> str:
        folder = local_path(name.removeprefix("local-dir:"))
        if (folder / "model/config.json").is_file():  # a run folder
            return f"local-dir:{folder.resolve() / 'model'}"
        if name.startswith("local-dir:") or (folder / "config.json").is_file():
            return f"local-dir:{folder.resolve()}"
        return name


class NoiseSettings(Settings):
    rate: Share = 0.0
    kind: Literal["independent", "correlated"] = "independent"
    in_val: bool = False
    auxiliary: ModelSettings = ModelSettings(image_size=96)


class ColumnSettings(Settings):
    """The headers of a label table's columns. None looks for a usual header, and false ignores the column."""

    path: str | None = None
    text: str | None = None
    label: str | Annotated[list[str], Field(min_length=2)] | None = None
    split: Literal[False] | str | None = None
    group: Literal[False] | str | None = None


class SplitSizes(Settings):
    train: Count
    val: Count
    test: Count


class DataSettings(Settings):
    path: Place | None = None
    image_folder: Place | None = None
    columns: ColumnSettings = ColumnSettings()
    multi_label: bool | None = None
    case_variants: Literal["refuse", "merge", "keep"] = "refuse"
    corrections: Annotated[list[Place], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = []
    near_duplicates: bool = True
    val_fraction: Share = 0.2
    test_fraction: Share = 0.0
    train_size: Count | None = None
    per_class: SplitSizes | None = None
    noise: NoiseSettings = NoiseSettings()


class AugmentSettings(Settings):
    crop: bool = True
    crop_scale: Portion = 0.35
    flip: bool = True
    vertical_flip: bool = False
    rotate: bool = False

    @property
    def does_anything(self) -> bool:
        return self.crop or self.flip or self.vertical_flip or self.rotate


class TrainSettings(Settings):
    epochs: Count = 30
    batch_size: Count = 16
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Positive = 1e-4
    momentum: Share = 0.9
    weight_decay: NonNegative = 0.0
    schedule: Literal["step", "cosine", "one_cycle", "constant"] = "step"
    layer_decay: Portion = 1.0
    metric: Metric = "accuracy"
    patience: Count | None = None
    balance_classes: bool = False
    augment: AugmentSettings = AugmentSettings()
    frozen_stages: Annotated[int, Field(ge=0, lt=STAGES), _NUMBER] = 0
    freeze_batch_norm: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32), _NUMBER] = 0
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "bf16", "fp32", "fp64"] = "auto"
    cuda_graph: bool = False


def _switch_to_block(value: Any) -> Any:
    return {} if value in (True, "on") else None if value in (False, "off") else value


class PlanSettings(Settings):
    models: Annotated[list[str], Field(min_length=1)] = [ModelSettings().name]
    image_sizes: Annotated[list[Count], Field(min_length=1)] = [64, 112, 168, 224]
    epochs: Count = 12


class FinishSettings(Settings):
    soup: Count = 4
    use_val: bool = True


class SearchSettings(Settings):
    trials: Count = 20
    time_budget: Seconds | None = None
    stages: list[str] = Field(default=[])
    starts: list[dict[str, JsonValue]] = Field(default=[])
    plan: Annotated[PlanSettings | None, BeforeValidator(_switch_to_block)] = None
    finish: Annotated[FinishSettings | None, BeforeValidator(_switch_to_block)] = None
    select_by: Literal["posterior", "labels"] = "posterior"
    prune: bool = True
    grace_epochs: Count | None = None
    reduction: Annotated[int, Field(ge=2)] = 4
    flat_epochs: Count | None = None
    share_epochs: bool = True
    workers_per_trial: Count = 1
    concurrency: Count | None = None
    cpus_per_worker: Count | None = None
    gpus_per_worker: Annotated[float, Field(ge=0, le=1), _NUMBER] | Literal["measured"] | None = None


def modest_concurrency(trials: int) -> int:
    """Return how many trials to run at once: a quarter, because TPE learns only from trials that have ended."""
    return max(2, -(-trials // 4))
