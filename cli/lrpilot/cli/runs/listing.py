"""`lrpilot runs list`."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import msgspec

from lrpilot.cli.common import console, json_option, print_json
from lrpilot.cli.runs.describe import record, summary_record, table
from lrpilot.cli.runs.selection import Filters, filter_options, pass_admin
from lrpilot.core.errors import UnavailableError
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.admin import Admin

WATCH_SECONDS = 1.0
POSITIVE = click.IntRange(1, 10**9)


@dataclass(frozen=True)
class Page:
    runs: list[pb.RunInfo]
    summaries: dict[str, pb.RunSummary]
    next_page: int | None

    def record(self) -> dict[str, Any]:
        runs = [record(run) | summary_record(self.summaries[run.run_id]) for run in self.runs]
        return {"runs": runs, "next_page": self.next_page}

    def text(self) -> str:
        lines = table(self.runs, self.summaries) if self.runs else ["No runs match."]
        if self.next_page:
            lines.append(f"There are more: use --page {self.next_page}, or --all.")
        return "\n".join(lines)


@click.command("list")
@filter_options
@click.option("--limit", type=POSITIVE, default=50, metavar="N", help="Runs on a page.")
@click.option("--page", type=POSITIVE, default=1, metavar="N", help="Which page.")
@click.option("--all", "everything", is_flag=True, help="Every page.")
@click.option("--watch", is_flag=True, help="Refresh each second, until Ctrl-C.")
@json_option
@pass_admin
def list_runs(
    admin: "Admin",
    filters: Filters,
    limit: int,
    page: int,
    everything: bool,
    watch: bool,
    as_json: bool,
) -> None:
    """List runs, newest first.

    RATE is the one that a run settled on before its cooldown. RETURN and LOSS are recent means.
    """

    def summarized(runs: list[pb.RunInfo], next_page: int | None) -> Page:
        return Page(runs, admin.summaries(runs), next_page)

    def read() -> Page:
        if everything:
            return summarized(list(filters.runs(admin)), None)
        start, stop = (page - 1) * limit, page * limit + 1
        runs = list(itertools.islice(filters.runs(admin, stop), start, stop))
        return summarized(runs[:limit], page + 1 if len(runs) > limit else None)

    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(_refreshes(read), as_json)
    elif as_json:
        print_json(read().record())
    else:
        click.echo(read().text())


def _refreshes(read: Callable[[], Page]) -> Iterator[Page | UnavailableError]:
    """Once the service has answered, an outage no longer ends the watch."""
    yield read()
    while True:
        time.sleep(WATCH_SECONDS)
        try:
            yield read()
        except UnavailableError as outage:
            yield outage


def _watch(pages: Iterator[Page | UnavailableError], as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        from rich.live import Live
        from rich.text import Text

        with Live(console=console(), auto_refresh=False) as screen:
            for page in pages:
                text = page.text() if isinstance(page, Page) else str(page)
                cropped = Text(text, no_wrap=isinstance(page, Page), overflow="ellipsis")
                screen.update(cropped, refresh=True)
    else:
        for page in pages:
            if isinstance(page, Page):
                click.echo(msgspec.json.encode(page.record()) if as_json else f"{page.text()}\n")
            else:
                click.echo(page, err=True)
