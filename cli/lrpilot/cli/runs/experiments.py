"""Runs grouped into experiments, with each seed counted once."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import click
import numpy as np

from lrpilot.admin import Admin
from lrpilot.cli.runs.selection import Filters
from lrpilot.cli.runs.text import printable, shorten
from lrpilot.core.lineage import roots
from lrpilot.sim.intervals import Interval, geometric_interval, mean_interval
from lrpilot.v1 import service_pb2 as pb

LABEL_LENGTH = 60
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
Values = tuple[str | None, ...]  # Of the labels that split an experiment.


@dataclass(frozen=True)
class Experiment:
    name: str
    labels: dict[str, str | None]  # Those that it was split by; None if its runs lack one.
    runs: list[pb.RunInfo]
    summaries: list[pb.RunSummary]

    def title(self, name_length: int) -> str:
        parts = [
            shorten(f"no {key}" if value is None else f"{key}={value}", LABEL_LENGTH)
            for key, value in self.labels.items()
        ]
        return printable(f"{shorten(self.name, name_length)} {', '.join(parts)}").strip(" ")

    def finals(self, signal: str) -> list[float]:
        """Of the seeds that reported it."""
        return [summary.recent[signal] for summary in self.summaries if signal in summary.recent]

    def final(self, signal: str) -> Interval | None:
        """A seed that ended on a value that is not finite makes the mean so too."""
        if not (values := self.finals(signal)):
            return None
        with np.errstate(all="ignore"):
            interval = mean_interval(values)
        return interval if math.isfinite(interval.mean) else Interval(interval.mean)

    def settled_rate(self) -> Interval | None:
        rates = [s.settled_rate for s in self.summaries if s.HasField("settled_rate")]
        with np.errstate(over="ignore"):
            return geometric_interval(rates) if rates else None


def read_experiments(
    admin: Admin, names: Sequence[str], filters: Filters, by: Sequence[str], *, curves: bool
) -> list[Experiment]:
    """In the order of `names`. Without them, every name that passes the filters, sorted."""
    by_name = _by_name(admin, names, filters)
    # Not filtered, so that it holds every link between two branches.
    searched: Sequence[str | None] = names if len(names) else [filters.name]
    kin = (run for name in searched for run in admin.runs(name=name))
    parents = {run.run_id: run.parent_id for run in kin if _has_steps(run)}
    root_of, resumed = roots(parents), set(parents.values())
    groups: dict[tuple[str, Values], list[pb.RunInfo]] = {}
    for name, chosen in by_name.items():
        ends = [run for run in chosen if run.run_id in parents and run.run_id not in resumed]
        seeds = _seeds(ends, root_of, by)
        groups |= {(name, values): seeds[values] for values in sorted(seeds, key=_order)}
        if names and not seeds:
            passing = " that pass the filters" * bool(filters)
            raise click.ClickException(
                f"no runs named {name!r}{passing} have steps; `lrpilot runs list` shows the runs"
            )
    runs = [run for group in groups.values() for run in group]
    if not runs:
        raise click.ClickException("no runs match; `lrpilot runs list` shows the runs")
    for key in by:
        if not any(key in run.spec.labels for run in runs):
            raise click.ClickException(f"none of these runs has the label {key!r}")
    summaries = admin.summaries(runs, curves=curves)
    return [
        Experiment(
            name,
            dict(zip(by, values, strict=True)),
            group,
            [summaries[run.run_id] for run in group],
        )
        for (name, values), group in groups.items()
    ]


def _by_name(admin: Admin, names: Sequence[str], filters: Filters) -> dict[str, list[pb.RunInfo]]:
    if names:
        return {name: list(dataclasses.replace(filters, name=name).runs(admin)) for name in names}
    found: dict[str, list[pb.RunInfo]] = {}
    for run in filters.runs(admin):
        found.setdefault(run.spec.name, []).append(run)
    return dict(sorted(found.items()))


def _seeds(
    newest_first: list[pb.RunInfo], root_of: dict[str, str], by: Sequence[str]
) -> dict[Values, list[pb.RunInfo]]:
    """Of the runs that grew from one start, each group keeps the newest."""
    groups: dict[Values, dict[str, pb.RunInfo]] = {}
    for run in reversed(newest_first):
        values = tuple(run.spec.labels.get(key) for key in by)
        groups.setdefault(values, {})[root_of[run.run_id]] = run
    return {values: list(group.values()) for values, group in groups.items()}


def _has_steps(run: pb.RunInfo) -> bool:
    return run.latest.decision.step > run.parent_step


def _order(values: Values) -> list[tuple[bool, float, str]]:
    """Numbers by their size, then other text, then the runs that lack the label."""
    return [
        (text is None, float(text) if text and NUMBER.fullmatch(text) else math.inf, text or "")
        for text in values
    ]
