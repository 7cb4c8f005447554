"""`lrpilot serve`."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import platformdirs

from lrpilot.cli.common import json_option
from lrpilot.v1.addresses import DEFAULT_ADDRESS

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def setting(flag: str, **attributes: Any) -> Callable[[Any], Any]:
    variable = "LRPILOT" + flag[1:].upper().replace("-", "_")
    return click.option(flag, envvar=variable, show_envvar=True, **attributes)


@click.command()
@setting("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="Where to serve gRPC.")
@setting(
    "--metrics",
    default="127.0.0.1:9464",
    metavar="HOST:PORT",
    help="Where to serve /metrics, or off.",
)
@setting(
    "--store",
    default=lambda: str(platformdirs.user_data_path("lrpilot") / "runs.db"),
    show_default="runs.db in the user's data folder",
    metavar="FILE|URL",
    help="A SQLite file, or a postgresql:// URL that replicas share.",
)
@setting(
    "--policies",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of meta-policies, each served under its file's stem.",
)
@setting("--token", help="The bearer token that clients must send. Prefer the variable.")
@setting("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback without a token.")
@setting("--tls-cert", type=FILE, help="Serve TLS with this PEM certificate chain.")
@setting("--tls-key", type=FILE, help="The certificate's PEM key.")
@setting("--max-runs", type=click.IntRange(1), default=20_000, help="Runs held in memory.")
@setting(
    "--max-run-megabytes",
    type=click.IntRange(1),
    default=256,
    help="The memory that those runs may take in all.",
)
@setting(
    "--idle-seconds",
    type=click.FloatRange(0, min_open=True),
    default=3600.0,
    help="Silence after which a run leaves memory and the metrics. It stays in the store.",
)
@setting("--max-run-series", type=click.IntRange(0), default=1000, help="Runs shown in /metrics.")
@click.option("--exit-with-stdin", is_flag=True, hidden=True)
@json_option
def serve(metrics: str, exit_with_stdin: bool, as_json: bool, **settings: Any) -> None:
    """Run the service."""
    from lrpilot.server.serve import serve as run_service
    from lrpilot.server.settings import Settings

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    def announce(address: str, metrics_address: str | None) -> None:
        if as_json:
            click.echo(json.dumps({"address": address, "metrics": metrics_address}))
        else:
            scrape = f", metrics on http://{metrics_address}/metrics" if metrics_address else ""
            logging.info("lrpilot is serving on %s%s", address, scrape)

    if exit_with_stdin:  # A temporary service must not outlive its owner, however that ends.
        threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    run_service(Settings(metrics=None if metrics == "off" else metrics, **settings), announce)


def _stop_at_end_of_input() -> None:
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as owner:
        owner.read()
    signal.raise_signal(signal.SIGTERM)
