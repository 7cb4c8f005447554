"""History as CSV and as JSON Lines. A million steps pass through here, so the loops are lean."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import msgspec

from lrpilot.cli.runs.describe import PHASES
from lrpilot.cli.runs.text import cell_text, json_text, json_texts
from lrpilot.core.signals import REPORTED, VECTORS
from lrpilot.v1 import service_pb2 as pb

# Programs may count columns, so new ones go after these.
FIRST_SIGNALS = ("distance", "moved", "episode_return", "loss", "kl")
LATER_SIGNALS = tuple(name for name in REPORTED if name not in FIRST_SIGNALS)
COLUMNS = (
    *("run_id", "name", "step", "time", "rate", "applied_rate", "reason", "phase", "pinned"),
    *("diagnostic", "threshold", "anchor", "settled_since"),
    *FIRST_SIGNALS,
    *("inherited_from", "advice", "advice_basis"),
    *LATER_SIGNALS,
)
Record = msgspec.defstruct(
    "Record",
    [(field, Any, None) for field in (*COLUMNS, "labels", *VECTORS)],
    omit_defaults=True,
    gc=False,
)


class Csv:
    """Each label that any of the runs has gets a column."""

    def __init__(self, stream: BinaryIO, runs: Iterable[pb.RunInfo]) -> None:
        self._stream = stream
        self._keys = sorted({key for run in runs for key in run.spec.labels})
        self._write_rows(iter([(*COLUMNS, *(cell_text(f"label.{key}") for key in self._keys))]))

    def write(self, run: pb.RunInfo, chunk: pb.ReadHistoryResponse) -> None:
        labels = [cell_text(run.spec.labels.get(key, "")) for key in self._keys]
        self._write_rows(_rows(run, chunk, cell_text, labels))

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
        labels = [json_texts(run.spec.labels)] if run.spec.labels else []
        records = [Record(*row) for row in _rows(run, chunk, json_text, labels)]
        for record, step in zip(records, chunk.steps, strict=True):
            observation = step.observation
            for field in VECTORS:
                if vector := getattr(observation, field):
                    setattr(record, field, list(vector))
        self._stream.write(self._encoder.encode_lines(records))


def _rows(
    run: pb.RunInfo, chunk: pb.ReadHistoryResponse, text: Callable[[str], Any], labels: list[Any]
) -> Iterator[tuple[Any, ...]]:
    """COLUMNS, then `labels`. All that a trainer may have written goes through `text`."""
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
            *[getattr(observation, name) if reported(name) else None for name in FIRST_SIGNALS],
            inherited_from,
            decision.advice if decided("advice") else None,
            text(basis) if (basis := decision.advice_basis) else None,
            *[getattr(observation, name) if reported(name) else None for name in LATER_SIGNALS],
            *labels,
        )
