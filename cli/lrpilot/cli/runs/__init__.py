"""`lrpilot runs`. Every command goes through the service's RPCs."""

import click

from lrpilot.cli.runs.compare import compare
from lrpilot.cli.runs.delete import delete
from lrpilot.cli.runs.export import export
from lrpilot.cli.runs.listing import list_runs
from lrpilot.cli.runs.pinning import pin, unpin
from lrpilot.cli.runs.plot import plot
from lrpilot.cli.runs.show import show


@click.group(commands=[list_runs, show, compare, plot, export, pin, unpin, delete])
def runs() -> None:
    """See and steer the service's runs.

    RUN is a run's id, a unique prefix of it, or its name. A name means its newest branch.
    """
