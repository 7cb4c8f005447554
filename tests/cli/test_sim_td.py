import json
import os
import re
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib.image import imread
from prometheus_client.parser import text_string_to_metric_families

from lrpilot.admin import Admin
from lrpilot.cli.main import main
from tests.sim.ray_cluster import ray_cluster
from tests.support import LRPILOT, cli, eventually, free_port, library

SMALL = ("--runs", "3", "--episodes", "40", "--every", "20")


@pytest.fixture
def td(address, tmp_path):
    """Runs the command in this process, which saves loading the compiled code each time."""

    def run(*arguments):
        common = ["sim", "td", *SMALL, "--workers=1", f"--address={address}", f"--out={tmp_path}"]
        return CliRunner().invoke(main, [*common, *arguments], catch_exceptions=False)

    return run


def metrics_port(simulator):
    return int(re.search(r":(\d+)/metrics", simulator.stderr.readline())[1])


def scrape(port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {(s.name, s.labels["rule"]): s.value for family in families for s in family.samples}


def test_it_prints_every_task_and_rule_and_writes_json_and_plots(tmp_path):
    done = cli("sim", "td", "--runs=3", "--episodes=40", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "100%" in done.stderr
    results = json.loads((tmp_path / "results/td.json").read_text())
    assert [task["task"] for task in results["tasks"]] == ["MountainCar", "Pendulum", "FrozenLake"]
    assert results["checkpoints"] == list(range(4, 41, 4))
    for task in results["tasks"]:
        assert len(task["rules"]) == 7
        assert "{mean:.2e} [{low:.2e}, {high:.2e}]".format(**task["lstd"]["final"]) in done.stdout
    assert re.search(r"backoff \(paper\) +rate=0.2 beta=0.6 +(\d )?diverged", done.stdout)
    for plot in ("td-neu.png", "td-rate.png"):
        assert imread(tmp_path / "results" / plot).std() > 0


def test_the_service_holds_a_decision_for_every_episode(td, serve):
    server = serve()
    td("--task=FrozenLake", "--constants=paper", f"--address={server.address}")
    with Admin(server.address) as admin:
        assert [run.latest.decision.step for run in admin.runs()] == [40] * (3 * 4)


def test_the_seed_alone_decides_the_result(td):
    tasks = ("--task=MountainCar", "--task=CartPole-v1", "--json")
    first = td(*tasks).stdout
    assert td(*tasks, "--workers=2").stdout == first
    assert json.loads(td(*tasks, "--seed=1").stdout)["tasks"] != json.loads(first)["tasks"]


def test_a_ray_cluster_gives_the_same_result(td, address, tmp_path):
    library("ray")
    with ray_cluster() as (cluster, environment):
        arguments = ("--task=Pendulum", "--json", f"--ray={cluster}", f"--address={address}")
        done = cli("sim", "td", *SMALL, *arguments, env=environment, cwd=tmp_path)
        logs = Path(environment["HOME"], "session_latest/logs").glob("worker-*")
        assert any(":task_name:_call" in log.read_text() for log in logs), done.stderr
    assert done.stdout == td("--task=Pendulum", "--json").stdout


def test_a_malformed_ray_address_is_named(td):
    library("ray")
    assert "Error: cannot join a Ray cluster at 'nonsense'" in td("--ray=nonsense").stderr


def test_a_written_out_rule_reaches_its_controller(td):
    rule = "backoff:rate=0.5,beta=1"
    results = json.loads(td("--task=FrozenLake", f"--rule={rule}", "--runs=1", "--json").stdout)
    (result,) = results["tasks"][0]["rules"]
    assert result["rule"] == rule
    assert result["rate"][9] == {"mean": 0.05, "low": None, "high": None}


def test_a_task_on_which_every_run_diverges_is_still_reported(td):
    done = td("--task=Pendulum", "--rule=fixed:rate=1e300")
    assert done.exit_code == 0
    assert re.search(r"rate=1e\+300 +diverged", done.stdout)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--task=Nowhere-v0", "Nowhere"),
        ("--task=absent:Env-v0", "absent"),
        ("--rule=slop", "'slop'"),
        ("--rule=slope:rate=0.1", "sigma"),
        ("--rule=fixed:rate=nan", "rate"),
        ("--rule=sloop:rate=0.1", "sloop"),
        ("--rule=kl:rate=0.1", "kl"),
        ("--runs=0", "--runs"),
        ("--seed=-1", "--seed"),
        ("--episodes=1000000", "--every"),
        ("--metrics=9465", "HOST:PORT"),
        (f"--out={__file__}/below", "Not a directory"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(td, argument, cause):
    done = td(argument)
    assert done.exit_code
    assert not done.stdout
    assert re.match(f"Error: .*{cause}", done.stderr.splitlines()[-1])


def test_an_absent_service_is_named(td):
    address = f"127.0.0.1:{free_port()}"
    assert re.search(f"Error: .*{address}", td(f"--address={address}").stderr)


def test_final_metrics_match_the_results_and_wait_for_their_scrape(address, tmp_path):
    command = [*LRPILOT, "sim", "td", *SMALL, "--task=Pendulum", "--constants=paper"]
    command += [f"--address={address}", f"--out={tmp_path}", "--metrics=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as simulator:
        port = metrics_port(simulator)
        next(line for line in simulator.stderr if line.startswith("Waiting"))
        with pytest.raises(subprocess.TimeoutExpired):
            simulator.wait(0.5)
        gauges = scrape(port)
        assert simulator.wait(30) == 0
    fixed, backoff, *_ = json.loads((tmp_path / "td.json").read_text())["tasks"][0]["rules"]
    assert gauges["lrpilot_sim_neu", "fixed (paper)"] == pytest.approx(
        fixed["neu"]["final"]["mean"]
    )
    assert gauges["lrpilot_sim_step_size", "fixed (paper)"] == pytest.approx(0.001)
    assert gauges["lrpilot_sim_progress_ratio", "auto"] == 1
    assert gauges["lrpilot_sim_diverged_runs", "backoff (paper)"] == backoff["neu"]["diverged"] > 0
    assert -2000 < gauges["lrpilot_sim_episode_return", "auto"] < -500


def test_a_terminated_command_leaves_no_worker_and_no_store_behind(tmp_path):
    command = [*LRPILOT, "sim", "td", "--task=FrozenLake", "--workers=2", "--metrics=127.0.0.1:0"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}, "text": True}
    with subprocess.Popen([*command, "--runs=2"], stderr=subprocess.PIPE, **options) as simulator:
        port = metrics_port(simulator)
        eventually(lambda: scrape(port).get(("lrpilot_sim_progress_ratio", "auto")))
        simulator.terminate()
        simulator.communicate(timeout=30)  # Returns once every process has let go of the pipe.
    assert simulator.returncode
    assert not list(tmp_path.glob("lrpilot-*"))
