"""One gRPC channel to a service."""

import os
from collections.abc import Iterator
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import grpc
from google.protobuf.message import Message

from lrpilot.core.errors import InvalidInputError
from lrpilot.remote import failures
from lrpilot.remote.endpoint import Endpoint
from lrpilot.remote.stream import Deliver, Reply, Stream
from lrpilot.v1.addresses import is_loopback
from lrpilot.v1.service_pb2_grpc import LearningRateServiceStub

OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel dials afresh, also after a fork.
]
MAX_IDLE_STREAMS = 128


class Channel:
    """Safe across threads: each exchange has a stream to itself."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.has_answered = False
        self._target = endpoint.target
        self._metadata = [("authorization", f"Bearer {endpoint.token}")] if endpoint.token else None
        self._channel = _dial(endpoint)
        self._stub = LearningRateServiceStub(self._channel)
        self._idle: list[tuple[Stream, SimpleQueue[Reply]]] = []

    def call(self, method: str, request: Message, timeout: float) -> Any:
        stub_method = getattr(self._stub, method)
        try:
            response = stub_method(request, timeout=timeout, metadata=self._metadata)
        except (grpc.RpcError, ValueError) as error:
            raise failures.explain(error, self._target) from None
        self.has_answered = True
        return response

    def read(self, method: str, request: Message, timeout: float) -> Iterator[Any]:
        try:
            yield from getattr(self._stub, method)(
                request, timeout=timeout, metadata=self._metadata
            )
        except (grpc.RpcError, ValueError) as error:
            raise failures.explain(error, self._target) from None

    def exchange(self, request: bytes, timeout: float) -> bytes:
        """One StepSize round trip. A stream that fails or is interrupted is not used again."""
        try:
            stream, replies = self._idle.pop()
        except IndexError:
            replies = SimpleQueue()
            stream = self.stream(replies.put, pipelined=False)
        stream.send(request)
        try:
            reply = replies.get(timeout=max(timeout, 0.0))
        except Empty:
            reply = failures.late(self._target)
        if not isinstance(reply, bytes):
            raise reply
        self.has_answered = True
        if len(self._idle) < MAX_IDLE_STREAMS:
            self._idle.append((stream, replies))
        return reply

    def stream(self, deliver: Deliver, *, pipelined: bool) -> Stream:
        return Stream(self._channel, self._target, self._metadata, deliver, pipelined)

    def close(self) -> None:
        self._idle.clear()
        self._channel.close()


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
