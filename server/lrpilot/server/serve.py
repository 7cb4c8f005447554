"""Puts the service's parts together, and runs them until a signal comes."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lrpilot.core.errors import PreconditionError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.cache import RunCache
from lrpilot.server.engine.catalog import Catalog
from lrpilot.server.engine.lifecycle import Lifecycle
from lrpilot.server.engine.stepper import Stepper
from lrpilot.server.metrics import Metrics
from lrpilot.server.rpc.dispatcher import Dispatcher
from lrpilot.server.rpc.handlers import Handlers
from lrpilot.server.rpc.upkeep import SERVICE, StoreHealth, keep_up
from lrpilot.server.settings import Settings
from lrpilot.server.store import open_store
from lrpilot.v1.addresses import join_address, split_address
from lrpilot.v1.limits import MAX_MESSAGE_BYTES

if sys.platform == "win32":
    from asyncio import run as run_loop
else:
    from uvloop import run as run_loop

DRAIN_SECONDS = 0.5
CLOSE_SECONDS = 2.0
# A scrape or a read holds the interpreter for this long at most before a decision gets it.
SWITCH_SECONDS = 0.0002
GC_ALLOCATIONS = 50_000  # More than a batch makes and frees, so that none sets off a collection.
GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Or a second server silently takes half of the connections.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 60_000),  # Frees the streams of trainers that vanished.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    # A fleet that reconnects at once after a restart must queue, not be shed.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]
OnReady = Callable[[str, str | None], None]


def serve(settings: Settings, on_ready: OnReady) -> None:
    """Serve until SIGINT or SIGTERM, then end the process. `on_ready` gets the bound addresses."""
    sys.setswitchinterval(SWITCH_SECONDS)
    # It warns of each idle stream that a shutdown ends, which is routine.
    logging.getLogger("grpc._cython.cygrpc").setLevel(logging.ERROR)
    run_loop(_serve(settings, on_ready))


async def _serve(settings: Settings, on_ready: OnReady) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    server = grpc.aio.server(options=GRPC_OPTIONS)
    address = _listen(server, settings)

    store = open_store(settings.store)
    read_store, reader = store.reader(), ThreadPoolExecutor(1, "lrpilot-reader")
    policies = PolicyLibrary(settings.policies, archive=store)
    max_bytes = settings.max_run_megabytes * 10**6
    cache = RunCache(store, policies, settings.max_runs, settings.idle_seconds, max_bytes)
    metrics = Metrics(cache, policies, settings.max_run_series)
    dispatcher = Dispatcher(Stepper(store, cache, metrics), store_is_local=store.is_local)
    store_health = StoreHealth(store, dispatcher, metrics)
    metrics_address = _serve_metrics(settings.metrics, metrics) if settings.metrics else None

    handlers = Handlers(dispatcher, reader, store_health, metrics, settings.token)
    routes = handlers.routes(Lifecycle(store, cache, policies), Catalog(read_store), policies)
    server.add_generic_rpc_handlers([routes])
    health_pb2_grpc.add_HealthServicer_to_server(store_health.servicer, server)
    reflection.enable_server_reflection(
        [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    await store_health.report(None)
    await server.start()
    gc.freeze()
    gc.set_threshold(GC_ALLOCATIONS)
    on_ready(address, metrics_address)
    if settings.policies:  # Otherwise the compiler's 140 MB wait for the first fqi run.
        threading.Thread(target=policies.warm_up, daemon=True).start()
    upkeep = asyncio.create_task(
        keep_up(
            store,
            cache,
            dispatcher,
            store_health,
            maintain=lambda: loop.run_in_executor(reader, read_store.maintain),
        )
    )

    await stopping.wait()
    upkeep.cancel()
    await store_health.servicer.enter_graceful_shutdown()
    await server.stop(DRAIN_SECONDS)
    with contextlib.suppress(TimeoutError):  # Nothing acknowledged depends on a clean close.
        async with asyncio.timeout(CLOSE_SECONDS):
            await loop.run_in_executor(reader, read_store.close)
            await dispatcher.call(store.close)
    # A thread may be stuck in the database, or compiling, which crashes a normal exit.
    os._exit(0)


def _listen(server: grpc.aio.Server, settings: Settings) -> str:
    host, port = split_address(settings.listen)
    with _binding(settings.listen, "--listen"):
        # gRPC does not say why it cannot bind, so ask the system first.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
        if settings.tls_cert and settings.tls_key:
            pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            port = server.add_secure_port(settings.listen, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(settings.listen)
    return join_address(host, port)


def _serve_metrics(address: str, metrics: Metrics) -> str:
    host, port = split_address(address)
    with _binding(address, "--metrics"):
        return join_address(host, metrics.serve(host, port))


@contextlib.contextmanager
def _binding(address: str, option: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else error
        raise PreconditionError(
            f"cannot listen on {address}: {cause}; choose another with {option}"
        ) from None
