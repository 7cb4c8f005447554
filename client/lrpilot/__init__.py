"""Ask lrpilot for the next step size instead of sweeping for one."""

import pkgutil

# The wire, core, server, simulator and command line live in sibling folders of a checkout.
__path__[:] = pkgutil.extend_path(__path__, __name__)

from lrpilot.batch import step_many
from lrpilot.core.errors import (
    BatchError,
    CheckpointError,
    InvalidInputError,
    LrpilotError,
    ServiceError,
    UnavailableError,
)
from lrpilot.remote.endpoint import Endpoint
from lrpilot.run import Run, start

__all__ = [
    "BatchError",
    "CheckpointError",
    "Endpoint",
    "InvalidInputError",
    "LrpilotError",
    "Run",
    "ServiceError",
    "UnavailableError",
    "start",
    "step_many",
]
