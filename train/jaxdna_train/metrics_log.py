"""A run's metrics as JSON lines and as TensorBoard events, one row a step at most."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxdna.atomic import whole_file

Row = dict[str, Any]


def read_rows(path: Path) -> Iterator[Row]:
    """The whole rows; a kill can leave the last one torn."""
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            yield json.loads(line)
        except ValueError:
            continue


class MetricsLog:
    """Opens both logs as they stood after `step`: later rows are about to be written again."""

    def __init__(self, jsonl: Path, tensorboard: Path, step: int) -> None:
        rows = [row for row in read_rows(jsonl) if row["step"] <= step]
        with whole_file(jsonl) as file:
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        self._jsonl = jsonl.open("a")

        tensorboard.mkdir(exist_ok=True)
        for old in tensorboard.glob("events.out.tfevents.*.jaxdna"):
            old.unlink()
        self._events = RecordWriter(
            (tensorboard / f"events.out.tfevents.{time.time():.0f}.jaxdna").open("wb")
        )
        self._events.write(
            event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )
        for row in rows:
            self._write_event(row)
        self._events.flush()

    def write(self, values: Mapping[str, Any]) -> None:
        """Appends a row. JSON has no NaN or infinity, so those become null."""
        row = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in values.items()}
        row["time"] = round(time.time(), 3)
        self._jsonl.write(json.dumps(row) + "\n")
        self._jsonl.flush()
        self._write_event(row)
        self._events.flush()

    def close(self) -> None:
        self._jsonl.close()
        self._events.close()

    def _write_event(self, row: Row) -> None:
        event = event_pb2.Event(wall_time=row["time"], step=row["step"])
        for tag, value in row.items():
            if tag not in ("step", "time") and isinstance(value, int | float):
                event.summary.value.add(tag=tag, simple_value=value)
        self._events.write(event.SerializeToString())
