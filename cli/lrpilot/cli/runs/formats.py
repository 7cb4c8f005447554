"""History as CSV and as JSON Lines. A million steps pass through here, so the loops are lean."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import msgspec

from lrpilot.cli.runs.describe import PHASES
from lrpilot.cli.runs.text import cell_text, json_text
from lrpilot.core.signals import REPORTED, VECTORS
from lrpilot.v1 import service_pb2 as pb

SIGNALS = ("distance", "moved", *REPORTED)
COLUMNS = (
    *("run_id", "name", "step", "time", "rate", "applied_rate", "reason", "phase", "pinned"),
    *("diagnostic", "threshold", "anchor", "settled_since"),
    *SIGNALS,
    "inherited_from",
)
Record = msgspec.defstruct(
    "Record", [(field, Any, None) for field in COLUMNS + VECTORS], omit_defaults=True, gc=False
)


class Csv:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._write_rows(iter([COLUMNS]))

    def write(self, run: pb.RunInfo, chunk: pb.ReadHistoryResponse) -> None:
        self._write_rows(_rows(run, chunk, cell_text))

    def _write_rows(self, rows: Iterator[tuple[Any, ...]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        self._stream.write(text.getvalue().encode())


class JsonLines:
    """A field that a step lacks is left out, and a number that is not finite is null."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._encoder = msgspec.json.Encoder()

    def write(self, run: pb.RunInfo, chunk: pb.ReadHistoryResponse) -> None:
        records = [Record(*row) for row in _rows(run, chunk, json_text)]
        for record, step in zip(records, chunk.steps, strict=True):
            observation = step.observation
            for field in VECTORS:
                if vector := getattr(observation, field):
                    setattr(record, field, list(vector))
        self._stream.write(self._encoder.encode_lines(records))


def _rows(
    run: pb.RunInfo, chunk: pb.ReadHistoryResponse, text: Callable[[str], Any]
) -> Iterator[tuple[Any, ...]]:
    """Values in the order of COLUMNS. All that a trainer may have written goes through `text`."""
    run_id, name = text(run.run_id), text(run.spec.name)
    inherited_from = None if chunk.run_id == run.run_id else text(chunk.run_id)
    for step in chunk.steps:
        observation, decision = step.observation, step.decision
        reported, decided = observation.HasField, decision.HasField
        yield (
            run_id,
            name,
            decision.step,
            step.time,
            decision.rate,
            observation.applied_rate,
            text(decision.reason),
            PHASES.get(decision.phase),
            decision.pinned,
            decision.diagnostic if decided("diagnostic") else None,
            decision.threshold if decided("threshold") else None,
            decision.anchor,
            decision.settled_since or None,
            *[getattr(observation, name) if reported(name) else None for name in SIGNALS],
            inherited_from,
        )
