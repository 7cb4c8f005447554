"""One StepSize request, filled from many outboxes, and the sharing out of its response."""

import time

from lrpilot.journal import Entry
from lrpilot.remote.framing import MESSAGE_BYTES, step_request
from lrpilot.remote.outbox import Outbox, Question
from lrpilot.v1 import service_pb2 as pb

# Reading a response holds the interpreter, and so the trainer, for 1 µs or so a step.
MESSAGE_STEPS = 1024


class Message:
    def __init__(self, timing: "pb.Timing") -> None:
        self.timing = timing
        self.is_full = False
        self.sent_at = 0.0
        self._observations: list[bytes] = []
        self._bytes = 0
        self._parts: list[tuple[Outbox, int, list[Entry], Question | None]] = []

    def __len__(self) -> int:
        return len(self._observations)

    @property
    def outboxes(self) -> list[Outbox]:
        return [part[0] for part in self._parts]

    def add_steps(self, outbox: Outbox) -> None:
        if entries := self._fit(outbox.waiting_steps(MESSAGE_STEPS - len(self))):
            outbox.note_sent(entries[-1].step)
            self._parts.append((outbox, outbox.epoch, entries, None))

    def add_question(self, outbox: Outbox) -> None:
        """Add the outbox's question, if it has this timing and all earlier steps have gone."""
        question = outbox.question
        if not question or question.is_sent or question.timing != self.timing:
            return
        if outbox.is_open and outbox.unsent <= 0 and self._fit([question.entry]):
            question.is_sent = True
            self._parts.append((outbox, outbox.epoch, [question.entry], question))

    def request(self) -> bytes:
        self.sent_at = time.monotonic()
        return step_request(self._observations, self.timing)

    def receive(self, response: bytes) -> None:
        answers, first = pb.StepSizeResponse.FromString(response).decisions, 0
        for outbox, epoch, entries, question in self._parts:
            if outbox.epoch == epoch and question:
                outbox.receive_answer(question, answers[first])
            elif outbox.epoch == epoch:
                outbox.receive(entries, answers[first : first + len(entries)])
            first += len(entries)

    def _fit(self, entries: list[Entry]) -> list[Entry]:
        """Take as many as there is room for. An empty message has room for any one."""
        observations = self._observations
        for index, entry in enumerate(entries):
            self._bytes += len(entry.observation)
            if self._bytes > MESSAGE_BYTES and observations:
                self.is_full = True
                return entries[:index]
            observations.append(entry.observation)
        self.is_full = len(observations) >= MESSAGE_STEPS
        return entries
