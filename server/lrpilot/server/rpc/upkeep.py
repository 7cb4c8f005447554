"""Background chores: the health status, syncing, freeing space and dropping idle runs."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable

from grpc_health.v1 import health, health_pb2

from lrpilot.server.engine.cache import RunCache
from lrpilot.server.metrics import Metrics
from lrpilot.server.rpc.dispatcher import Dispatcher
from lrpilot.server.store.base import Store
from lrpilot.server.store.purging import purge
from lrpilot.server.store.records import StoreError

log = logging.getLogger(__name__)

SERVICE = "lrpilot.v1.LearningRateService"
CHECK_SECONDS = 0.5
STUCK_SECONDS = 3.0
MAINTAIN_SECONDS = 1.0
TIDY_SECONDS = 2.0
PAUSE_SECONDS = 0.002  # Between slices, for steps.


class StoreHealth:
    """Serving until the store fails or hangs, and again once it takes a large write."""

    def __init__(self, store: Store, dispatcher: Dispatcher, metrics: Metrics) -> None:
        self.servicer = health.aio.HealthServicer()
        self.failure: str | None = None
        self._store = store
        self._dispatcher = dispatcher
        self._metrics = metrics

    async def report(self, failure: str | None) -> None:
        if failure:
            self._metrics.store_errors.inc()
            if not self.failure:
                log.error("%s", failure)
        elif self.failure:
            log.info("the store works again")
        self.failure = failure
        statuses = health_pb2.HealthCheckResponse
        for service in ("", SERVICE):
            await self.servicer.set(service, statuses.NOT_SERVING if failure else statuses.SERVING)

    async def check(self) -> None:
        recovering = self.failure is not None
        if not recovering and self._store.is_local:
            return  # A local store cannot vanish between writes.
        job = functools.partial(self._store.check, with_room=recovering)
        try:
            await asyncio.wait_for(self._dispatcher.call(job), STUCK_SECONDS)
        except StoreError as error:
            await self.report(str(error))
        except TimeoutError:
            await self.report("the store does not answer")
        else:
            if recovering:
                await self.report(None)


async def keep_up(
    store: Store,
    cache: RunCache,
    dispatcher: Dispatcher,
    store_health: StoreHealth,
    maintain: Callable[[], Awaitable[None]],
) -> None:
    async def tidy() -> None:
        await dispatcher.call(cache.drop_idle)
        # Compacting comes first, because it slows down as free pages pile up.
        while await dispatcher.call(lambda: store.compact() or purge(store)):
            await asyncio.sleep(PAUSE_SECONDS)

    await asyncio.gather(
        _every(CHECK_SECONDS, store_health.check),
        _every(MAINTAIN_SECONDS, maintain),
        _every(TIDY_SECONDS, tidy),
    )


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except StoreError:
            pass  # Writes and checks report these.
        except Exception:
            log.exception("a background chore failed")
