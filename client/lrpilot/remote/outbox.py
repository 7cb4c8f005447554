"""One run's steps on their way to the service, and what the answers to them mean."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue

from lrpilot.core import errors
from lrpilot.core.errors import AlreadyExistsError, LrpilotError, NotFoundError, UnavailableError
from lrpilot.journal import Entry, Journal
from lrpilot.remote.channel import Channel
from lrpilot.v1 import service_pb2 as pb

log = logging.getLogger("lrpilot")

# Refusals that mean the store lacks something that the client holds.
REOPEN_CODES = (errors.NotFoundError.code, errors.BehindError.code, errors.DataLossError.code)
TRAINERS_CODES = (
    errors.InvalidInputError.code,
    errors.PinChangedError.code,
)  # It deals with these.
MAX_REPEATS = 1000  # The service is slower to answer a repeat than a new step.
REFUSAL_RETRY_SECONDS = 2.0
CLOSING_SECONDS = 600.0  # How long a closed run waits for the service to come back.


@dataclass(slots=True)
class Question:
    """A step whose trainer waits for the answer. It is not in the journal yet."""

    entry: Entry
    timing: "pb.Timing"
    answered: SimpleQueue[None]
    answer: pb.Decision | None = None
    is_sent: bool = False


class Outbox:
    """The trainer's thread fills the journal and asks questions. The sender's does the rest."""

    def __init__(self, journal: Journal, *, is_open: bool) -> None:
        self.journal = journal
        self.stored = journal.last_step  # The service has all steps up to this, if `is_open`.
        self.is_open = is_open
        self.opening: pb.OpenRunResponse | None = None  # Once the sender has opened the run.
        self.question: Question | None = None
        self.differs_at = 0  # The first step at which the service decided otherwise.
        self.is_refused = False
        self.epoch = 0  # Answers to what was sent in an earlier one are void.
        self._sent = 0
        self._opened_at: int | None = None  # The step at the latest reopening.
        self._retry_at = 0.0
        self._close_by: float | None = None
        self._is_closed = False

    @property
    def unsent(self) -> int:
        return self.journal.last_step - max(self._sent, self.stored)

    @property
    def is_level(self) -> bool:
        return self.is_open and self.stored >= self.journal.last_step

    @property
    def is_done(self) -> bool:
        """Whether nothing is left to do, until the trainer steps again."""
        if self._close_by is None:
            return self.is_level and self.question is None
        return self._is_closed or time.monotonic() > self._close_by

    @property
    def is_closing(self) -> bool:
        return self._close_by is not None

    @property
    def needs_call(self) -> bool:
        if self.is_closing:
            return not self._is_closed and (self.is_level or not self.is_open)
        return not self.is_open and time.monotonic() >= self._retry_at

    def close(self) -> None:
        self._close_by = time.monotonic() + CLOSING_SECONDS

    def open_or_close(self, channel: Channel, timeout: float) -> None:
        """Make the call that is needed. Only an outage raises."""
        try:
            if not self.is_open:
                self._open(channel, timeout)
            if self.is_closing and self.is_level:
                self._close(channel, timeout)
                self._is_closed = True
        except UnavailableError:
            raise
        except LrpilotError as refusal:
            self._refuse(str(refusal))

    def waiting_steps(self, most: int) -> list[Entry]:
        return self.journal.after(max(self._sent, self.stored), most) if self.is_open else []

    def note_sent(self, step: int) -> None:
        self._sent = step

    def rewind(self) -> None:
        """Send again all that has no answer."""
        if self._sent - self.stored > MAX_REPEATS:  # Opening the run tells which steps arrived.
            self.is_open = False
        self._sent = 0
        self.epoch += 1
        if question := self.question:
            question.is_sent = False

    def receive(self, entries: Sequence[Entry], answers: Sequence[pb.Decision]) -> None:
        """Take the answers to steps from the journal."""
        for index, (entry, answer) in enumerate(zip(entries, answers, strict=True)):
            if answer.SerializeToString() == entry.decision:
                continue
            self.journal.learn(answer.pin)
            if not answer.rate:
                self.note_stored(entries[index - 1].step if index else 0)
                self._recover(answer.error)
                return
            if not (self.differs_at or agree(answer, pb.Decision.FromString(entry.decision))):
                self.differs_at = entry.step
        self.note_stored(entries[-1].step)

    def receive_answer(self, question: Question, answer: pb.Decision) -> None:
        self.journal.learn(answer.pin)
        if answer.rate or answer.error.code in TRAINERS_CODES:
            question.answer = answer
            question.answered.put(None)
        else:
            self._recover(answer.error)

    def dismiss_question(self) -> None:
        """Let a trainer that waits go on without its answer."""
        if (question := self.question) and question.answer is None:
            question.answered.put(None)

    def note_stored(self, step: int) -> None:
        if step > self.stored:
            self.stored, self.is_refused = step, False

    def _recover(self, refusal: pb.Refusal) -> None:
        reopened_in_vain = self._opened_at == self.stored >= self.journal.oldest_step
        if refusal.code in REOPEN_CODES and not reopened_in_vain:
            self.is_open = False
            self.rewind()
        else:
            self._refuse(refusal.message)

    def _open(self, channel: Channel, timeout: float) -> None:
        request = self.journal.open_request(through=self.stored)
        try:
            opening = channel.call("OpenRun", request, timeout)
        except AlreadyExistsError:
            if request.steps and request.steps[-1].decision.step > request.parent_step:
                raise
            # The call at `start` got through after all, and drew another seed than this process.
            self._close(channel, timeout)
            opening = channel.call("OpenRun", request, timeout)
        self.journal.learn(opening.pin)
        self.stored = self._opened_at = min(opening.decision.step, self.journal.last_step)
        self.opening, self.is_open = opening, True

    def _close(self, channel: Channel, timeout: float) -> None:
        try:
            channel.call("CloseRun", pb.CloseRunRequest(run_id=self.journal.run_id), timeout)
        except NotFoundError:
            return

    def _refuse(self, cause: str) -> None:
        if not self.is_refused:
            log.warning(
                "lrpilot: the service refuses this run: %s. Training goes on without it.", cause
            )
        self.is_refused, self.is_open, self._is_closed = True, False, self.is_closing
        self._retry_at = time.monotonic() + REFUSAL_RETRY_SECONDS
        self.rewind()
        self.dismiss_question()


def agree(theirs: pb.Decision, ours: pb.Decision) -> bool:
    """Whether two decisions are the same to a trainer, but for rounding."""
    return (
        math.isclose(theirs.rate, ours.rate)
        and theirs.anchor == ours.anchor
        and theirs.pinned == ours.pinned
    )
