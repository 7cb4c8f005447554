"""How long a user waits before anything happens."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.row import Row
from tests.support import LRPILOT
from tests.support.server import Server


def start_up() -> Iterator[Row]:
    def command(*arguments: str) -> Callable[[], float]:
        def timed() -> float:
            began = time.perf_counter()
            subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - began

        return timed

    cases = {
        "Python alone": (command(sys.executable, "-c", "pass"), None),
        "import lrpilot": (command(sys.executable, "-c", "import lrpilot"), 0.3),
        "lrpilot --help": (command(*LRPILOT, "--help"), 0.5),
        "lrpilot serve, until healthy": (_until_healthy, 1.5),
    }
    rounds = [[measure() for measure, _ in cases.values()] for _ in range(7)]
    for (case, (_, target)), times in zip(cases.items(), zip(*rounds, strict=True), strict=True):
        yield Row(case, statistics.median(times), "s", at_most=target)


def _until_healthy() -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        server = Server(Path(folder))
        assert server.healthy()
        taken = time.perf_counter() - began
        server.kill()
    return taken
