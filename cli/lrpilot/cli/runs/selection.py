"""How the commands are told which service and which runs."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from lrpilot.cli.common import address_options
from lrpilot.cli.runs.describe import PHASES, PRESENCES, state
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_PAGE

if TYPE_CHECKING:
    from lrpilot.admin import Admin


def pass_admin(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the address options, and calls the command with a connection first."""

    @functools.wraps(command)
    def connected(address: str | None, **options: Any) -> None:
        from lrpilot.admin import Admin

        with Admin(address) as admin:
            command(admin, **options)

    return address_options(connected)


def utf8(text: str) -> str:
    """A click type. Other bytes on a command line arrive as surrogates, which gRPC cannot send."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8 text") from None
    return text


def _label(text: str) -> tuple[str, str]:
    key, equals, value = utf8(text).partition("=")
    if not (key and equals):
        raise ValueError(f"{text!r} is not KEY=VALUE, such as seed=1")
    return key, value


run_argument = click.argument("reference", metavar="RUN", type=utf8)
runs_argument = click.argument("references", metavar="[RUN]...", type=utf8, nargs=-1)


@dataclass(frozen=True)
class Filters:
    name: str | None
    search: str | None
    controller: str | None
    state: str | None
    labels: tuple[tuple[str, str], ...]

    def __bool__(self) -> bool:
        return any(value not in (None, ()) for value in vars(self).values())

    def runs(self, admin: "Admin", wanted: int = MAX_PAGE) -> Iterator[pb.RunInfo]:
        """Newest first. `wanted` is how many the caller expects to read."""
        by_phase = self.state in PHASES.values()
        presences = {name: presence for presence, name in PRESENCES.items()}
        runs = admin.runs(
            page_size=MAX_PAGE if by_phase or self.labels else wanted,
            name=self.name,
            name_contains=self.search,
            controller=self.controller,
            presence=pb.PRESENCE_LIVE if by_phase else presences.get(self.state or ""),
        )
        return (
            run
            for run in runs
            if (not by_phase or state(run) == self.state)
            and all(run.spec.labels.get(key) == value for key, value in self.labels)
        )


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `filters`."""

    @click.option("--name", type=utf8, metavar="TEXT", help="Only runs with just this name.")
    @click.option("--search", type=utf8, metavar="TEXT", help="Only runs with this in the name.")
    @click.option("--controller", type=utf8, metavar="NAME", help="Only this controller's runs.")
    @click.option(
        "--state",
        type=click.Choice([*PHASES.values(), *PRESENCES.values()]),
        help="Only runs in this state; live is any of the first three.",
    )
    @click.option(
        "--label",
        "labels",
        type=_label,
        multiple=True,
        metavar="KEY=VALUE",
        help="Only runs with this label. Repeat it to require several.",
    )
    @functools.wraps(command)
    def filtered(*arguments: Any, **options: Any) -> None:
        given = {field: options.pop(field) for field in Filters.__annotations__}
        command(*arguments, filters=Filters(**given), **options)

    return filtered


def find_all(admin: "Admin", references: Iterable[str]) -> list[pb.RunInfo]:
    """In the order given, each run once."""
    return list({run.run_id: run for run in map(admin.find, references)}.values())


def choose(
    admin: "Admin",
    references: Sequence[str],
    filters: Filters,
    *,
    everything: bool = False,
    most: int | None = None,
) -> list[pb.RunInfo]:
    """The runs named, or else those that pass the filters, oldest first."""
    if bool(references) == (bool(filters) or everything):
        raise click.UsageError("choose runs either by RUN or by options such as --name")
    found = find_all(admin, references) if references else filters.runs(admin)
    runs = list(itertools.islice(found, most and most + 1))
    if most and len(runs) > most:
        raise click.ClickException(f"that is more than {most} runs; choose fewer")
    if not runs and filters:
        raise click.ClickException("no runs match; `lrpilot runs list` shows the runs")
    return runs if references else runs[::-1]
