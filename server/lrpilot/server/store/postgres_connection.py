"""A PostgreSQL connection that gives up on a silent host."""

import contextlib
import time
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen

SILENCE_SECONDS = 15.0
CANCEL_SECONDS = 2.0


class SilenceError(psycopg.OperationalError):
    pass


class ImpatientConnection(psycopg.Connection[Any]):
    """TCP's timeouts miss a frozen host or proxy, and the database's own are lost with it."""

    def wait(self, gen: PQGen[RV], *arguments: Any, **options: Any) -> RV:
        try:
            return super().wait(_until_silence(gen), *arguments, **options)
        except SilenceError:
            with contextlib.suppress(psycopg.Error):  # Or statements would pile up behind a lock.
                self.cancel_safe(timeout=CANCEL_SECONDS)
            self.close()
            raise


def _until_silence(exchange: PQGen[RV]) -> PQGen[RV]:
    """Since 3.3, psycopg resumes an exchange every 0.1 s even if its socket is not ready."""
    heard = time.monotonic()
    try:
        awaited = next(exchange)
        while True:
            if ready := (yield awaited):
                heard = time.monotonic()
            elif time.monotonic() - heard > SILENCE_SECONDS:
                raise SilenceError(f"no answer in {SILENCE_SECONDS:g} s")
            awaited = exchange.send(ready)
    except StopIteration as end:
        outcome: RV = end.value
        return outcome
