"""Times `lrpilot runs` as a user calls it, on small and large stores, and a large scrape.

    python -m benchmarks.run_commands [sizes] [seeds] [scrapes]

Each store has that many short runs, and one run with as many steps as all of those together.
A third holds 100 seeds of 10,000 steps. Filling a large one takes about a minute.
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
import psutil

from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_BATCH
from tests.support import LRPILOT
from tests.support.server import Server

PARTS = ("sizes", "seeds", "scrapes")
SHORT_STEPS = 100
SCRAPED_RUNS = 1000
# A process of its own, because a child's peak memory starts at its parent's.
METER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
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
ARMS, SEEDS, SEED_STEPS = 10, 10, 10_000
NAMES = [f"arm-{index}" for index in range(ARMS)]
SEED_COMMANDS = {
    "list --help": [],
    "list": [],
    "list --all": [],
    "list --label seed=3": [],
    "show arm-0-seed-0": [],
    "compare": NAMES,
    "compare --by seed": NAMES,
    "compare -o arms.png": NAMES,
    "compare --by seed -o seeds.png": NAMES,
}
REPEATS = 3


def open_runs(stub, names):
    options = {"sigma": "0.01", "window": "50"}
    specs = (pb.RunSpec(name=n, controller="slope", options=options, rate=0.1) for n in names)
    return [stub.OpenRun(pb.OpenRunRequest(spec=spec)).run_id for spec in specs]


def open_seeds(stub):
    """On-policy runs, which cool down."""
    spec = {"options": {"learner": "on-policy"}, "rate": 3e-4, "horizon": SEED_STEPS}
    requests = (
        pb.OpenRunRequest(
            run_id=f"{name}-seed-{seed}", spec={"name": name, "labels": {"seed": str(seed)}, **spec}
        )
        for name, seed in itertools.product(NAMES, range(SEEDS))
    )
    return [stub.OpenRun(request).run_id for request in requests]


def train(stub, run_ids, steps):
    """Step the runs side by side, and return their ids."""
    rng = np.random.default_rng(0)
    turns = itertools.product(range(1, steps + 1), run_ids)
    while batch := list(itertools.islice(turns, MAX_BATCH)):
        request = pb.StepSizeRequest()
        for (step, run_id), (a, b, c) in zip(batch, rng.random((len(batch), 3)), strict=False):
            signals = {"distance": a, "episode_return": b, "loss": c, "kl": 0.04 * a}
            request.observations.add(run_id=run_id, step=step, **signals)
        stub.StepSizeOnce(request)
    return run_ids


def time_commands(folder, runs):
    """The cost of each command."""
    server = Server(folder)
    try:
        stub = server.stub()
        run_ids = train(stub, open_runs(stub, ["long"]), runs * SHORT_STEPS)
        sweep = open_runs(stub, [f"sweep-{index}" for index in range(runs)])
        run_ids += train(stub, sweep, SHORT_STEPS)
        for run_id in run_ids:
            stub.CloseRun(pb.CloseRunRequest(run_id=run_id))
        return {
            command: _measure([*command.split(), *more], server, folder)
            for command, more in COMMANDS.items()
        }
    finally:
        server.kill()


def time_seeds(folder, store):
    """The median cost of each command. The service keeps no summaries, so no repeat is quicker."""
    server = Server(folder, store=store)
    try:
        stub = server.stub()
        train(stub, open_seeds(stub), SEED_STEPS)
        return {
            command: np.median(
                [_measure([*command.split(), *more], server, folder) for _ in range(REPEATS)], 0
            )
            for command, more in SEED_COMMANDS.items()
        }
    finally:
        server.kill()


def time_scrapes(folder):
    """Seconds for each scrape, and for each decision made with none or one under way."""
    server = Server(folder)
    try:
        stub = server.stub()
        [run_id, *_] = train(stub, open_runs(stub, map("sweep-{}".format, range(SCRAPED_RUNS))), 50)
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


def _measure(arguments, server, folder):
    """Seconds on the clock, CPU seconds of the command and the server, and peak megabytes."""
    command = [*LRPILOT, "runs", *arguments, "--address", server.address]
    service = psutil.Process(server.process.pid)
    before = sum(service.cpu_times()[:2])
    printed = subprocess.check_output([sys.executable, "-c", METER, *command], cwd=folder)
    seconds, cpu, megabytes = map(float, printed.split())
    return seconds, cpu + sum(service.cpu_times()[:2]) - before, megabytes


def _print_table(columns):
    print(f"| `lrpilot runs` | {' | '.join(columns)} |\n|---{'|---:' * len(columns)}|")
    for command in next(iter(columns.values())):
        costs = (column[command] for column in columns.values())
        cells = ("{:.2f} s ({:.2f}), {:.0f} MB".format(*cost) for cost in costs)
        print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


def _in_a_folder(job, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return job(Path(folder), *arguments)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", "sizes", multiple=True, default=(100, 10_000), show_default=True)
@click.option("--store", help="An empty PostgreSQL database for the seeds, in place of SQLite.")
def main(parts, sizes, store):
    parts = parts or PARTS
    if "sizes" in parts:
        headings = {runs: f"{runs:,} runs; {runs * SHORT_STEPS:,} steps" for runs in sizes}
        _print_table({text: _in_a_folder(time_commands, runs) for runs, text in headings.items()})
    if "seeds" in parts:
        heading = f"{ARMS * SEEDS} runs of {SEED_STEPS:,} steps"
        _print_table({heading: _in_a_folder(time_seeds, store)})
    if "scrapes" in parts:
        for job, seconds in _in_a_folder(time_scrapes).items():
            median, tail = 1000 * np.percentile(seconds, [50, 99])
            print(f"{job}: median {median:.2f} ms, 99th percentile {tail:.2f} ms")


if __name__ == "__main__":
    main()
