"""TensorBoard's view of a run: a curve for each trial and scalar, and a table of the searched keys."""

import io

from tensorboard.compat.proto.event_pb2 import Event as Record
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from raytune_reg.runs.events import EpochDone, EpochsShared, Event, RunOpened, TrialStarted
from raytune_reg.runs.history import History
from raytune_reg.runs.store import Store


class TensorBoard:
    """The driver writes every file, so workers need no access to the folder."""

    def __init__(self, store: Store, searched_keys: list[str], metric: str) -> None:
        self.store = store
        self.searched_keys = searched_keys
        self.table_tags = f"val/best_{metric}", f"val/{metric}", "loss/total"

    def record(self, event: Event, history: History) -> None:
        match event:
            case RunOpened():
                # One list of columns for the whole search, or TensorBoard drops the conditional keys.
                columns = [hparams.HParam(key) for key in ["trial", *self.searched_keys]]
                summary = hparams.hparams_config_pb(columns, list(map(hparams.Metric, self.table_tags)))
                self._write("", Record(wall_time=event.time, summary=summary), history)
            case TrialStarted():
                name = f"trial_{event.trial:03}"
                summary = hparams.hparams_pb({"trial": event.trial, **event.searched}, trial_id=name)
                self._write(f"{name}/", Record(wall_time=event.time, summary=summary), history)
            case EpochDone():
                so_far = [*history.trials[event.trial].epochs[: event.epoch], event]
                scalars = dict(event.metrics)
                if event.score is not None:
                    scalars[f"val/best_{event.metric}"] = max(epoch.score or 0.0 for epoch in so_far)
                summary = Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in scalars.items()])
                record = Record(wall_time=event.time, step=event.epoch, summary=summary)
                self._write(f"trial_{event.trial:03}/", record, history)
            case EpochsShared():
                for epoch in history.copies(event):
                    self.record(epoch, history)

    def _write(self, folder: str, record: Record, history: History) -> None:
        framed = io.BytesIO()
        RecordWriter(framed).write(record.SerializeToString())
        name = f"tensorboard/{folder}events.out.tfevents.{int(history.opened_at)}"
        self.store.append(name, framed.getvalue())
