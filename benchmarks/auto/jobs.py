"""Runs jobs on every core and keeps their results, so that a study can be stopped and resumed."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike

from lrpilot.cli.common import progress
from lrpilot.core.controllers.auto.controller import Auto
from lrpilot.sim.parallel import Report, Workers


def auto_version(*rule: str) -> str:
    """Pass this to a job that runs `auto`: its result goes stale when the rule's files change."""
    folder = Path(inspect.getfile(Auto)).parent
    files = [folder / f"{name}.py" for name in ("controller", "cooldown", *rule)]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@dataclass(frozen=True)
class Jobs:
    folder: Path
    workers: Workers

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        remembered = joblib.Memory(self.folder, verbose=0).cache(function)
        with progress(function.__name__, len(jobs)) as advance:
            return self.workers.map(functools.partial(_run, remembered), jobs, advance)


def _run(function: Callable[..., Any], job: tuple[Any, ...], report: Report) -> Any:
    result = function(*job)
    report(1)
    return result


def typical(errors: ArrayLike) -> Any:
    """The geometric mean over the first axis. One diverged run makes it infinite."""
    return np.exp(np.log(errors).mean(axis=0))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ratios(values: Iterable[float]) -> str:
    return " / ".join(f"{v:.2f}" if v < 10 else f"{v:.0f}" if v < 1e4 else "∞" for v in values)
