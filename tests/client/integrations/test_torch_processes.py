import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support import library

library("torch")
TRAINER = [sys.executable, str(Path(__file__).with_name("torch_processes.py"))]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def test_training_goes_on_while_a_dataloader_forks_and_its_run_closes_at_exit(address, admin):
    subprocess.run([*TRAINER, address], check=True, timeout=120)
    run = admin.find("forked")
    assert run.latest.decision.step == 12
    assert run.latest.decision.rate == pytest.approx(0.1 * 8 / 20)
    assert run.presence == PRESENCE_CLOSED


@pytest.fixture(scope="module")
def ranks(address, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK}
    processes = [
        subprocess.Popen([*TRAINER, address, rank, folder], stdout=subprocess.PIPE, env=environment)
        for rank in "01"
    ]
    try:
        return [json.loads(process.communicate(timeout=120)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_ranks_share_one_run_and_its_rates(ranks, admin):
    assert ranks[0]["rates"] == pytest.approx([1e-3 * 1.5**step for step in range(1, 5)])
    assert ranks[1]["rates"] == ranks[0]["rates"]
    assert ranks[1]["reason"] == "KL below target"
    assert [run.latest.decision.step for run in admin.runs(name="ranks")] == [2, 4, 4]


@pytest.mark.parametrize("saver", [0, 1])
def test_both_ranks_resume_from_a_checkpoint_that_one_saved_alone(ranks, saver):
    assert [rank[f"resumed from {saver}"] for rank in ranks] == [ranks[0]["rates"][2:]] * 2


def test_a_failure_on_the_first_rank_reaches_the_other(ranks):
    assert all("no such" in rank["error"] for rank in ranks)


def test_ranks_can_have_runs_of_their_own(ranks):
    assert [rank["alone"] for rank in ranks] == [1, 2]


def test_every_rank_refuses_to_average_a_sharded_model(ranks):
    assert all("sharded" in rank["average"] for rank in ranks)
