"""The simulator's own Prometheus metrics, by experiment, task and rule."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, Gauge, MetricsHandler

GAUGES = {
    "progress_ratio": "The share of the planned work that is done, from 0 to 1.",
    "neu": "The latest norm of the expected TD update: the geometric mean over runs.",
    "episode_return": "The latest return: the mean over runs.",
    "step_size": "The latest step size, averaged over runs.",
    "diverged_runs": "How many runs have diverged.",
}


class SimMetrics:
    """Gauges named lrpilot_sim_*. Setting them is harmless when nothing serves them."""

    def __init__(self, experiment: str) -> None:
        self.experiment = experiment
        self.registry = CollectorRegistry()
        labels = ("experiment", "task", "rule")
        self._gauges = {
            name: Gauge(f"lrpilot_sim_{name}", meaning, labels, registry=self.registry)
            for name, meaning in GAUGES.items()
        }
        self._final = threading.Event()
        self._final_scraped = threading.Event()

    def set(self, task: str, rule: str, **values: float) -> None:
        """Set gauges by their names in GAUGES."""
        for name, value in values.items():
            self._gauges[name].labels(self.experiment, task, rule).set(value)

    @contextmanager
    def serve(self, host: str, port: int) -> Iterator[int]:
        """Serve the gauges over HTTP, and yield the port."""
        final, final_scraped = self._final, self._final_scraped

        class Handler(MetricsHandler):
            registry = self.registry

            def do_GET(self) -> None:
                has_final_values = final.is_set()  # A scrape already under way does not count.
                super().do_GET()
                if has_final_values and self.path.startswith("/metrics"):
                    final_scraped.set()

        try:
            server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise OSError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from error
        with server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield server.server_port
            finally:
                server.shutdown()

    def wait_for_scrape(self, seconds: float) -> bool:
        """Wait until the values as they stand have been scraped; False if the time ran out."""
        self._final.set()
        return self._final_scraped.wait(seconds)
