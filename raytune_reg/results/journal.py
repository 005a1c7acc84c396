"""The only search state that is stored: events, appended as lines of JSON."""

from pydantic import TypeAdapter, ValidationError

from raytune_reg.errors import UserError
from raytune_reg.results.events import FORMAT_VERSION, Event, RunOpened
from raytune_reg.results.history import History
from raytune_reg.results.store import Store

FOLDER = "journal"
_SEGMENT_BYTES = 256_000  # bounds what an append to a bucket rewrites
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class Journal:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.history = History()
        segments = [name for name in store.names(FOLDER) if name.endswith(".jsonl")]
        for name in segments:
            self._replay(f"{FOLDER}/{name}")
        # Each process starts a segment of its own, so a line torn by a crash can only be a segment's last.
        self._segment, self._written = len(segments), 0

    def append(self, event: Event) -> None:
        line = event.model_dump_json().encode() + b"\n"
        self.store.append(f"{FOLDER}/{self._segment:06}.jsonl", line)
        self.history.apply(event)
        self._written += len(line)
        if self._written > _SEGMENT_BYTES:
            self._segment, self._written = self._segment + 1, 0

    def _replay(self, name: str) -> None:
        *lines, _torn = self.store.read(name).split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                event = _EVENT.validate_json(line)
            except ValidationError:
                raise UserError(f"{self.store.address}/{name}: line {number} is damaged.") from None
            if isinstance(event, RunOpened) and event.format_version > FORMAT_VERSION:
                raise UserError(f"{self.store.address}: written by a newer raytune_reg; upgrade to open it.")
            self.history.apply(event)
