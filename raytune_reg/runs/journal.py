"""The journal: a run's events, appended as lines of JSON. It is the only search state that is stored."""

from collections.abc import Iterator

from pydantic import TypeAdapter, ValidationError

from raytune_reg.errors import UserError
from raytune_reg.runs.events import FORMAT_VERSION, Event, RunOpened
from raytune_reg.runs.history import History
from raytune_reg.runs.store import Store

FOLDER = "journal"
_SEGMENT_BYTES = 256_000  # bounds what an append to a bucket rewrites
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class Segments:
    """Lines in numbered files. Each process starts a file of its own, so a crash can damage only a last line."""

    def __init__(self, store: Store, folder: str) -> None:
        self.store = store.child(folder)
        self._earlier = [name for name in self.store.names() if name.endswith(".jsonl")]
        self._segment, self._written = len(self._earlier), 0

    def lines(self) -> Iterator[tuple[str, bytes]]:
        """Yield the complete lines that earlier processes wrote, each after its location for error messages."""
        for name in self._earlier:
            *lines, _incomplete = self.store.read(name).split(b"\n")
            yield from ((f"{self.store.address}/{name}: line {number}", line) for number, line in enumerate(lines, 1))

    def append(self, *lines: bytes) -> None:
        self.store.append(f"{self._segment:06}.jsonl", data := b"\n".join([*lines, b""]))
        self._written += len(data)
        if self._written > _SEGMENT_BYTES:
            self._segment, self._written = self._segment + 1, 0


class Journal:
    def __init__(self, store: Store) -> None:
        self.history = History()
        self._segments = Segments(store, FOLDER)
        for where, line in self._segments.lines():
            try:
                event = _EVENT.validate_json(line)
            except ValidationError:
                raise UserError(f"{where} is damaged.") from None
            if isinstance(event, RunOpened) and event.format_version > FORMAT_VERSION:
                raise UserError(f"{store.address}: written by a newer raytune_reg; upgrade to open it.")
            self.history.apply(event)

    def append(self, event: Event) -> None:
        self._segments.append(event.model_dump_json().encode())
        self.history.apply(event)
