import os
import time

import pytest

from lrpilot.sim.parallel import Workers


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
