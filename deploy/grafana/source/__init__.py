"""The dashboards, built with Grafana's SDK. `python -m deploy.grafana.source` writes their JSON."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.source.fleet import fleet
from deploy.grafana.source.run import run
from deploy.grafana.source.simulator import simulator

FOLDER = Path(__file__).parents[1] / "dashboards"


def files() -> dict[Path, str]:
    return {
        FOLDER / f"{build.__name__}.json": json.dumps(build(), cls=JSONEncoder, indent=1) + "\n"
        for build in (fleet, run, simulator)
    }
