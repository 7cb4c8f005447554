"""A process's line to one service, shared by its runs, and watched through outages."""

import contextlib
import itertools
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from lrpilot.core.errors import LrpilotError, UnavailableError
from lrpilot.remote.channel import Channel
from lrpilot.remote.endpoint import Endpoint
from lrpilot.v1.service_pb2 import StepSizeRequest

log = logging.getLogger("lrpilot")

T = TypeVar("T")
Action = Callable[[Channel, float], T]  # Takes the channel and the seconds that it may spend.

WATCH_SECONDS = 0.1
PROBE_SECONDS = 0.25
PROBE_TIMEOUT = 1.0
RETRY_PAUSES = (0.0, 0.05, 0.1)
LONGEST_PAUSE = 0.25
LONGEST_ATTEMPT = 30.0
MAX_ERRANDS = 1000
ERRAND_SECONDS = 600.0

_connections: weakref.WeakValueDictionary[tuple[int, Endpoint], "Connection"] = (
    weakref.WeakValueDictionary()
)
_kept_until: dict["Connection", float] = {}  # Those with errands, which may outlive their runs.


def connect(endpoint: Endpoint) -> "Connection":
    key = (os.getpid(), endpoint)
    return _connections.get(key) or _connections.setdefault(key, Connection(endpoint))


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.pid = os.getpid()
        self.down = False
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._errands: deque[Action[object]] = deque(maxlen=MAX_ERRANDS)
        self._current = [Channel(endpoint)]  # A cell, which the clean-up can hold without us.
        for chore, seconds in ((self._watch, WATCH_SECONDS), (self._probe, PROBE_SECONDS)):
            arguments = (weakref.WeakMethod(chore), seconds, self._current)
            threading.Thread(target=_repeat, args=arguments, name="lrpilot", daemon=True).start()

    def attempt(self, action: Action[T], timeout: float) -> T:
        """One try. After a failure the next try dials afresh, and may reach another replica."""
        channel = self._current[0]
        try:
            result = action(channel, timeout)
        except UnavailableError:
            with self._lock:
                if self._current[0] is channel:
                    self._current[0] = Channel(self._endpoint)
                    channel.close()
            raise
        if self.down:
            self.down = False
            log.info("lrpilot: the service at %s is back", self._endpoint.target)
        return result

    def greet(self, action: Action[T], timeout: float) -> T:
        """A first call, which fails at once if no service is there."""
        started = time.monotonic()
        try:
            return self.attempt(action, timeout)
        except UnavailableError:  # The channel may date from before a restart.
            return self.attempt(action, max(timeout - (time.monotonic() - started), 0.0))

    def insist(self, action: Action[T], timeout: float, *, forever: bool) -> T:
        """Try until `timeout` has passed in all or, if `forever`, until it works."""
        started, allowed = time.monotonic(), timeout
        pauses: Iterator[float] | None = None
        while True:
            try:
                return self.attempt(action, allowed)
            except UnavailableError as error:
                pauses = pauses or itertools.chain(RETRY_PAUSES, itertools.repeat(LONGEST_PAUSE))
                pause, spent = next(pauses), time.monotonic() - started
                if not forever:
                    allowed = timeout - spent - pause
                    if allowed < WATCH_SECONDS:
                        raise
                elif spent > timeout:
                    allowed = max(timeout, min(spent, LONGEST_ATTEMPT))  # It may just be slow.
                    self.report_outage(error, "Training waits until it is back")
                time.sleep(pause)

    def report_outage(self, error: LrpilotError, consequence: str) -> None:
        with self._lock:
            if not self.down:
                log.warning("lrpilot: %s. %s.", error, consequence)
            self.down = True

    def when_back(self, errand: Action[object]) -> None:
        self._errands.append(errand)
        _kept_until[self] = time.monotonic() + ERRAND_SECONDS

    def _watch(self) -> None:
        self._current[0].cancel_overdue()

    def _probe(self) -> None:
        with contextlib.suppress(LrpilotError):
            if self.down:
                self.attempt(_check_store, PROBE_TIMEOUT)
            while self._errands:
                self.attempt(self._errands.popleft(), PROBE_TIMEOUT)
        if not self._errands or time.monotonic() > _kept_until.get(self, 0.0):
            _kept_until.pop(self, None)


def _check_store(channel: Channel, timeout: float) -> None:
    channel.call("StepSizeOnce", StepSizeRequest(), timeout)


def _repeat(
    chore: "weakref.WeakMethod[Callable[[], None]]", seconds: float, current: list[Channel]
) -> None:
    """Do the chore for as long as its connection lives, then close the channel.

    A finalizer could run inside gRPC's own locks, so the closing is done here.
    """
    while method := chore():
        method()
        del method
        time.sleep(seconds)
    current[0].close()
