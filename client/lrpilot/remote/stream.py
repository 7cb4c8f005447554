"""One StepSize stream, behind a queue and a callback."""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import grpc

from lrpilot.core.errors import LrpilotError
from lrpilot.remote import failures

STEP_SIZE = "/lrpilot.v1.LearningRateService/StepSize"

Reply = bytes | LrpilotError  # A response or, at the end, why there will be no more.
Deliver = Callable[[Reply], None]


class Stream:
    """Only other threads touch gRPC's call, whose locks a Ctrl-C could leave held for good.

    Unless it is `pipelined`, a request goes only once the last is answered, which saves a thread.
    Dropping the stream ends it.
    """

    def __init__(
        self, channel: grpc.Channel, target: str, metadata: Any, deliver: Deliver, pipelined: bool
    ) -> None:
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.send: Callable[[bytes], None] = self._requests.put
        call = _Call(self._requests, deliver, target)
        arguments = channel, metadata, pipelined
        threading.Thread(target=call.run, args=arguments, name="lrpilot", daemon=True).start()

    def __del__(self) -> None:
        self._requests.put(None)


class _Call:
    def __init__(self, requests: SimpleQueue[bytes | None], deliver: Deliver, target: str) -> None:
        self._requests = requests
        self._deliver = deliver
        self._target = target

    def run(self, channel: grpc.Channel, metadata: Any, pipelined: bool) -> None:
        started: SimpleQueue[Any] = SimpleQueue()
        requests = iter(self._requests.get, None) if pipelined else self._in_turn(started)
        try:
            method: Any = channel.stream_stream(STEP_SIZE, response_deserializer=self._arrive)
            call = method(requests, metadata=metadata)
        except (grpc.RpcError, ValueError, RuntimeError) as error:
            self._end(error)
            return
        started.put(call)
        call.add_done_callback(self._end)
        while pipelined and _receive(call):
            pass

    def _in_turn(self, started: SimpleQueue[Any]) -> Iterator[bytes]:
        """gRPC resumes this, on a thread of its own, once a request is sent."""
        call = started.get()
        for request in iter(self._requests.get, None):
            yield request
            _receive(call)

    def _arrive(self, response: bytes) -> bytes:
        """Delivering as the deserializer saves a hop between threads."""
        self._deliver(response)
        return response

    def _end(self, cause: Exception) -> None:
        self._deliver(failures.explain(cause, self._target))
        self._requests.put(None)


def _receive(call: Iterator[bytes]) -> bool:
    try:
        return next(call, None) is not None
    except grpc.RpcError:  # The call's callback reports it.
        return False
