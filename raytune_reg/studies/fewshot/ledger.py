"""Stores the outcome of each config on each episode, as lines of JSON. A few-shot study has no other state.

Episodes and proposals follow from the seed, so a command that resumes asks for the same outcomes and finds them here.
"""

import hashlib
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from raytune_reg.config.schema import Config
from raytune_reg.errors import UserError
from raytune_reg.runs import journal
from raytune_reg.runs.store import Store
from raytune_reg.studies.fewshot.episodes import Episode
from raytune_reg.studies.fewshot.learners import Outcome

FOLDER = "outcomes"


class _Line(Outcome):
    config: str
    episode: str

    def outcome(self) -> Outcome:
        return Outcome(**self.model_dump(exclude={"config", "episode"}))


class Ledger:
    def __init__(self, store: Store, start_digest: Callable[[Config], str]) -> None:
        self._start_digest = start_digest
        self._segments = journal.Segments(store, FOLDER)
        self._known: dict[tuple[str, str], Outcome] = {}
        for where, text in self._segments.lines():
            try:
                line = _Line.model_validate_json(text)
            except ValidationError:
                raise UserError(f"{where} is damaged.") from None
            self._known[line.config, line.episode] = line.outcome()

    def find(self, config: Config, episodes: Sequence[Episode]) -> list[Outcome | None]:
        """Return the stored outcome of each episode, or None where there is none."""
        digest = self._digest(config)
        return [self._known.get((digest, episode.digest)) for episode in episodes]

    def add(self, config: Config, episodes: Sequence[Episode], outcomes: Sequence[Outcome]) -> None:
        """Store the outcomes. After an early stop, they cover only the first episodes."""
        digest, pairs = self._digest(config), zip(episodes, outcomes, strict=False)
        lines = [_Line(config=digest, episode=episode.digest, **outcome.model_dump()) for episode, outcome in pairs]
        self._segments.append(*(line.model_dump_json().encode() for line in lines))
        self._known |= {(line.config, line.episode): line.outcome() for line in lines}

    def _digest(self, config: Config) -> str:
        """Hash the settings and weights that decide an outcome. Defaults are left out, so new keys change nothing."""
        text = config.model_dump_json(
            exclude={"data": True, "search": True, "train": {"device"}}, exclude_defaults=True
        )
        return hashlib.sha256((text + self._start_digest(config)).encode()).hexdigest()[:16]
