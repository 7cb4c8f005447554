"""The command table, and the one place where an error becomes a line and an exit code."""

import errno
import os
import pkgutil
from typing import Any

import click

from lrpilot.core.errors import LrpilotError


class LazyGroup(click.Group):
    """Imports a command's module when the command is wanted."""

    def __init__(self, *args: Any, modules: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self._modules, *super().list_commands(ctx)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return super().get_command(ctx, cmd_name)
        found: click.Command = pkgutil.resolve_name(f"{self._modules[cmd_name]}:{cmd_name}")
        return found

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (LrpilotError, OSError) as error:
            if getattr(error, "errno", None) == errno.EPIPE:
                raise  # click ends quietly when a reader such as `head` leaves.
            raise click.ClickException(str(error)) from error


@click.group(
    cls=LazyGroup,
    modules={name: f"lrpilot.cli.{name}" for name in ("demo", "serve", "runs", "policy")},
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="lrpilot")
def main() -> None:
    """Pick a trainer's step size as it trains, so that one run can replace a sweep."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its log repeats our errors, less clearly.


@main.group(
    cls=LazyGroup,
    modules={name: f"lrpilot.cli.sim_{name}" for name in ("td", "pg", "deep", "bound")},
)
def sim() -> None:
    """Run experiments against the service."""
