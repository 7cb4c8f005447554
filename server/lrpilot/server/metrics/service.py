"""The service's own counters, and the page that a scrape gets."""

import bisect
import itertools
import time
from collections import Counter
from collections.abc import Iterator

import grpc
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from lrpilot.core.errors import BY_STATUS, DataLossError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.cache import HeldRun, RunCache
from lrpilot.server.metrics.endpoint import serve_page
from lrpilot.server.metrics.runs import is_live, run_series

STATUS_CODES = {status.value[0]: status for status in grpc.StatusCode}
BUCKETS = (5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Latencies:
    """A histogram for one writing thread, without the lock of prometheus_client's."""

    def __init__(self) -> None:
        self._counts = [0] * (len(BUCKETS) + 1)
        self._sum = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect.bisect_left(BUCKETS, seconds)] += 1
        self._sum += seconds

    def family(self, name: str, description: str) -> Metric:
        bounds = [*map(str, BUCKETS), "+Inf"]
        buckets = list(zip(bounds, itertools.accumulate(self._counts), strict=True))
        return HistogramMetricFamily(name, description, buckets, self._sum)


class Metrics(Collector):
    def __init__(self, cache: RunCache, policies: PolicyLibrary, max_run_series: int) -> None:
        self._cache = cache
        self._policies = policies
        self._max_run_series = max_run_series
        self._decisions: Counter[tuple[str, str]] = Counter()
        # Each starts at 0, or Prometheus would not see its first rise.
        self._errors = Counter(dict.fromkeys(BY_STATUS, 0))
        self._commit_seconds = Latencies()
        self.request_seconds = Latencies()
        self.store_errors = 0
        self.open_streams = 0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(namespace="lrpilot", registry=self._registry)

    def serve(self, host: str, port: int) -> int:
        """Answer scrapes from background threads; return the port as bound."""
        return serve_page(host, port, self.page)

    def page(self) -> list[bytes]:
        """Everything in Prometheus's text format, in parts."""
        runs = run_series(self._open_runs(), self._max_run_series)
        return [generate_latest(self._registry), *runs]

    def stored(self, reasons: list[tuple[str, str]], seconds: float) -> None:
        for reason in reasons:
            self._decisions[reason] += 1
        self._commit_seconds.observe(seconds)

    def refused(self, code: int) -> None:
        self._errors[code] += 1
        self.store_errors += code == DataLossError.code

    def collect(self) -> Iterator[Metric]:
        decisions = CounterMetricFamily(
            "lrpilot_decisions", "Decisions stored.", labels=["controller", "reason"]
        )
        for labels, count in dict(self._decisions).items():
            decisions.add_metric(labels, count)
        yield decisions
        errors = CounterMetricFamily(
            "lrpilot_errors", "Calls and observations refused, by gRPC status.", labels=["code"]
        )
        for code, count in dict(self._errors).items():
            errors.add_metric([STATUS_CODES[code].name], count)
        yield errors
        yield CounterMetricFamily(
            "lrpilot_store_errors", "Failed uses and checks of the store.", self.store_errors
        )
        yield self.request_seconds.family(
            "lrpilot_decision_duration_seconds", "Time to answer one StepSize request."
        )
        yield self._commit_seconds.family(
            "lrpilot_store_commit_duration_seconds", "Time to store one group of decisions."
        )
        yield GaugeMetricFamily("lrpilot_open_streams", "Open StepSize streams.", self.open_streams)
        loaded = sum(not policy.error for policy in self._policies.describe())
        yield GaugeMetricFamily("lrpilot_loaded_policies", "Meta-policies on offer.", loaded)
        runs, now = self._open_runs(), time.time()
        live = sum(is_live(run, now) for run in runs)
        yield GaugeMetricFamily(
            "lrpilot_live_runs", "Open runs heard from in the last ten minutes.", live
        )
        unreported = max(0, len(runs) - self._max_run_series)
        yield GaugeMetricFamily(
            "lrpilot_unreported_runs", "Runs left out by the cap on series.", unreported
        )

    def _open_runs(self) -> list[HeldRun]:
        return [run for run in self._cache.held() if not run.closed]
