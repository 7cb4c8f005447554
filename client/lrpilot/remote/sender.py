"""The thread that takes runs' steps to a service, so that their trainers need not wait."""

import atexit
import contextlib
import functools
import math
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from lrpilot.core.errors import LrpilotError
from lrpilot.remote import failures
from lrpilot.remote.connection import LONGEST_ATTEMPT, Connection, backoff
from lrpilot.remote.message import Message
from lrpilot.remote.outbox import Outbox
from lrpilot.remote.stream import Reply, Stream
from lrpilot.v1 import service_pb2 as pb

SEND_SECONDS = 0.25  # Between sends, unless a trainer waits or has filled a message.
TICK_SECONDS = 0.1
MAX_IN_FLIGHT = 32
MAX_TURNS_IN_FLIGHT = 4  # More would only queue at a slow service.
PATIENCE = 4  # Timeouts of silence after which a stream is given up. A slow answer still counts.
FLUSH_TRIES = 6
GOING_ON = "Training goes on without it until it is back"
UNSTORED = "The last steps are stored only if it answers while this process lasts"

Event = Callable[["Sender"], None]

_senders: weakref.WeakValueDictionary[tuple[Connection, float], "Sender"] = (
    weakref.WeakValueDictionary()
)


def sender_for(connection: Connection, timeout: float) -> "Sender":
    key = (connection, timeout)
    return _senders.get(key) or _senders.setdefault(key, Sender(connection, timeout))


