"""The config's fixed sections. They import no torch, so that a mistake in them is reported at once."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationInfo, field_validator


class Settings(BaseModel):
    """The base of every section, and of every method's settings."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, str_min_length=1
    )

    @field_validator("*", mode="before")
    @classmethod
    def _words_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        is_word = get_origin(cls.model_fields[info.field_name or ""].annotation) is Literal
        return value.lower() if is_word and isinstance(value, str) else value


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # pydantic would read it as 0 or 1
        raise ValueError("should be a number")
    return value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_a_switch(value)
    if not re.fullmatch(r"\s*(\d+(\.\d+)?\s*(h|min|m|s)\s*)+|\d+(\.\d+)?", value.lower()):
        raise ValueError("should be a time such as 90s, 10m or 2h")
    parts = re.findall(r"([\d.]+)\s*([hms]?)", value.lower())
    return sum(float(amount) * {"h": 3600, "m": 60}.get(unit, 1) for amount, unit in parts)


_NUMBER = BeforeValidator(_not_a_switch)
Count = Annotated[int, Field(ge=1, le=10**9), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
Share = Annotated[float, Field(ge=0, lt=1), _NUMBER]
Portion = Annotated[float, Field(gt=0, le=1), _NUMBER]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]


class ModelSettings(Settings):
    name: str = "resnet18.tv_in1k"
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    pretrained: bool = True
    args: dict[str, JsonValue] = Field(default={})

    @field_validator("name")
    @classmethod
    def _absolute_if_folder(cls, name: str) -> str:
        folder = Path(name.removeprefix("local-dir:")).expanduser()
        if name.startswith("local-dir:") or (folder / "config.json").is_file():
            return f"local-dir:{folder.resolve()}"
        return name


class NoiseSettings(Settings):
    rate: Share = 0.0
    kind: Literal["independent", "correlated"] = "independent"
    in_val: bool = False
    auxiliary: ModelSettings = ModelSettings(image_size=96)


class DataSettings(Settings):
    path: str | None = None
    val_fraction: Share = 0.2
    test_fraction: Share = 0.0
    train_size: Count | None = None
    noise: NoiseSettings = NoiseSettings()

    @field_validator("path")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        # So that best.yaml runs from any directory.
        return path and str(Path(path).expanduser().resolve())


class AugmentSettings(Settings):
    crop: bool = True
    crop_scale: Portion = 0.35
    flip: bool = True
    vertical_flip: bool = False


class TrainSettings(Settings):
    epochs: Count = 30
    batch_size: Count = 16
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Positive = 1e-4
    weight_decay: NonNegative = 0.0
    schedule: Literal["step", "cosine", "constant"] = "step"
    layer_decay: Portion = 1.0
    patience: Count | None = None
    balance_classes: bool = False
    augment: AugmentSettings = AugmentSettings()
    freeze_batch_norm: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32), _NUMBER] = 0
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "bf16", "fp32", "fp64"] = "auto"


class SearchSettings(Settings):
    trials: Count = 20
    time_budget: Seconds | None = None
    stages: list[str] = Field(default=[])
    prune: bool = True
    grace_epochs: Count | None = None
    reduction: Annotated[int, Field(ge=2)] = 2
    workers_per_trial: Count = 1
    concurrency: Count | None = None
    cpus_per_worker: Count | None = None
    gpus_per_worker: Annotated[float, Field(ge=0, le=1), _NUMBER] | None = None
