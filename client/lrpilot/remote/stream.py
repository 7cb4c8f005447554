"""One StepSize stream, behind a queue and a callback."""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from lrpilot.core.errors import LrpilotError

Reply = bytes | LrpilotError  # A response or, at the end, why there will be no more.
Deliver = Callable[[Reply], None]
Call = Callable[[Iterator[bytes], Deliver], LrpilotError]  # It returns when the stream ends.


class Stream:
    """Only threads of its own touch gRPC's call, whose locks a Ctrl-C could leave held for good.

    Dropping the stream ends it.
    """

    def __init__(self, call: Call, deliver: Deliver) -> None:
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.send: Callable[[bytes], None] = self._requests.put
        arguments = call, self._requests, deliver
        threading.Thread(target=_run, args=arguments, name="lrpilot-stream", daemon=True).start()

    def __del__(self) -> None:
        self._requests.put(None)


def _run(call: Call, requests: SimpleQueue[bytes | None], deliver: Deliver) -> None:
    deliver(call(iter(requests.get, None), deliver))
    requests.put(None)
