"""The link of a run that decides for itself, while the service decides and stores behind it."""

import contextlib
import logging
import math
import time
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Self

from lrpilot.core.errors import InvalidInputError, LrpilotError, UnavailableError
from lrpilot.journal import Entry
from lrpilot.link import Link, make_pilot, open_here
from lrpilot.remote import failures
from lrpilot.remote.backlog import trim_backlog
from lrpilot.remote.budget import BUDGET, MIN_GAP
from lrpilot.remote.opening import HELD, held_opening, open_there
from lrpilot.remote.outbox import Outbox, Question, agree
from lrpilot.remote.route import Route
from lrpilot.remote.sender import GOING_ON, sender_for
from lrpilot.v1 import service_pb2 as pb

log = logging.getLogger("lrpilot")

FOLLOWING = "The run follows the service, and each step waits for its answer"


class AheadLink(Link):
    """For `on_outage="continue"`. Where it cannot match the service, it follows step by step."""

    def __init__(self, request: pb.OpenRunRequest, route: Route, *, at_start: bool) -> None:
        route.connection.check_process()
        self.group = self._route = route
        self._follows, self._can_run_here = False, True
        opening, failure = open_there(request, route, at_start)
        if opening:
            super().__init__(request, opening)
            if self._stand_in() and not agree(opening.decision, self._own_opening()):
                self._follow(_difference(opening.decision.step))
        else:
            self._open_alone(request, failure)
        self._outbox = Outbox(self.journal, is_open=opening is not None)
        self._sender = sender_for(route.connection, route.timeout)
        self._stepped_at, self._waits_declined = time.monotonic(), 0
        if not opening:
            self._sender.notify(self._outbox)

    @classmethod
    def ask(
        cls, links: Sequence[Self], observations: Sequence[pb.Observation]
    ) -> Sequence[pb.Decision | None]:
        links[0]._route.connection.check_process()
        since = min(link._stepped_at for link in links)
        allowance = BUDGET.allowance(since)
        answered: SimpleQueue[None] = SimpleQueue()
        questions = [
            link._question(observation, allowance, answered)
            for link, observation in zip(links, observations, strict=True)
        ]
        asking = [link for link, question in zip(links, questions, strict=True) if question]
        if not asking:
            return [None] * len(links)
        following = any(link._follows for link in asking)
        began = time.monotonic()
        try:
            for link, question in zip(links, questions, strict=True):
                link._outbox.question = question
            _wait(asking, answered, began + (links[0]._route.timeout if following else allowance))
        except BaseException:  # The service may have these steps, so they must count here too.
            for link, observation in zip(links, observations, strict=True):
                with contextlib.suppress(LrpilotError):
                    link.conclude(observation, None)
            raise
        finally:
            for link in asking:
                link._outbox.question = None
        if not following:
            BUDGET.spend(since, time.monotonic() - began)
        return [question.answer if question else None for question in questions]

    def decide(self, observation: pb.Observation) -> pb.Decision:
        if (
            self._outbox.differs_at
            or self._follows
            or time.monotonic() > self._stepped_at + MIN_GAP
        ):
            return self.conclude(observation, self.ask([self], [observation])[0])
        self._route.connection.check_process()
        return self.conclude(observation, None)

    def conclude(self, observation: pb.Observation, answer: pb.Decision | None) -> pb.Decision:
        outbox = self._outbox
        if answer is not None and answer.rate:
            decision = self._confirm(observation, answer)
            outbox.note_stored(decision.step)
        else:
            if self._pilot or self._stand_in():
                decision = self._keep(*self._advance(observation, self._add_pin(observation)))
            else:
                decision = self._hold(observation, answer)
            if outbox not in self._sender.active:
                self._sender.notify(outbox)
        self._stepped_at = time.monotonic()
        return decision

    def close(self) -> None:
        """Send the last steps and end the run. What takes longer goes on in the background."""
        self._outbox.close()
        wait = self._sender.flush(self._outbox)
        wait()

    def _open_alone(self, request: pb.OpenRunRequest, failure: LrpilotError | None) -> None:
        try:
            opening, pilot = open_here(request)
        except LrpilotError as error:
            # The service may know a policy, or a saved state, that this process does not.
            if isinstance(failure, InvalidInputError) or (
                isinstance(error, InvalidInputError) and not request.steps
            ):
                raise
            super().__init__(request, held_opening(request))
            self.vectors = None
            self._cannot_run(error)
        else:
            super().__init__(request, opening, pilot)
        if isinstance(failure, UnavailableError):
            self._route.connection.begin_outage(failure, GOING_ON)

    def _own_opening(self) -> pb.Decision:
        assert self._pilot
        return pb.Decision.FromString(self._pilot.decision)

    def _stand_in(self) -> bool:
        """Bring a pilot level with the journal, if this process can."""
        if self._can_run_here:
            try:
                self._pilot = make_pilot(self.journal.open_request())
            except LrpilotError as error:
                self._cannot_run(error)
        return self._can_run_here

    def _cannot_run(self, error: LrpilotError) -> None:
        self._can_run_here = False
        self._follow(f"this process cannot run the controller: {error}")

    def _follow(self, cause: str) -> None:
        if not self._follows:
            self._follows = True
            log.warning("lrpilot: %s. %s.", cause, FOLLOWING)

    def _question(
        self, observation: pb.Observation, allowance: float, answered: SimpleQueue[None]
    ) -> Question | None:
        """None unless an answer is needed, or is likely to come within the allowance."""
        outbox = self._outbox
        if outbox.differs_at:
            self._follow(_difference(outbox.differs_at))
        if self._route.connection.in_outage or (outbox.is_refused and not outbox.is_open):
            return None
        if self.vectors is None:  # The observation may lack what the controller reads.
            return None
        if not self._follows:
            # One step may lag, as after a pin or a late answer. More mean that it is not prompt.
            if not (allowance and outbox.is_open) or self.journal.last_step > outbox.stored + 1:
                return None
            if allowance < self._sender.round_trip:
                self._waits_declined += 1
                if self._waits_declined.bit_count() > 1:  # Ever more rarely, measure it again.
                    return None
        self._add_pin(observation)
        timing = pb.TIMING_UNSPECIFIED if self._follows else pb.TIMING_DECIDING
        return Question(Entry(observation.step, observation.SerializeToString()), timing, answered)

    def _add_pin(self, observation: pb.Observation) -> float | None:
        """Say which pin this step is decided under, and return its rate."""
        if pin := self.journal.pin:
            observation.pin.CopyFrom(pin)
            return pin.rate
        if self.decision.pinned:  # From an earlier release, which kept no time.
            observation.pin.rate = self.decision.rate
        return None

    def _confirm(self, observation: pb.Observation, answer: pb.Decision) -> pb.Decision:
        """The service has stored `answer`. This process's own decision stands if it agrees."""
        if not self._follows and (self._pilot or self._stand_in()):
            with contextlib.suppress(InvalidInputError):
                pilot, own = self._advance(observation, observation.pin.rate)
                if agree(answer, own):
                    return self._keep(pilot, own)
            self._follow(_difference(observation.step))
        return self._accept(observation.SerializeToString(), answer)

    def _hold(self, observation: pb.Observation, refusal: pb.Decision | None) -> pb.Decision:
        if refusal is not None and refusal.error.code == InvalidInputError.code:
            raise InvalidInputError(refusal.error.message)
        if self.vectors is None and (opening := self._outbox.opening):
            self.journal.spec, self.vectors = opening.spec, tuple(opening.vectors)
        if self.journal.spec.advise and 0 < observation.applied_rate < math.inf:
            self.decision.rate = observation.applied_rate
        self.decision.step, self.decision.reason = observation.step, HELD
        return self.decision

    def _trim(self) -> None:
        trim_backlog(self._outbox, self._sender)


def _wait(links: Sequence[AheadLink], answered: SimpleQueue[None], deadline: float) -> None:
    connection = links[0]._route.connection
    links[0]._sender.notify(*(link._outbox for link in links), at_once=True)
    try:
        for _ in links:
            answered.get(timeout=max(deadline - time.monotonic(), 0.0))
    except Empty:
        if any(link._follows for link in links):
            connection.begin_outage(failures.late(connection.target), GOING_ON)


def _difference(step: int) -> str:
    return f"at step {step} the service decided otherwise than this process, as another release may"
