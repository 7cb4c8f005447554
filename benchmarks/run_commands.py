"""Times `lrpilot runs` as a user calls it, on small and large stores, and a large scrape.

    python -m benchmarks.run_commands

Each store has that many short runs, and one run with as many steps as all of those together.
Filling the large one takes about a minute.
"""

import itertools
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_BATCH
from tests.support import LRPILOT
from tests.support.server import Server

SHORT_STEPS = 100
SCRAPED_RUNS = 1000
# A process of its own, because a child's peak memory starts at its parent's.
METER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
COMMANDS = {
    "list --help": [],
    "list": [],
    "list --all": [],
    "list --all --json": [],
    "list --search sweep-7": [],
    "show long": [],
    "plot long": ["-o", "long.png"],
    "export long": ["-o", "long.csv"],
    "export long --format jsonl": ["-o", "long.jsonl"],
    "export --search sweep": ["-o", "sweep.csv"],
    "delete long": ["--yes"],
    "delete --older-than 0s": ["--yes"],
}


def train(stub, names, steps):
    """Open a run for each name, and step them side by side; return their ids."""
    options = {"sigma": "0.01", "window": "50"}
    specs = (pb.RunSpec(name=n, controller="slope", options=options, rate=0.1) for n in names)
    run_ids = [stub.OpenRun(pb.OpenRunRequest(spec=spec)).run_id for spec in specs]
    rng = np.random.default_rng(0)
    turns = itertools.product(range(1, steps + 1), run_ids)
    while batch := list(itertools.islice(turns, MAX_BATCH)):
        request = pb.StepSizeRequest()
        for (step, run_id), (a, b, c) in zip(batch, rng.random((len(batch), 3)), strict=False):
            request.observations.add(run_id=run_id, step=step, distance=a, episode_return=b, loss=c)
        stub.StepSizeOnce(request)
    return run_ids


def time_commands(folder, runs):
    """Seconds and peak megabytes by command."""
    server = Server(folder)
    try:
        stub = server.stub()
        run_ids = train(stub, ["long"], runs * SHORT_STEPS)
        run_ids += train(stub, [f"sweep-{index}" for index in range(runs)], SHORT_STEPS)
        for run_id in run_ids:
            stub.CloseRun(pb.CloseRunRequest(run_id=run_id))
        return {
            command: _measure([*command.split(), *more], server.address, folder)
            for command, more in COMMANDS.items()
        }
    finally:
        server.kill()


def time_scrapes(folder):
    """Seconds for each scrape, and for each decision made with none or one under way."""
    server = Server(folder)
    try:
        stub = server.stub()
        [run_id, *_] = train(stub, [f"sweep-{index}" for index in range(SCRAPED_RUNS)], 50)
        steps = itertools.count(51)

        def decide():
            observation = pb.Observation(run_id=run_id, step=next(steps), distance=1.0)
            stub.StepSizeOnce(pb.StepSizeRequest(observations=[observation]))

        scrapes = timeit.repeat(server.scrape, number=1, repeat=50)
        alone, beside = [], []
        with ThreadPoolExecutor(1) as scraper:
            for _ in range(100):
                alone += timeit.repeat(decide, number=1, repeat=10)
                scrape = scraper.submit(server.scrape)
                while not scrape.done():
                    beside.append(timeit.timeit(decide, number=1))
        return {
            f"A scrape of {SCRAPED_RUNS:,} runs": scrapes,
            "A decision": alone,
            "A decision during a scrape": beside,
        }
    finally:
        server.kill()


def _measure(arguments, address, folder):
    command = [sys.executable, "-c", METER, *LRPILOT, "runs", *arguments, "--address", address]
    return tuple(map(float, subprocess.check_output(command, cwd=folder).split()))


@click.command(help=__doc__)
@click.option("--runs", "sizes", multiple=True, default=(100, 10_000), show_default=True)
def main(sizes):
    results = []
    for runs in sizes:
        with tempfile.TemporaryDirectory() as folder:
            results.append(time_commands(Path(folder), runs))
    headings = (f"{runs:,} runs; {runs * SHORT_STEPS:,} steps" for runs in sizes)
    print(f"| `lrpilot runs` | {' | '.join(headings)} |\n|---{'|---:' * len(sizes)}|")
    for command in COMMANDS:
        cells = ("{:.2f} s, {:.0f} MB".format(*result[command]) for result in results)
        print(f"| `{command}` | {' | '.join(cells)} |")
    with tempfile.TemporaryDirectory() as folder:
        for job, seconds in time_scrapes(Path(folder)).items():
            median, tail = 1000 * np.percentile(seconds, [50, 99])
            print(f"{job}: median {median:.2f} ms, 99th percentile {tail:.2f} ms")


if __name__ == "__main__":
    main()
