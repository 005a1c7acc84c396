"""The protocol of a few-shot study: its spaces, its numbers of shots and its episodes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from raytune_reg.config.loading import Source, with_defaults
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.settings import Count
from raytune_reg.studies.lineups import Lineup, check_same_data, read_lineup

DEFAULT_SPACE = "linear_probe"
STORED = "outcomes/protocol.json"

_ONE_OR_MORE = BeforeValidator(lambda one: one if isinstance(one, list) else [one])
Episodes = Annotated[Count, Field(le=100_000)]


class Protocol(Lineup):
    """The format of a protocol file."""

    ways: Annotated[Count, Field(ge=2)] = 5
    shots: Annotated[list[Count], _ONE_OR_MORE] = Field(default=[5], min_length=1)
    queries: Count = 15
    """The number of queries of each class, if the class has enough images."""
    episodes: Episodes = 600
    search_episodes: Episodes = 100
    """The number of episodes for each trial, up to `episodes`."""


def plan_protocol(
    spaces: Sequence[Source] | Mapping[str, Source],
    file: Source | None,
    given: dict[str, Any],
    overrides: dict[str, Any],
    stored: dict[str, Any] | None = None,
) -> tuple[Protocol, dict[str, Space]]:
    """Return the protocol and its spaces. Arguments take precedence over the file, or else the `stored` protocol.

    A space is searched only if the arguments, or a `set` in the file, give a number of trials.
    """
    file = file or stored
    if not spaces and not file:
        spaces = [DEFAULT_SPACE]
    protocol = read_lineup(Protocol, file, "protocol", spaces, given)
    first = next(iter(protocol.load(overrides).values())).default
    defaults: dict[str, Any] = {"search.trials": 1}
    if first.data.path is None:
        if stored and (path := stored["set"]["data"]["path"]):
            raise UserError(f"--data: is missing, and this study ran on {path}.")
        defaults["data.noise.rate"] = 0  # the demo's wrong labels are for the other commands
    protocol = protocol.model_copy(
        update={"shots": list(dict.fromkeys(protocol.shots)), "set": defaults | protocol.set}
    )
    loaded = protocol.load({**overrides, "train.seed": first.train.seed})
    # A handful of images would replace BatchNorm's pretrained statistics with far worse ones.
    loaded = {name: with_defaults(space, {"train.freeze_batch_norm": True}) for name, space in loaded.items()}
    check_same_data(loaded)
    for space in loaded.values():
        _refuse_unsupported_settings(space)
    return protocol, loaded


def as_stored(protocol: Protocol, spaces: dict[str, Space]) -> dict[str, Any]:
    """Return the protocol in a form that needs no other file, and is valid from any directory."""
    rows = {}
    for name, space in spaces.items():
        is_searched = any(dimension.is_under("model") for dimension in space.dimensions)
        model = {} if is_searched else {"model": space.default.model.model_dump(mode="json")}
        rows[name] = {"space": space.tree, "set": {"search.trials": space.trials, **model}}
    data = next(iter(spaces.values())).default.data.model_dump(mode="json")
    return protocol.model_dump(exclude={"spaces", "set"}) | {"spaces": rows, "set": {"data": data}}


def _refuse_unsupported_settings(space: Space) -> None:
    config = space.default
    refusals = {
        "search.workers_per_trial: an episode has one worker, and many episodes run side by side": (
            config.search.workers_per_trial > 1
        ),
        "search.gpus_per_worker: episodes cannot measure it. Give a fraction of a GPU, such as 0.25": (
            config.search.gpus_per_worker == "measured"
        ),
        "train.metric: episodes are scored by accuracy": config.train.metric != "accuracy",
        "data.noise.kind: episodes take only independent noise": config.data.noise.kind != "independent",
    }
    for message, applies in refusals.items():
        if applies:
            raise UserError(f"{message}.")
