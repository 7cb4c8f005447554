"""Prometheus metrics. Decisions only bump plain counters; a scrape does the rest."""

import bisect
import heapq
import itertools
import time
from collections import Counter
from collections.abc import Iterator

import grpc
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from lrpilot.server.engine.cache import HeldRun, RunCache
from lrpilot.server.meta.library import PolicyLibrary
from lrpilot.v1.service_pb2 import Decision

STATUS_CODES = {status.value[0]: status for status in grpc.StatusCode}
BUCKETS = (5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
RUN_GAUGES = {
    "step_size": "The rate in the run's latest decision.",
    "step": "The run's latest step.",
    "horizon": "The run's planned number of steps.",
    "phase": "1 while learning, 2 once settled, 3 while diverging.",
    "pinned": "1 while an operator has pinned the rate.",
    "at_floor": "1 while the rate is on the run's lower bound.",
    "silence_seconds": "Time since the run's trainer was last heard from.",
    "diagnostic": "The statistic that the run's controller watches.",
    "threshold": "What the controller compares its diagnostic with.",
    "episode_return": "The last return that the run reported.",
    "loss": "The last loss that the run reported.",
    "kl": "The last KL divergence that the run reported.",
}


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
        self._errors = Counter(dict.fromkeys((3, 5, 8, 9, 11, 13, 14, 16), 0))
        self._commit_seconds = Latencies()
        self.request_seconds = Latencies()
        self.store_errors = 0
        self.open_streams = 0

    def stored(self, reasons: list[tuple[str, str]], seconds: float) -> None:
        for reason in reasons:
            self._decisions[reason] += 1
        self._commit_seconds.observe(seconds)

    def refused(self, code: int) -> None:
        self._errors[code] += 1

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
        yield from self._collect_runs()

    def _collect_runs(self) -> Iterator[Metric]:
        runs = [run for run in self._cache.held() if not run.closed]
        # The newest, and not the last heard from, so that series do not come and go.
        shown = heapq.nlargest(self._max_run_series, runs, key=lambda run: run.key)
        yield GaugeMetricFamily("lrpilot_live_runs", "Open runs held in memory.", len(runs))
        yield GaugeMetricFamily(
            "lrpilot_unreported_runs", "Live runs beyond the cap on series.", len(runs) - len(shown)
        )
        gauges = {
            name: GaugeMetricFamily(f"lrpilot_run_{name}", description)
            for name, description in RUN_GAUGES.items()
        }
        now = time.time()
        for run in shown:
            labels = {"run": run.pilot.spec.name, "run_id": run.id, "controller": run.controller}
            for name, value in _run_values(run, now).items():
                gauges[name].add_sample(gauges[name].name, labels, value)
        yield from gauges.values()


def _run_values(run: HeldRun, now: float) -> dict[str, float]:
    pilot = run.pilot
    decision = Decision.FromString(pilot.decision)
    values = {
        "step_size": decision.rate,
        "step": decision.step,
        "phase": decision.phase,
        "pinned": pilot.pin is not None,
        "at_floor": decision.rate <= pilot.min_rate and not decision.pinned,
        "silence_seconds": max(0.0, now - run.seen),
        **run.signals,
    }
    if pilot.horizon:
        values["horizon"] = pilot.horizon
    for field in ("diagnostic", "threshold"):
        if decision.HasField(field):
            values[field] = getattr(decision, field)
    return values
