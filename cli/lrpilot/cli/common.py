"""What the commands share: options, output and a temporary service."""

import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

if TYPE_CHECKING:
    from rich.console import Console

Command = TypeVar("Command", bound=Callable[..., Any])

EXTRAS = {
    "fqi": ("sklearn", "numba"),
    "sim": ("sklearn", "numba", "gymnasium", "matplotlib"),
    "deep": ("jax", "optax", "gymnax", "matplotlib", "joblib"),
    "mujoco": ("gymnasium", "mujoco"),
    "ray": ("ray",),
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def address_options(command: Command) -> Command:
    """Gives the command `address`. Credentials go to the environment, so workers get them too."""

    def export(_: click.Context, option: click.Parameter, value: str | bool | None) -> None:
        if value:
            os.environ[str(option.envvar)] = "1" if value is True else value

    credential = functools.partial(
        click.option, callback=export, expose_value=False, show_envvar=True
    )
    for option in (
        credential(
            "--allow-plaintext-token",
            envvar="LRPILOT_ALLOW_PLAINTEXT_TOKEN",
            is_flag=True,
            help="Send the token beyond loopback without TLS.",
        ),
        credential(
            "--tls-ca",
            envvar="LRPILOT_TLS_CA",
            type=click.Path(exists=True, dir_okay=False),
            help="Use TLS, and trust the certificates in this PEM file.",
        ),
        credential(
            "--token",
            envvar="LRPILOT_TOKEN",
            help="The bearer token. Other users can read a command line, so prefer the variable.",
        ),
        click.option(
            "--address",
            envvar="LRPILOT_ADDRESS",
            show_envvar=True,
            metavar="HOST:PORT",
            help="The service; grpcs://HOST:PORT for TLS.",
        ),
    ):
        command = option(command)
    return command


@contextlib.contextmanager
def service(address: str | None, *serve_arguments: str) -> Iterator[str]:
    """`address` if there is one, and otherwise that of a service with a temporary store."""
    if address:
        yield address
        return
    os.environ.pop("LRPILOT_TLS_CA", None)  # It is for some other service.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("LRPILOT_")}
    with tempfile.TemporaryDirectory(prefix="lrpilot-") as folder:
        command = [sys.executable, "-m", "lrpilot.cli", "serve", "--json", "--exit-with-stdin"]
        command += ["--listen", "127.0.0.1:0", "--metrics", "off", "--store", f"{folder}/runs.db"]
        with subprocess.Popen(
            [*command, *serve_arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        ) as server:
            try:
                assert server.stdout
                if not (ready := server.stdout.readline()):
                    raise click.ClickException("the temporary service did not start")
                yield json.loads(ready)["address"]
            finally:
                server.terminate()


def needs_extra(extra: str) -> None:
    if not all(map(importlib.util.find_spec, EXTRAS[extra])):
        raise click.ClickException(
            f'this needs the {extra} extra: run pip install ".[{extra}]" in a clone of lrpilot'
        )


def print_json(result: Any) -> None:
    """Strict JSON: NaN and infinities become null."""
    click.echo(msgspec.json.format(msgspec.json.encode(result), indent=2))


def console(*, stderr: bool = False) -> "Console":
    """Prints text as it is, with no markup, so that users' text stays text."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200  # A pipe has no edge to fold a table at.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


@contextlib.contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """A bar on standard error. Call what this yields with the amount just done."""
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        yield functools.partial(bar.advance, bar.add_task(description, total=total))