class Sender:
    """Other threads only post events, and so share no lock with it. Messages are pipelined."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self.connection = connection
        self.timeout = timeout
        self.is_answering = True
        self.round_trip = math.inf  # The quickest so far, in seconds.
        self.active: dict[Outbox, None] = {}  # Those with work, least recently served first.
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._channel = connection.channel
        self._stream: Stream | None = None
        self._stream_id = object()
        self._in_flight: deque[Message] = deque()
        self._silence = 0.0
        self._failures = self._timeouts = 0  # In a row.
        self._is_urgent = False
        self._pauses = backoff()
        self._send_at = self._paused_until = self._flush_again_at = 0.0
        self._flushes: list[_Flush] = []
        # The thread holds an idle sender only weakly, so both end with the last run.
        weakref.finalize(self, self._events.put, None).atexit = False
        arguments = weakref.ref(self), self._events
        threading.Thread(target=_serve, args=arguments, name="lrpilot-sender", daemon=True).start()
        _flush_when_worker_exits()

    def notify(self, *outboxes: Outbox, at_once: bool = False) -> None:
        """These have work."""
        self._events.put(lambda _: self._activate(outboxes, at_once))

    def flush(self, *outboxes: Outbox) -> Callable[[], None]:
        """Send at once. The result waits, up to `timeout`, until these or all outboxes are done."""
        if self.connection.pid != os.getpid():
            return lambda: None
        if time.monotonic() < self._flush_again_at:  # Closing many runs costs one wait.
            self.notify(*outboxes, at_once=True)
            return lambda: None
        flush = _Flush(outboxes, time.monotonic() + self.timeout, self.connection.in_outage)
        self._events.put(lambda _: self._begin_flush(flush))
        return functools.partial(self._await, flush)

    def _await(self, flush: "_Flush") -> None:
        try:
            flush.ended.get(timeout=max(flush.deadline - time.monotonic(), 0.0))
        except Empty:
            self._flush_again_at = time.monotonic() + self.timeout
            if self.is_answering:  # Otherwise its outage has been reported, with a better cause.
                self.connection.begin_outage(failures.late(self.connection.target), UNSTORED)
        else:
            if flush.has_failed:
                self._flush_again_at = time.monotonic() + TICK_SECONDS

    def _work(self, event: Event) -> None:
        """Handle this event, and all that comes until nothing is left to do."""
        waiting: Event | None = event
        while True:
            try:
                while waiting:
                    waiting(self)
                    waiting = None if self._events.empty() else self._events.get()
                self._watch_silence()
                self._send_if_due()
            except Exception as error:  # Whatever it is, history must go on being sent.
                self._fail(error)
            self._end_flushes()
            if not (self.active or self._in_flight):
                return
            waiting = self._next_event()

    def _next_event(self) -> Event | None:
        began = time.monotonic()
        nap = min(self._due_at() - began, TICK_SECONDS if self._in_flight else math.inf)
        try:
            return self._events.get(timeout=max(nap, 0.0))
        except Empty:
            return None
        finally:  # A process that was suspended, or held the interpreter, has not been listening.
            if self._in_flight:
                self._silence += min(time.monotonic() - began, 2 * TICK_SECONDS)

    def _activate(self, outboxes: Sequence[Outbox], at_once: bool) -> None:
        self.active.update(dict.fromkeys(outboxes))
        self._is_urgent |= at_once

    def _begin_flush(self, flush: "_Flush") -> None:
        flush.outboxes = flush.outboxes or list(self.active)
        self._flushes.append(flush)
        self._activate(flush.outboxes, at_once=True)
        self._paused_until, self._pauses = 0.0, backoff()

    def _end_flushes(self, *, failed: bool = False) -> None:
        for flush in self._flushes.copy():
            flush.failures += failed
            if flush.is_over():
                self._flushes.remove(flush)
                flush.ended.put(None)

    def _due_at(self) -> float:
        if self._is_urgent:
            return self._paused_until if self._has_room() else math.inf
        if len(self._in_flight) > min(self.round_trip / SEND_SECONDS, MAX_TURNS_IN_FLIGHT - 1):
            return math.inf
        return max(self._send_at, self._paused_until)

    def _send_if_due(self) -> None:
        now = time.monotonic()
        if now < self._due_at():
            return
        if not self._in_flight and self._channel is not self.connection.channel:
            self._channel, self._stream = self.connection.channel, None
        for outbox in list(self.active):
            if outbox.needs_call:
                outbox.open_or_close(self._channel, self._patience())
                self._end_flushes()
            self._retire_if_done(outbox)
        for timing in (pb.TIMING_DECIDED, pb.TIMING_DECIDING, pb.TIMING_UNSPECIFIED):
            while self._has_room() and (message := self._collect(timing)):
                self._send(message)
        if self.connection.in_outage and not self._in_flight:
            self._send(Message(pb.TIMING_UNSPECIFIED))  # It asks whether the store takes writes.
        if not self._in_flight:
            self._note_success()
        self._is_urgent = not self._has_room()
        self._send_at = now + SEND_SECONDS if self.active else 0.0

    def _retire_if_done(self, outbox: Outbox) -> None:
        if outbox.is_done and (outbox.is_closing or not self.connection.in_outage):
            del self.active[outbox]
            if not outbox.is_done:  # Its trainer stepped just then, and saw it still active.
                self.active[outbox] = None

    def _collect(self, timing: "pb.Timing") -> Message:
        message = Message(timing)
        for outbox in list(self.active):
            if timing == pb.TIMING_DECIDED:
                message.add_steps(outbox)
            else:
                message.add_question(outbox)
            if message.is_full:
                self.active[outbox] = self.active.pop(outbox)
                break
        return message

    def _has_room(self) -> bool:
        """After a failure, one message must get through before others follow."""
        return len(self._in_flight) < (1 if self._failures else MAX_IN_FLIGHT)

    def _send(self, message: Message) -> None:
        self._in_flight.append(message)
        if self._stream is None:
            self._stream_id = object()
            deliver = functools.partial(_deliver, self._events, self._stream_id)
            self._stream = self._channel.stream(deliver, pipelined=True)
        self._stream.send(message.request())

    def _receive(self, stream_id: object, reply: Reply, arrived: float) -> None:
        if stream_id is not self._stream_id or self._stream is None:
            return
        if isinstance(reply, LrpilotError):
            self._stream = None
            if self._in_flight:  # An idle stream that is closed is no outage.
                raise reply
            return
        message = self._in_flight[0]
        message.receive(reply)
        self._in_flight.popleft()
        self._channel.has_answered = True
        self._note_success()
        self.round_trip = min(self.round_trip, arrived - message.sent_at)
        if arrived - message.sent_at < self.timeout and not message.is_full:
            self.connection.end_outage()
        self._is_urgent |= any(outbox.needs_call for outbox in message.outboxes)

    def _note_success(self) -> None:
        self.is_answering, self._silence, self._pauses = True, 0.0, backoff()
        self._failures = self._timeouts = 0

    def _patience(self) -> float:
        longer = min(self.timeout * PATIENCE * (1 + self._timeouts), LONGEST_ATTEMPT)
        return max(longer, self.timeout)

    def _watch_silence(self) -> None:
        if self._silence > self._patience():
            raise failures.late(self.connection.target)
        if self._silence > self.timeout:
            self._begin_outage(failures.late(self.connection.target))

    def _fail(self, error: Exception) -> None:
        self._failures += 1
        self._timeouts += isinstance(error, failures.LateError)
        if self._failures > 1 or self._timeouts:  # One broken stream is routine behind a proxy.
            self._begin_outage(error)
        self._stream, self._silence = None, 0.0
        self._in_flight.clear()
        self._end_flushes(failed=True)
        for outbox in list(self.active):
            outbox.rewind()
            self._retire_if_done(outbox)
        self._is_urgent, self._paused_until = True, time.monotonic() + next(self._pauses)
        with contextlib.suppress(LrpilotError):  # The TLS file is gone; the old channel stays.
            self.connection.redial(self._channel, error)

    def _begin_outage(self, error: Exception) -> None:
        self.is_answering = False
        self.connection.begin_outage(error, GOING_ON)
        for outbox in self.active:
            outbox.dismiss_question()


@dataclass(eq=False)
class _Flush:
    outboxes: Sequence[Outbox]
    deadline: float
    began_in_outage: bool
    failures: int = 0
    ended: SimpleQueue[None] = field(default_factory=SimpleQueue)

    @property
    def has_failed(self) -> bool:
        """A known outage gets one try on a new connection, and a new one about a second's worth."""
        return self.failures > (1 if self.began_in_outage else FLUSH_TRIES)

    def is_over(self) -> bool:
        return self.has_failed or all(box.is_done or box.is_refused for box in self.outboxes)


def _deliver(events: SimpleQueue[Event | None], stream_id: object, reply: Reply) -> None:
    arrived = time.monotonic()
    events.put(lambda sender: sender._receive(stream_id, reply, arrived))


def _serve(reference: weakref.ref[Sender], events: SimpleQueue[Event | None]) -> None:
    while (event := events.get()) and (sender := reference()):
        sender._work(event)
        del sender, event


@atexit.register
def flush_all() -> None:
    for wait in [sender.flush() for sender in list(_senders.values())]:
        wait()


def _flush_when_worker_exits() -> None:
    """A child of multiprocessing may end without running `atexit`'s functions."""
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
        util.Finalize(None, flush_all, exitpriority=0)
