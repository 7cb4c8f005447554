"""LearningRateService's methods."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from lrpilot.core.errors import InvalidInputError, LrpilotError, UnauthenticatedError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.catalog import Catalog
from lrpilot.server.engine.lifecycle import Lifecycle
from lrpilot.server.metrics import STATUS_CODES, Metrics
from lrpilot.server.rpc.dispatcher import Dispatcher
from lrpilot.server.rpc.upkeep import SERVICE, StoreHealth
from lrpilot.server.store.records import DamageError, StoreError
from lrpilot.v1 import service_pb2 as pb

log = logging.getLogger(__name__)

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]
Runner = Callable[[Callable[[], Any]], Awaitable[Any]]


class Handlers:
    """Messages arrive and leave as bytes, so that a malformed one gets a clear refusal."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        reader: Executor,
        store_health: StoreHealth,
        metrics: Metrics,
        token: str | None,
    ) -> None:
        self._dispatcher = dispatcher
        self._reader = reader
        self._store_health = store_health
        self._metrics = metrics
        self._authorization = f"Bearer {token}".encode() if token else None

    def routes(
        self, lifecycle: Lifecycle, catalog: Catalog, policies: PolicyLibrary
    ) -> grpc.GenericRpcHandler:
        def list_policies(_: pb.ListPoliciesRequest) -> pb.ListPoliciesResponse:
            return pb.ListPoliciesResponse(policies=policies.describe())

        write, read = self._dispatcher.call, self._read
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "StepSize": grpc.stream_stream_rpc_method_handler(self._guarded(self._step_stream)),
            "StepSizeOnce": grpc.unary_unary_rpc_method_handler(self._guarded(self._step)),
            "ReadHistory": self._streamed(pb.ReadHistoryRequest, catalog.read_history),
            "SummarizeRuns": self._streamed(pb.SummarizeRunsRequest, catalog.summarize_runs),
            "OpenRun": self._unary(pb.OpenRunRequest, lifecycle.open, write),
            "CloseRun": self._unary(pb.CloseRunRequest, lifecycle.close, write),
            "PinRun": self._unary(pb.PinRunRequest, lifecycle.pin, write),
            "DeleteRuns": self._unary(pb.DeleteRunsRequest, lifecycle.delete, write),
            "ListRuns": self._unary(pb.ListRunsRequest, catalog.list_runs, read),
            "GetRun": self._unary(pb.GetRunRequest, catalog.get_run, read),
            "ListPolicies": self._unary(pb.ListPoliciesRequest, list_policies, asyncio.to_thread),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _step_stream(self, _: AsyncIterator[bytes], context: Context) -> None:
        self._metrics.open_streams += 1
        try:
            while isinstance(request := await context.read(), bytes):
                await context.write(await self._step(request, context))
        finally:
            self._metrics.open_streams -= 1

    async def _step(self, request: bytes, _: Context) -> bytes:
        if not request and self._store_health.failure:
            raise StoreError(self._store_health.failure)
        started = time.perf_counter()
        response = await self._dispatcher.step(request)
        self._metrics.request_seconds.observe(time.perf_counter() - started)
        return response

    async def _read(self, job: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._reader.submit(job))

    def _unary(
        self, request_type: type[Message], method: Callable[[Any], Message], run: Runner
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(request: bytes, _: Context) -> bytes:
            response: Message = await run(lambda: method(_parse(request_type, request)))
            return response.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(self._guarded(handle))

    def _streamed(
        self, request_type: type[Message], method: Callable[[Any], Iterator[Message]]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        """Each message is a job of its own, so that other reads get their turn."""

        async def handle(request: bytes, context: Context) -> None:
            messages = method(_parse(request_type, request))
            while (message := await self._read(lambda: next(messages, None))) is not None:
                await context.write(message.SerializeToString())

        return grpc.unary_stream_rpc_method_handler(self._guarded(handle))

    def _guarded(self, handle: Callable[[Any, Context], Awaitable[Any]]) -> Callable[..., Any]:
        """Check the token first, and turn any failure into a status."""

        async def guarded(request: Any, context: Context) -> Any:
            try:
                self._authenticate(context)
                return await handle(request, context)
            except LrpilotError as error:
                refusal = error
            except (grpc.aio.BaseError, grpc.aio.InternalError):
                return None  # The client has gone.
            except Exception:
                log.exception("a request failed")
                refusal = LrpilotError("the service failed on this request; see its log")
            self._metrics.refused(refusal.code)
            if isinstance(refusal, StoreError) and not isinstance(refusal, DamageError):
                await self._store_health.report(str(refusal))
            return await context.abort(STATUS_CODES[refusal.code], str(refusal)[:1500])

        return guarded

    def _authenticate(self, context: Context) -> None:
        if self._authorization is None:
            return
        metadata: Any = context.invocation_metadata() or ()
        given = dict(metadata).get("authorization", "")
        if not hmac.compare_digest(given.encode(), self._authorization):
            raise UnauthenticatedError("the token is missing or wrong; set LRPILOT_TOKEN")


def _parse(request_type: type[Any], data: bytes) -> Any:
    try:
        return request_type.FromString(data)
    except DecodeError:
        raise InvalidInputError(f"the request is not a {request_type.__name__}") from None
