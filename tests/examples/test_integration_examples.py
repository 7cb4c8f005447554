"""Each example, run as its first lines say, learns, and has every step decided by the service."""

import os
import re
import subprocess
import sys

import pytest

from lrpilot.admin import Admin
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support import ROOT, free_port, library, missing, program

EXAMPLES = ROOT / "examples"


def run(command, address):
    environment = {**os.environ, "LRPILOT_ADDRESS": address, "OMP_NUM_THREADS": "1"}
    environment["no_proxy"] = "127.0.0.1"
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def scores(command, address, name, steps):
    """What the example prints before and after training."""
    result = run(command, address)
    assert result.returncode == 0, result.stderr
    with Admin(address) as admin:
        stored = {(run.latest.decision.step, run.presence) for run in admin.runs(name=name)}
    assert stored == {(steps, PRESENCE_CLOSED)}
    assert "lrpilot:" not in result.stderr
    printed = dict(re.findall(r"^(before|after): (.*)$", result.stdout, re.MULTILINE))
    return float(printed["before"]), float(printed["after"])


def python(file, *libraries):
    for name in libraries:
        library(name)
    return [sys.executable, EXAMPLES / file]


@pytest.fixture
def node():
    command = [program("node"), "--random-seed=1", EXAMPLES / "node" / "trainer.mjs"]
    if not (EXAMPLES / "node" / "node_modules").exists():
        missing("@grpc/grpc-js (run `npm install` in examples/node)")
    return command


def test_numpy_td_learns_the_values(address):
    before, after = scores(python("numpy_td.py", "gymnasium"), address, "mountain-car-td", 600)
    assert after < before / 10


def test_the_pytorch_loop_learns_to_balance(address):
    command = python("torch_policy_gradient.py", "torch", "gymnasium")
    before, after = scores(command, address, "cartpole-reinforce", 50)
    assert before < 40 < 120 < after


def test_ppo_learns_to_balance_from_a_rate_that_is_too_low(address):
    before, after = scores(python("sb3_ppo.py", "stable_baselines3"), address, "cartpole-ppo", 25)
    assert before < 40 < 120 < after


@pytest.mark.parametrize(
    ("name", "framework", "steps"),
    [("cleanrl", "torch", 30), ("skrl", "skrl", 30), ("jax", "gymnax", 40)],
)
def test_other_ppos_learn_to_balance_from_a_rate_too_low(name, framework, steps, address):
    before, after = scores(python(f"{name}_ppo.py", framework), address, f"{name}-ppo", steps)
    assert before < 40 < 120 < after


def test_rsl_rl_learns_to_home_from_a_rate_that_is_too_low(address):
    before, after = scores(python("rsl_rl_ppo.py", "rsl_rl"), address, "rsl-rl-ppo", 40)
    assert before < -1.5 < -0.8 < after


def test_optax_fits_the_function(address):
    command = python("optax_regression.py", "optax")
    before, after = scores(command, address, "optax-regression", 1500)
    assert after < before / 20


def test_the_node_trainer_learns_the_values(node, address):
    before, after = scores(node, address, "node-random-walk", 2000)
    assert after < before / 8


def test_the_node_trainer_names_a_service_that_is_not_there(node):
    address = f"127.0.0.1:{free_port()}"
    result = run(node, address)
    assert result.returncode == 1
    assert result.stderr.startswith(f"lrpilot at {address}: ")
