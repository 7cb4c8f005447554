"""The floor, a bare grpcio stream echo, and the peer, Optuna's gRPC storage proxy."""

import asyncio
import contextlib
import multiprocessing
import tempfile
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from queue import SimpleQueue
from typing import Any

import grpc

from benchmarks.service.harness import Contender
from lrpilot.v1.service_pb2 import Decision, Observation, StepSizeRequest, StepSizeResponse
from tests.support import free_port

warnings.filterwarnings("ignore", ".* is experimental")  # Optuna, of its proxy.

DIRECT = [("grpc.enable_http_proxy", 0)]
FIELDS = {"run_id": "0" * 32, "step": 1000, "distance": 1.5, "moved": 0.5, "applied_rate": 0.05}


@contextlib.contextmanager
def echo(observations: int, *, itemised: bool = False) -> Iterator[Contender]:
    """Sends one ready-made request and gets it back.

    If `itemised`, the client builds the request and reads each rate, and the server makes a
    decision for each observation: the least that any Python program must do with this message.
    """
    with _server(_serve_echo, itemised) as (port, pid):
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", DIRECT)
        reply_type = StepSizeResponse if itemised else StepSizeRequest
        method = channel.stream_stream(
            "/bench.Echo/Echo", StepSizeRequest.SerializeToString, reply_type.FromString
        )
        requests: SimpleQueue[StepSizeRequest | None] = SimpleQueue()
        replies = method(iter(requests.get, None))
        ready_made = StepSizeRequest(observations=[Observation(**FIELDS)] * observations)

        def call() -> object:
            requests.put(ready_made)
            return next(replies)

        def call_itemised() -> object:
            request = StepSizeRequest()
            for _ in range(observations):
                request.observations.add(**FIELDS)
            requests.put(request)
            return [decision.rate for decision in next(replies).decisions]

        yield Contender(call_itemised if itemised else call, lambda: [pid])
        requests.put(None)
        channel.close()


@contextlib.contextmanager
def optuna_proxy(storage: str) -> Iterator[Contender]:
    """`report` and `should_prune`. Optuna slows as a trial grows, so trials stop at 100 steps."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, _server(_serve_optuna, storage, folder) as found:
        port, pid = found
        proxy = optuna.storages.GrpcStorageProxy(host="127.0.0.1", port=port)
        study = optuna.create_study(storage=proxy)
        turns = ((trial, step) for trial in iter(study.ask, None) for step in range(100))

        def call() -> object:
            trial, step = next(turns)
            trial.report(1.0 / (step + 1), step)
            return trial.should_prune()

        yield Contender(call, lambda: [pid])


@contextlib.contextmanager
def _server(serve: Callable[..., None], *arguments: Any) -> Iterator[tuple[int, int]]:
    port = free_port()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(port, *arguments))
    process.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", DIRECT) as channel:
            grpc.channel_ready_future(channel).result(60)
        assert process.pid
        yield port, process.pid
    finally:
        process.kill()
        process.join()


def _serve_echo(port: int, itemised: bool) -> None:
    async def reply(requests: AsyncIterator[StepSizeRequest], _: object) -> AsyncIterator[Any]:
        async for request in requests:
            if itemised:
                decisions = [
                    Decision(step=o.step, rate=o.applied_rate) for o in request.observations
                ]
                yield StepSizeResponse(decisions=decisions)
            else:
                yield request

    async def serve() -> None:
        server = grpc.aio.server()
        handler = grpc.stream_stream_rpc_method_handler(
            reply, StepSizeRequest.FromString, lambda message: message.SerializeToString()
        )
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("bench.Echo", {"Echo": handler})]
        )
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()

    asyncio.run(serve())


def _serve_optuna(port: int, storage: str, folder: str) -> None:
    import optuna
    from optuna.storages import journal

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    backend = (
        optuna.storages.JournalStorage(journal.JournalFileBackend(f"{folder}/journal.log"))
        if storage == "journal"
        else optuna.storages.RDBStorage(f"sqlite:///{folder}/optuna.db")
    )
    optuna.storages.run_grpc_proxy_server(backend, host="127.0.0.1", port=port)
