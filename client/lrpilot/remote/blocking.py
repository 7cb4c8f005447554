"""The link of a run that takes each rate from the service, after it is stored."""

import contextlib
import functools
import os
import time
from collections.abc import Sequence
from typing import Self

from lrpilot.core import errors
from lrpilot.core.errors import InvalidInputError, LrpilotError, ServiceError, UnavailableError
from lrpilot.link import Link
from lrpilot.remote.channel import Channel
from lrpilot.remote.connection import WAITING
from lrpilot.remote.failures import is_refusal
from lrpilot.remote.framing import MESSAGE_BYTES, step_request
from lrpilot.remote.outbox import REOPEN_CODES, Outbox
from lrpilot.remote.route import Route
from lrpilot.remote.sender import sender_for
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_BATCH


class BlockingLink(Link):
    """For `on_outage="wait"` and `"raise"`."""

    def __init__(self, request: pb.OpenRunRequest, route: Route) -> None:
        self.group = self._route = route
        self._closed = False
        self._asked = b""  # The latest observation, as it was sent.
        route.connection.check_process()

        def open_run(channel: Channel, timeout: float) -> pb.OpenRunResponse:
            response: pb.OpenRunResponse = channel.call("OpenRun", request, timeout)
            return response

        try:
            opening = route.connection.greet(open_run, route.open_timeout)
        except UnavailableError as error:
            if route.on_outage == "raise" or is_refusal(error):
                raise
            route.connection.begin_outage(error, WAITING)
            opening = route.connection.insist(open_run, route.open_timeout, forever=True)
        super().__init__(request, opening)

    @property
    def waiting(self) -> bool:
        return self._route.on_outage == "wait" and self._route.connection.in_outage

    @classmethod
    def ask(
        cls, links: Sequence[Self], observations: Sequence[pb.Observation]
    ) -> Sequence[pb.Decision | None]:
        return links[0]._exchange(list(map(cls._serialise, links, observations)))

    def conclude(self, observation: pb.Observation, answer: pb.Decision | None) -> pb.Decision:
        if answer is not None and answer.rate:
            return self._accept(self._asked, answer)
        return self.decide(observation)  # Alone, a run reopens itself or says what is wrong.

    def decide(self, observation: pb.Observation) -> pb.Decision:
        request = step_request([self._serialise(observation)])
        return self._accept(self._asked, self._route.insist(functools.partial(self._ask, request)))

    def close(self) -> None:
        """End the run on the service. In an outage that is left for when it is back."""
        connection, timeout = self._route.connection, self._route.timeout
        self._closed = True
        if connection.pid != os.getpid():
            return
        request = pb.CloseRunRequest(run_id=self.journal.run_id)
        with contextlib.suppress(InvalidInputError, ServiceError):  # Gone, or no longer ours.
            try:
                if not connection.in_outage:
                    connection.insist(
                        lambda channel, left: channel.call("CloseRun", request, left),
                        timeout,
                        forever=False,
                    )
                    return
            except UnavailableError as error:
                connection.begin_outage(error, "The run is closed there if it comes back in time")
            outbox = Outbox(self.journal, is_open=True)
            outbox.close()
            sender_for(connection, timeout).notify(outbox)

    def _serialise(self, observation: pb.Observation) -> bytes:
        if pin := self.journal.pin:
            observation.pin.CopyFrom(pin)
        self._asked = observation.SerializeToString()
        return self._asked

    def _exchange(self, observations: Sequence[bytes]) -> list[pb.Decision]:
        request = step_request(observations)
        count = len(observations)
        if count > 1 and (count > MAX_BATCH or len(request) > MESSAGE_BYTES):
            half = count // 2
            return self._exchange(observations[:half]) + self._exchange(observations[half:])
        response = self._route.insist(lambda channel, timeout: channel.exchange(request, timeout))
        return list(pb.StepSizeResponse.FromString(response).decisions)

    def _ask(self, request: bytes, channel: Channel, timeout: float) -> pb.Decision:
        if self._closed:
            raise LrpilotError("the run was closed while this step waited for the service")
        deadline = time.monotonic() + timeout
        decision = pb.StepSizeResponse.FromString(channel.exchange(request, timeout)).decisions[0]
        if decision.rate:
            return decision
        if decision.error.code in REOPEN_CODES:
            try:
                channel.call("OpenRun", self.journal.open_request(), deadline - time.monotonic())
            except InvalidInputError as error:  # The fault is not in the trainer's observation.
                raise ServiceError(str(error), error.code) from None
            response = channel.exchange(request, deadline - time.monotonic())
            decision = pb.StepSizeResponse.FromString(response).decisions[0]
        if not decision.rate:
            raise errors.from_status(decision.error.code, decision.error.message)
        return decision
