"""`lrpilot sim bound`: the Lipschitz bound against measured differences in return."""

from pathlib import Path

import click
import msgspec

from lrpilot.cli import sim_options
from lrpilot.cli.common import json_option, needs_extra, print_json


@click.command()
@click.option("--gain", type=float, default=0.25, help="k in the policy a = k·s + noise.")
@click.option(
    "--discount", type=click.FloatRange(0, 0.99, min_open=True), default=0.9, help="The task's γ."
)
@click.option(
    "--episodes", type=click.IntRange(2, 100_000), default=2000, help="Episodes in each context."
)
@sim_options.seed_option
@sim_options.out_option
@json_option
def bound(gain: float, discount: float, episodes: int, seed: int, out: Path, as_json: bool) -> None:
    """Draw the bound on how the return changes with the context, and what was measured.

    The task is a point that drifts in a wind, whose Lipschitz constants are known.
    """
    needs_extra("sim")
    from lrpilot.sim.pg import drift

    found = drift.measure(gain, discount, episodes, seed)
    out.mkdir(parents=True, exist_ok=True)
    (out / "bound.json").write_bytes(msgspec.json.encode(found))
    drift.plot(found, out / "bound.png")
    click.echo(f"Wrote bound.json and bound.png to {out}", err=True)
    if as_json:
        print_json(found)
    else:
        click.echo(
            f"The return can change by at most {found.context_constant:.4g} for each unit of"
            f" context.\nThe steepest measured change is {found.steepest_slope:.4g}."
            f" {found.pairs_above_bound} of {len(found.pairs)} pairs of contexts exceed the bound."
        )
