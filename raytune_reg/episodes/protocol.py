"""What a few-shot study is made of: spaces × numbers of shots × episodes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from raytune_reg.config.loading import Source
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.settings import Count
from raytune_reg.studies.lineups import Lineup, check_same_data, read_lineup

DEFAULT_SPACE = "linear_probe"

_ONE_OR_MORE = BeforeValidator(lambda one: one if isinstance(one, list) else [one])
Episodes = Annotated[Count, Field(le=100_000)]


class Protocol(Lineup):
    """The format of a protocol file."""

    ways: Annotated[Count, Field(ge=2)] = 5
    shots: Annotated[list[Count], _ONE_OR_MORE] = Field(default=[5], min_length=1)
    queries: Count = 15
    """For each class, if it has that many."""
    episodes: Episodes = 600
    search_episodes: Episodes = 100
    """For each trial, but no more than `episodes`."""


def plan_protocol(
    spaces: Sequence[Source] | Mapping[str, Source],
    file: Source | None,
    given: dict[str, Any],
    overrides: dict[str, Any],
) -> tuple[Protocol, dict[str, Space]]:
    """Arguments beat the file. A space is searched only if they, or the file's `set`, give a number of trials."""
    protocol = read_lineup(Protocol, file, "protocol", spaces or [DEFAULT_SPACE] * (not file), given)
    asked = {**protocol.set, **overrides}
    fixed = {"search.trials": asked.get("search.trials", 1)}
    first = next(iter(protocol.load(overrides).values())).default
    if first.data.path is None:  # the demo's wrong labels are for the other commands
        fixed["data.noise.rate"] = asked.get("data.noise.rate", 0)
    loaded = protocol.load({**overrides, **fixed, "train.seed": first.train.seed})
    check_same_data(loaded)
    for space in loaded.values():
        _refuse_what_episodes_lack(space)
    return protocol.model_copy(update={"shots": list(dict.fromkeys(protocol.shots))}), loaded


def _refuse_what_episodes_lack(space: Space) -> None:
    config = space.default
    refusals = {
        "search.workers_per_trial: an episode has one worker, and many episodes run side by side": (
            config.search.workers_per_trial > 1
        ),
        "search.gpus_per_worker: give episodes a fraction": config.search.gpus_per_worker == "measured",
        "train.metric: episodes are scored by accuracy": config.train.metric != "accuracy",
        "data.noise.kind: episodes take only independent noise": config.data.noise.kind != "independent",
    }
    for message in (message for message, applies in refusals.items() if applies):
        raise UserError(f"{message}.")
