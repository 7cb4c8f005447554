"""One gRPC channel to a service, with a deadline on every message of a stream."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
from google.protobuf.message import Message

from lrpilot.core.errors import InvalidInputError, LrpilotError, UnavailableError, from_status
from lrpilot.remote.endpoint import Endpoint
from lrpilot.v1.addresses import is_loopback
from lrpilot.v1.service_pb2_grpc import LearningRateServiceStub

STEP_SIZE = "/lrpilot.v1.LearningRateService/StepSize"
OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel dials afresh, also after a fork.
]
# What a dead, frozen or restarting server, or a proxy in front of one, looks like.
OUTAGE_CODES = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNKNOWN,
}
MAX_IDLE_STREAMS = 128
ADVICE = "check the address and TLS settings, and that the service is up"


class _Stream:
    def __init__(self, method: Any, metadata: Any) -> None:
        self.requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.responses = method(iter(self.requests.get, None), metadata=metadata)

    def close(self) -> None:
        self.responses.cancel()
        self.requests.put(None)


class Channel:
    """Safe across threads: each exchange has a stream to itself."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._metadata = [("authorization", f"Bearer {endpoint.token}")] if endpoint.token else None
        self._channel = _dial(endpoint)
        self._stub = LearningRateServiceStub(self._channel)
        self._step_size: Any = self._channel.stream_stream(STEP_SIZE)
        self._idle: list[_Stream] = []
        self._deadlines: dict[_Stream, float] = {}

    def call(self, method: str, request: Message, timeout: float) -> Any:
        with self._translated():
            return getattr(self._stub, method)(request, timeout=timeout, metadata=self._metadata)

    def read(self, method: str, request: Message, timeout: float) -> Iterator[Any]:
        with self._translated():
            yield from getattr(self._stub, method)(
                request, timeout=timeout, metadata=self._metadata
            )

    def exchange(self, request: bytes, timeout: float) -> bytes:
        """One StepSize round trip. It times out only if someone calls `cancel_overdue`."""
        try:
            stream = self._idle.pop()
        except IndexError:
            with self._translated():
                stream = _Stream(self._step_size, self._metadata)
        self._deadlines[stream] = time.monotonic() + timeout
        try:
            stream.requests.put(request)
            response: bytes = next(stream.responses)
        except BaseException:
            stream.close()  # Also on Ctrl-C: its reply would answer the next request.
            with self._translated():
                raise
        finally:
            del self._deadlines[stream]
        if len(self._idle) < MAX_IDLE_STREAMS:
            self._idle.append(stream)
        else:
            stream.close()
        return response

    def cancel_overdue(self) -> None:
        """gRPC has only a deadline for a whole stream, and a timer per message is slow."""
        now = time.monotonic()
        for stream, deadline in self._deadlines.copy().items():
            if now > deadline:
                stream.close()

    def close(self) -> None:
        for stream in self._idle.copy():
            stream.close()
        self._channel.close()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._failure(error.code(), error.details() or "") from None
        except (StopIteration, ValueError):  # The stream ended, or the channel was closed.
            raise self._failure(grpc.StatusCode.UNAVAILABLE, "the connection closed") from None

    def _failure(self, code: grpc.StatusCode, details: str) -> LrpilotError:
        if code not in OUTAGE_CODES:
            return from_status(code.value[0], details)
        if code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED):
            details = f"no answer in time; {ADVICE}"
        elif "Connection refused" in details:
            details = "connection refused; start `lrpilot serve`, or correct the address"
        elif details.startswith(("failed to connect", "DNS resolution", "errors resolving")):
            details = f"{details.rpartition('last error: ')[2][:200]}; {ADVICE}"
        return UnavailableError(
            f"the lrpilot service at {self._endpoint.target} is unavailable: {details}"
        )


def _dial(endpoint: Endpoint) -> grpc.Channel:
    # Or gRPC prints a line at every fork, such as a DataLoader's. It reads this on first use.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # http_proxy would capture loopback addresses too.
    options = [*OPTIONS, ("grpc.enable_http_proxy", int(not is_loopback(endpoint.target)))]
    if not endpoint.uses_tls:
        return grpc.insecure_channel(endpoint.target, options)
    try:
        authorities = Path(endpoint.tls_ca).read_bytes() if endpoint.tls_ca else None
    except OSError as error:
        raise InvalidInputError(f"cannot read the TLS certificates to trust: {error}") from None
    return grpc.secure_channel(endpoint.target, grpc.ssl_channel_credentials(authorities), options)
