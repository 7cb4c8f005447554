"""Runs jobs on every core and keeps their results, so that a study can be stopped and resumed."""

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
from lrpilot.server.controllers.auto import Auto


def auto_version() -> str:
    """Pass this to a job that runs `auto`: its result goes stale when the rule changes."""
    files = sorted(Path(inspect.getfile(Auto)).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@dataclass(frozen=True)
class Jobs:
    folder: Path

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        remembered = joblib.delayed(joblib.Memory(self.folder, verbose=0).cache(function))
        results = []
        with (
            progress(function.__name__, len(jobs)) as advance,
            joblib.parallel_config("loky", inner_max_num_threads=1),
        ):
            parallel = joblib.Parallel(-1, return_as="generator")
            for result in parallel(remembered(*job) for job in jobs):
                results.append(result)
                advance(1)
        return results


def typical(errors: ArrayLike) -> Any:
    """The geometric mean over the first axis. One diverged run makes it infinite."""
    return np.exp(np.log(errors).mean(axis=0))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ratios(values: Iterable[float]) -> str:
    return " / ".join(f"{v:.2f}" if v < 10 else f"{v:.0f}" if v < 1e4 else "∞" for v in values)
