"""The options that the simulator's commands share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lrpilot.cli.common import Command, needs_extra
from lrpilot.v1.addresses import split_address

if TYPE_CHECKING:
    from lrpilot.sim.metrics import SimMetrics
    from lrpilot.sim.parallel import Workers

seed_option = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    help="The same seed gives the same result, however many workers there are.",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="results",
    help="The folder for JSON and plots.",
)


def worker_options(command: Command) -> Command:
    """Adds `workers` and `ray`, to be passed to `make_workers`."""
    workers = click.option(
        "--workers", type=click.IntRange(min=1), help="Processes to use.  [default: every core]"
    )
    ray = click.option(
        "--ray",
        metavar="ADDRESS",
        help="Work on this running Ray cluster; 'auto' finds the one on this machine. "
        "Other machines need an --address that they can reach.",
    )
    return workers(ray(command))


def make_workers(workers: int | None, ray: str | None) -> "Workers":
    from lrpilot.sim.parallel import Workers

    if ray:
        needs_extra("ray")
    # Unwind as on Ctrl-C, or `kill` would leave the workers and a temporary store behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return Workers(workers, ray)


def metrics_options(command: Command) -> Command:
    """Adds `metrics` and `metrics_wait`, to be passed to `exported_metrics`."""
    metrics = click.option(
        "--metrics",
        metavar="HOST:PORT",
        callback=_host_and_port,
        help="Serve the simulator's Prometheus metrics here.",
    )
    wait = click.option(
        "--metrics-wait",
        metavar="SECONDS",
        type=click.IntRange(0, 10**6),
        default=600,
        help="With --metrics, how long to wait at the end for a scrape of the final values.",
    )
    return metrics(wait(command))


@contextmanager
def exported_metrics(
    experiment: str, endpoint: tuple[str, int] | None, wait: int
) -> Iterator["SimMetrics"]:
    """Yields the gauges. Print results inside the block: leaving it waits for a last scrape."""
    from lrpilot.sim.metrics import SimMetrics

    metrics = SimMetrics(experiment)
    if endpoint is None:
        yield metrics
        return
    with metrics.serve(*endpoint) as port:
        click.echo(f"Simulator metrics: http://{endpoint[0]}:{port}/metrics", err=True)
        yield metrics
        click.echo(f"Waiting up to {wait} s for a scrape of the final metrics.", err=True)
        metrics.wait_for_scrape(wait)


def _host_and_port(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return split_address(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
