"""`lrpilot runs`. Every command goes through the service's RPCs."""

import click

from lrpilot.cli.runs.listing import list_runs


@click.group(commands=[list_runs])
def runs() -> None:
    """See and steer the service's runs.

    RUN is a run's id, a unique prefix of it, or its name. A name means its newest branch.
    """
