"""What `Run.step` costs on a model of 100 million parameters, in each framework.

Run it as `python -m benchmarks.large_model`. It exits with 1 if a step takes over 10 MB, or over
2 ms with `params`, or over 1 ms for a supervised run, which has `gradient` too.
Memory is the growth of the process's peak, which Linux lets a process reset.
"""

import re
import statistics
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np
import torch

import lrpilot

MAX_MILLISECONDS, MAX_MEGABYTES = {"linear": 2.0, "supervised": 1.0}, 10.0
STEPS = 40
WIDTH = 768
BLOCK = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
# A transformer of 12 blocks, each with four matrices and eight vectors: 145 arrays.
SHAPES = [(19_600, WIDTH)] + (BLOCK + [(WIDTH,)] * 8) * 12
Make = Callable[[tuple[int, ...]], Any]
KINDS: dict[str, Make] = {
    "NumPy float32": lambda shape: np.ones(shape, np.float32),
    "NumPy, transposed": lambda shape: np.ones(shape[::-1], np.float32).T,
    "PyTorch float32": lambda shape: torch.ones(shape, requires_grad=True),
    "PyTorch bfloat16": lambda shape: torch.ones(shape, dtype=torch.bfloat16, requires_grad=True),
    "PyTorch, transposed": lambda shape: torch.ones(shape[::-1]).t(),
    "JAX float32": lambda shape: jax.numpy.ones(shape).block_until_ready(),
    "JAX bfloat16": lambda shape: jax.numpy.ones(shape, "bfloat16").block_until_ready(),
}


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def measure(make: Make, learner: Any, address: str | None) -> tuple[float, float, float]:
    """The first step's and the median step's milliseconds, and the megabytes that all took."""
    params = [make(shape) for shape in SHAPES]
    gradient = [make(shape) for shape in SHAPES] if learner == "supervised" else None
    other_work = np.ones(2**23)  # As training does, it drives the sample out of the caches.
    with lrpilot.start(rate=1e-3, learner=learner, horizon=STEPS, address=address) as run:
        Path("/proc/self/clear_refs").write_text("5")
        before, times = megabytes("VmRSS"), []
        for _ in range(STEPS):
            other_work += 1
            started = time.perf_counter()
            run.step(params=params, gradient=gradient)
            times.append(1000 * (time.perf_counter() - started))
        return times[0], statistics.median(times), megabytes("VmHWM") - before


@click.command(help=__doc__)
@click.option("--address", help="A running service. By default, runs are decided in the process.")
def main(address: str | None) -> None:
    click.echo("| Parameters | Learner | First step | Median step | Memory |\n" + "|---" * 5 + "|")
    missed = False
    for (name, make), (learner, most) in product(KINDS.items(), MAX_MILLISECONDS.items()):
        first, median, memory = measure(make, learner, address)
        click.echo(f"| {name} | {learner} | {first:.0f} ms | {median:.2f} ms | {memory:.1f} MB |")
        missed |= median > most or memory > MAX_MEGABYTES
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
