"""The service's own metrics, and the page that a scrape gets."""

import functools
import itertools
import threading
import time
from collections.abc import Callable
from wsgiref.types import StartResponse, WSGIEnvironment

import grpc
import prometheus_client as prometheus

from lrpilot.core.errors import BY_STATUS, DataLossError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.cache import HeldRun, RunCache
from lrpilot.server.metrics.runs import is_live, run_series

STATUS_CODES = {status.value[0]: status for status in grpc.StatusCode}
BUCKETS = (5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
HEADERS = {
    "Content-Type": "text/plain; version=0.0.4; charset=utf-8",
    "X-Content-Type-Options": "nosniff",  # Run names may look like HTML.
}


class Metrics:
    def __init__(self, cache: RunCache, policies: PolicyLibrary, max_run_series: int) -> None:
        self._cache = cache
        self._max_run_series = max_run_series
        self._scraping = threading.Lock()  # Or a decision would queue behind each of many scrapes.
        self._registry = registry = prometheus.CollectorRegistry()
        self.open_streams = 0

        prometheus.disable_created_metrics()
        prometheus.ProcessCollector(namespace="lrpilot", registry=registry)
        counter = functools.partial(prometheus.Counter, namespace="lrpilot", registry=registry)
        histogram = functools.partial(
            prometheus.Histogram, namespace="lrpilot", registry=registry, buckets=BUCKETS
        )

        def gauge(name: str, meaning: str, value: Callable[[], float]) -> None:
            prometheus.Gauge(f"lrpilot_{name}", meaning, registry=registry).set_function(value)

        decisions = counter("decisions", "Decisions stored.", ["controller", "reason"])
        self._decisions = functools.cache(decisions.labels)
        self._errors = counter(
            "errors", "Calls and observations refused, by gRPC status.", ["code"]
        )
        for code in BY_STATUS:  # Each starts at 0, or Prometheus would not see its first rise.
            self._errors.labels(STATUS_CODES[code].name)
        self.store_errors = counter("store_errors", "Failed uses and checks of the store.")
        self.request_seconds = histogram(
            "decision_duration_seconds", "Time to answer one StepSize request."
        )
        self._commit_seconds = histogram(
            "store_commit_duration_seconds", "Time to store one group of decisions."
        )
        gauge("open_streams", "Open StepSize streams.", lambda: self.open_streams)
        gauge(
            "loaded_policies",
            "Meta-policies on offer.",
            lambda: sum(not policy.error for policy in policies.describe()),
        )
        gauge("live_runs", "Open runs heard from in the last ten minutes.", self._count_live_runs)
        gauge(
            "unreported_runs",
            "Runs left out by the cap on series.",
            lambda: max(0, len(self._open_runs()) - max_run_series),
        )

    def serve(self, host: str, port: int) -> int:
        """Answer scrapes from background threads; return the port as bound."""
        server, _ = prometheus.start_http_server(port, host, self._registry)
        server.set_app(self._answer)  # The library's own page would lack the runs.
        return int(server.server_port)

    def page(self) -> bytes:
        """Everything, in Prometheus's text format."""
        with self._scraping:
            runs = run_series(self._open_runs(), self._max_run_series)
            return b"".join([prometheus.generate_latest(self._registry), *runs])

    def stored(self, reasons: list[tuple[str, str]], seconds: float) -> None:
        for labels, alike in itertools.groupby(reasons):
            self._decisions(*labels).inc(len(list(alike)))
        self._commit_seconds.observe(seconds)

    def refused(self, code: int) -> None:
        self._errors.labels(STATUS_CODES[code].name).inc()
        if code == DataLossError.code:
            self.store_errors.inc()

    def _answer(self, _: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        start_response("200 OK", list(HEADERS.items()))
        return [self.page()]

    def _count_live_runs(self) -> int:
        now = time.time()
        return sum(is_live(run, now) for run in self._open_runs())

    def _open_runs(self) -> list[HeldRun]:
        return [run for run in self._cache.held() if not run.closed]
