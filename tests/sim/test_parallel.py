import os
import subprocess
import sys
import time

import pytest

from lrpilot import LrpilotError
from lrpilot.sim.parallel import Workers
from tests.sim.ray_cluster import ray_cluster
from tests.support import eventually, library

ON_RAY = """
import os, pathlib, sys
from lrpilot.sim.parallel import Workers

died = pathlib.Path(sys.argv[2])

def die_once(job, report):
    if job == 2 and not died.exists():
        died.touch()
        os._exit(1)
    report(job)
    return job**2

workers, reports = Workers(ray=sys.argv[1]), []
with workers.joined():
    squares = workers.map(die_once, [1, 2, 3], reports.append)
    sys.stdin.read()
    try:
        workers.map(lambda job, report: 1 / job, [1, 0])
    except ZeroDivisionError as error:
        failure = error
print(squares, sorted(reports), failure)
"""


@pytest.mark.parametrize("count", [1, 2])
def test_results_keep_the_jobs_order_and_every_report_arrives(count):
    def square(job, report):
        time.sleep(0.05 * (job == 1))
        report(-job)
        return job**2

    reports = []
    assert Workers(count).map(square, [1, 2, 3], reports.append) == [1, 4, 9]
    assert sorted(reports) == [-3, -2, -1]


def test_jobs_run_at_once_and_are_heard_from_before_they_end(tmp_path):
    def wait_for_the_other(job, report):
        report(job)
        while not (tmp_path / str(1 - job)).exists():
            time.sleep(0.01)
        return os.getpid()

    pids = Workers(2).map(wait_for_the_other, [0, 1], lambda job: (tmp_path / str(job)).touch())
    assert len({os.getpid(), *pids}) == 3


def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Workers(2).map(lambda job, report: 1 / job, [1, 0])


def test_a_dead_local_worker_is_named():
    with pytest.raises(LrpilotError, match="a worker process died"):
        Workers(2).map(lambda job, report: os._exit(1), [0, 1])


def test_ray_reruns_a_job_whose_process_died_and_keeps_its_notice_off_the_results(tmp_path):
    library("ray")
    notices = tmp_path / "stderr"
    with ray_cluster() as (cluster, environment), notices.open("w") as stderr:
        command = [sys.executable, "-c", ON_RAY, cluster, tmp_path / "died"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as driver:
            eventually(lambda: "A worker died" in notices.read_text(), seconds=120)
            printed, _ = driver.communicate(timeout=120)
    assert printed == "[1, 4, 9] [1, 2, 3] division by zero\n"
