"""Who decides for a run: the service while it answers, and otherwise the engine in this process."""

import functools
import logging
import os
import time
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from lrpilot.core import errors
from lrpilot.core.errors import InvalidInputError, LrpilotError, ServiceError, UnavailableError
from lrpilot.journal import Journal
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.local import LocalEngine
    from lrpilot.remote.channel import Channel
    from lrpilot.remote.connection import Action, Connection

log = logging.getLogger("lrpilot")

T = TypeVar("T")
OnOutage = Literal["continue", "wait", "raise"]
OPEN_TIMEOUT = 4.0  # The first call also dials, and may load a policy.
REFUSAL_RETRY_SECONDS = 2.0
GOING_ON = "Training goes on without it until it is back"
HELD = "service unavailable: rate held"


class Route(NamedTuple):
    """A service, and how long to bear with it. Runs on one route can share a message."""

    connection: "Connection"
    on_outage: OnOutage
    timeout: float

    def persist(self, action: "Action[T]") -> T:
        self.check_process()
        return self.connection.insist(action, self.timeout, forever=self.on_outage == "wait")

    def go_on_without(self, error: UnavailableError) -> None:
        self.connection.report_outage(error, GOING_ON)

    def check_process(self) -> None:
        if self.connection.pid != os.getpid():
            raise LrpilotError(
                "a remote run cannot be used in a forked child;"
                " call lrpilot.start(resume=run.state_dict(), ...) there"
            )


class Link:
    """Not thread-safe: its `Run` holds the lock."""

    def __init__(
        self, request: pb.OpenRunRequest, route: Route | None, *, must_reach: bool
    ) -> None:
        self.route = route
        self._local: LocalEngine | None = None
        self._can_run_here = True
        self._ran_here = False  # The service may lack some steps, or the whole run.
        self._retry_at = 0.0  # Set while the service is up but refuses this run.
        self.opening = self._open(request, must_reach)
        self.journal = Journal(request, self.opening.spec)
        self.decision = self.opening.decision

    @property
    def online(self) -> bool:
        """Whether the next step goes to the service."""
        route = self.route
        if route is None:
            return False
        if route.on_outage != "continue":
            return True
        return not (route.connection.down or (self._retry_at and time.monotonic() < self._retry_at))

    @property
    def waiting(self) -> bool:
        """Whether a step would be waiting out an outage, and so changing nothing."""
        route = self.route
        return route is not None and route.on_outage == "wait" and route.connection.down

    def decide(self, request: pb.StepSizeRequest) -> pb.Decision:
        """The decision on a request's only observation."""
        observation, route = request.observations[0], self.route
        if route and self.online:
            try:
                decision = route.persist(functools.partial(self._ask, request.SerializeToString()))
            except (UnavailableError, ServiceError) as error:
                self._go_on_without(route, error)
            else:
                return self.accept(observation, decision)
        return self._decide_here(observation)

    def accept(self, observation: pb.Observation, decision: pb.Decision) -> pb.Decision:
        """Take a decision that the service has stored."""
        self._local, self._retry_at, self.decision = None, 0.0, decision
        self.journal.record(observation.SerializeToString(), decision, keep_backlog=False)
        return decision

    def close(self) -> None:
        """End the run on the service. In an outage that is left for when it is back."""
        route, self.route, self._local = self.route, None, None
        if route is None or route.connection.pid != os.getpid():
            return
        connection = route.connection
        try:
            if not connection.down:
                connection.insist(self._close_remotely, route.timeout, forever=False)
                return
        except UnavailableError as error:
            connection.report_outage(error, "The run is closed there if it comes back in time")
        except LrpilotError:
            return  # It is closed or gone already, or no longer ours.
        connection.when_back(self._close_remotely)

    def _open(self, request: pb.OpenRunRequest, must_reach: bool) -> pb.OpenRunResponse:
        route = self.route
        if route is None:
            self._local = _open_here(request)
            return self._local.opening
        route.check_process()

        def open_there(channel: "Channel", timeout: float) -> pb.OpenRunResponse:
            response: pb.OpenRunResponse = channel.call("OpenRun", request, timeout)
            return response

        if must_reach:
            return route.connection.greet(open_there, max(route.timeout, OPEN_TIMEOUT))
        if self.online:
            try:
                return route.persist(open_there)
            except UnavailableError as error:
                self._go_on_without(route, error)
        if engine := self._stand_in(request):
            return engine.opening
        latest = (
            request.steps[-1].decision if request.steps else pb.Decision(rate=request.spec.rate)
        )
        return pb.OpenRunResponse(spec=request.spec, decision=latest)

    def _ask(self, request: bytes, channel: "Channel", timeout: float) -> pb.Decision:
        if self.route is None:
            raise LrpilotError("the run was closed while this step waited for the service")
        deadline = time.monotonic() + timeout
        decision = pb.StepSizeResponse.FromString(channel.exchange(request, timeout)).decisions[0]
        if decision.rate:
            return decision
        if decision.error.code in (errors.NotFoundError.code, errors.BehindError.code):
            self._reopen(channel, deadline - time.monotonic())
            response = channel.exchange(request, deadline - time.monotonic())
            decision = pb.StepSizeResponse.FromString(response).decisions[0]
        if not decision.rate:
            raise errors.from_status(decision.error.code, decision.error.message)
        return decision

    def _reopen(self, channel: "Channel", timeout: float) -> None:
        try:
            channel.call("OpenRun", self.journal.open_request(with_backlog=True), timeout)
        except InvalidInputError as error:  # The fault is not in the trainer's observation.
            raise ServiceError(str(error), error.code) from None

    def _close_remotely(self, channel: "Channel", timeout: float) -> None:
        deadline = time.monotonic() + timeout
        if self._ran_here:
            self._reopen(channel, timeout)
        request = pb.CloseRunRequest(run_id=self.journal.run_id)
        channel.call("CloseRun", request, deadline - time.monotonic())

    def _go_on_without(self, route: Route, error: LrpilotError) -> None:
        if route.on_outage != "continue":
            raise error
        if isinstance(error, UnavailableError):
            route.go_on_without(error)
            return
        if not self._retry_at:
            log.warning("lrpilot: the service refuses this run: %s. %s.", error, GOING_ON)
        self._retry_at = time.monotonic() + REFUSAL_RETRY_SECONDS

    def _decide_here(self, observation: pb.Observation) -> pb.Decision:
        if self._local is None and self._can_run_here:
            self._stand_in(self.journal.open_request(with_backlog=False))
        if self._local:
            self.decision = self._local.decide(observation)
            remote = self.route is not None
            self.journal.record(observation.SerializeToString(), self.decision, keep_backlog=remote)
        else:
            self.decision.step, self.decision.reason = observation.step, HELD
        return self.decision

    def _stand_in(self, request: pb.OpenRunRequest) -> "LocalEngine | None":
        self._ran_here = True
        try:
            self._local = _open_here(request)
        except LrpilotError:  # Only the service has this policy or controller.
            self._can_run_here = False
        return self._local


def _open_here(request: pb.OpenRunRequest) -> "LocalEngine":
    from lrpilot.local import LocalEngine

    return LocalEngine(request)
