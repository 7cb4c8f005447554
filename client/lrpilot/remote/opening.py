"""Opening a run that goes on whether or not the service is there."""

import math

from lrpilot.core.errors import LrpilotError
from lrpilot.remote import failures
from lrpilot.remote.route import Route
from lrpilot.v1 import service_pb2 as pb

HELD = "service unavailable: rate held"


def open_there(
    request: pb.OpenRunRequest, route: Route, at_start: bool
) -> tuple[pb.OpenRunResponse | None, LrpilotError | None]:
    """The service's response, or why there is none. Only a refusal at the start raises."""
    if route.connection.is_silent:  # Trying would cost each new run a timeout.
        return None, None
    try:
        return route.connection.greet(
            lambda channel, timeout: channel.call("OpenRun", request, timeout),
            route.open_timeout if at_start else route.timeout,
        ), None
    except LrpilotError as error:
        if at_start and failures.is_refusal(error):
            raise
        return None, error


def held_opening(request: pb.OpenRunRequest) -> pb.OpenRunResponse:
    """For a run that neither this process nor a service can decide for now."""
    spec = request.spec
    latest = request.steps[-1].decision if request.steps else pb.Decision(rate=spec.rate)
    opening = pb.OpenRunResponse(spec=spec, decision=latest, pin=request.pin)
    if not spec.advise:
        opening.decision.rate = min(max(latest.rate, spec.min_rate), spec.max_rate or math.inf)
    opening.decision.reason = HELD
    return opening
