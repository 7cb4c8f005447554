"""A process's line to one service, shared by its runs: redialling, retries and outages."""

import _thread
import contextlib
import logging
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from lrpilot.core.errors import LrpilotError, UnavailableError
from lrpilot.remote.channel import Channel
from lrpilot.remote.endpoint import Endpoint
from lrpilot.remote.failures import LateError

log = logging.getLogger("lrpilot")

T = TypeVar("T")
Action = Callable[[Channel, float], T]  # Takes the channel and the seconds that it may spend.

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0
SHORTEST_ATTEMPT = 0.1
LONGEST_ATTEMPT = 30.0
DIAL_SECONDS = 5.0  # A far service needs several round trips before its first answer.
WAITING = "Training waits until it is back"

_jitter = random.SystemRandom()  # Not the shared generator, which a trainer seeds and relies on.
_connections: weakref.WeakValueDictionary[tuple[int, Endpoint], "Connection"] = (
    weakref.WeakValueDictionary()
)


def connect(endpoint: Endpoint) -> "Connection":
    key = (os.getpid(), endpoint)
    return _connections.get(key) or _connections.setdefault(key, Connection(endpoint))


def backoff() -> Iterator[float]:
    """Pauses between tries: none, then doubling, each cut at random so that a fleet spreads out."""
    yield 0.0
    pause = FIRST_PAUSE
    while True:
        yield pause * _jitter.uniform(0.5, 1.0)
        pause = min(2 * pause, LONGEST_PAUSE)


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.pid = os.getpid()
        self.target = endpoint.target
        self.in_outage = False  # From the warning until the service is prompt again.
        self.is_silent = False  # In an outage whose calls time out, and do not fail at once.
        self._endpoint = endpoint
        self._lock = threading.RLock()
        self._dial()

    def check_process(self) -> None:
        if self.pid != os.getpid():
            raise LrpilotError(
                "a remote run cannot be used in a forked child;"
                " call lrpilot.start(resume=run.state_dict(), ...) there"
            )

    def redial(self, channel: Channel, error: Exception) -> None:
        """After a failure on `channel`. The next try may then reach another replica."""
        dialling = not channel.has_answered and time.monotonic() < self._dialled + DIAL_SECONDS
        if isinstance(error, LateError) and dialling:
            return
        with self._lock:
            if self.channel is channel:
                close_old = self._close_channel
                self._dial()
                close_old()

    def attempt(self, action: Action[T], timeout: float) -> T:
        channel = self.channel
        try:
            return action(channel, timeout)
        except UnavailableError as error:
            self.redial(channel, error)
            raise

    def greet(self, action: Action[T], timeout: float) -> T:
        """A first call, which fails at once if no service is there."""
        started = time.monotonic()
        try:
            return self.attempt(action, timeout)
        except LateError:
            raise
        except UnavailableError:  # The channel may date from before a restart.
            return self.attempt(action, max(timeout - (time.monotonic() - started), 0.0))

    def insist(self, action: Action[T], timeout: float, *, forever: bool) -> T:
        """Try until `timeout` has passed in all or, if `forever`, until it works."""
        started, allowed = time.monotonic(), timeout
        pauses: Iterator[float] | None = None
        while True:
            try:
                result = self.attempt(action, allowed)
            except UnavailableError as error:
                pauses = pauses or backoff()
                pause, spent = next(pauses), time.monotonic() - started
                if not forever:
                    pause = min(pause, (timeout - spent) / 2)
                    allowed = timeout - spent - pause
                    if allowed < SHORTEST_ATTEMPT:
                        raise
                elif spent >= timeout:
                    allowed = max(timeout, min(2 * spent, LONGEST_ATTEMPT))  # It may just be slow.
                    self.begin_outage(error, WAITING)
                time.sleep(pause)
            else:
                if self.in_outage and time.monotonic() - started < timeout:
                    self.end_outage()
                return result

    def begin_outage(self, error: Exception, consequence: str) -> None:
        with self._lock:
            known, self.in_outage = self.in_outage, True
            self.is_silent = isinstance(error, LateError)
        if not known:
            log.warning("lrpilot: %s. %s.", error, consequence)

    def end_outage(self) -> None:
        if self.in_outage:
            self.in_outage = self.is_silent = False
            log.info("lrpilot: the service at %s is back", self.target)

    def _dial(self) -> None:
        self.channel, self._dialled = Channel(self._endpoint), time.monotonic()
        self._close_channel = weakref.finalize(self, _close, self.channel, self.pid)
        self._close_channel.atexit = False


def _close(channel: Channel, pid: int) -> None:
    """In a thread, because the collector may interrupt code that holds gRPC's locks."""
    if pid == os.getpid():
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
            _thread.start_new_thread(channel.close, ())
