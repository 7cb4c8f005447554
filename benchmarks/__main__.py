"""`python -m benchmarks [CASE...]`: the product side by side with its floors and peers."""

import pkgutil

import click
from rich.table import Table

from lrpilot.cli.common import console, json_option, print_json

CASES = {
    "tight-loop": "service.background:tight_loop",
    "delays": "service.background:delays",
    "step": "service.latency:single_steps",
    "long-run": "service.latency:long_run",
    "batch": "service.latency:batches",
    "in-process": "service.latency:in_process",
    "postgres": "service.postgres:replica",
    "fleet": "service.fleet:thousand_trainers",
    "fast-fleet": "service.fleet:fast_trainers",
    "memory": "service.growth:memory_and_disk",
    "resume": "service.growth:resume",
    "delete": "service.store:deleting",
    "windows": "service.store:long_windows",
    "outage": "service.outage:outages",
    "return": "service.outage:returning_together",
    "start-up": "service.start_up:start_up",
    "simulator": "simulator:rows",
    "integrations": "integrations:rows",
    "grpo": "integrations:grpo_rows",
}
NEED_FRAMEWORKS = {"integrations", "grpo"}  # Large downloads, so these run only by name.


@click.command(help=f"Measure some or all of these cases: {', '.join(CASES)}.")
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@json_option
def main(cases: tuple[str, ...], as_json: bool) -> None:
    rows = []
    for case in cases or [case for case in CASES if case not in NEED_FRAMEWORKS]:
        click.echo(f"measuring {case}", err=True)
        rows += pkgutil.resolve_name(f"benchmarks.{CASES[case]}")()
    if as_json:
        print_json(rows)
        return
    table = Table("Case", "Measured", "Target", "Detail", box=None)
    for row in rows:
        table.add_row(row.case, row.measured(), row.verdict(), row.detail)
    console().print(table)


if __name__ == "__main__":
    main()
