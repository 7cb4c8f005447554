import json

import pytest
from click.testing import CliRunner

from lrpilot.admin import Admin
from lrpilot.cli import sim_deep
from lrpilot.cli.main import main
from lrpilot.sim.metrics import SimMetrics
from lrpilot.sim.parallel import Workers
from tests.support import cli, library

library("gymnax")


def test_the_service_gives_every_rate_and_the_result_is_the_same_for_any_workers(serve, tmp_path):
    from lrpilot.sim.deep.experiment import plan

    address, metrics = serve().address, SimMetrics("deep")
    trials = plan("a2c", ["cartpole"], ["linear:rate=0.01"], range(2), 10, None, 8)
    (result,) = sim_deep.run_experiment(trials, address, Workers(1), metrics, tmp_path / "a").cases
    (rule,) = result.rules
    rates = [0.001 * left for left in range(10, 0, -1)]
    assert [rate.mean for rate in rule.rates] == pytest.approx(rates)
    assert 15 < result.random_return < 30
    with Admin(address) as admin:
        runs = [run.run_id for run in admin.runs(name="a2c/cartpole/linear:rate=0.01")]
        steps = [past.observation for chunk in admin.history(runs) for past in chunk.steps]
    assert [step.applied_rate for step in steps] == pytest.approx(2 * rates)
    assert all(step.kl > 0 for step in steps)

    labels = {"experiment": "deep", "task": "cartpole", "rule": "linear:rate=0.01"}
    gauges = {"progress_ratio": 1, "step_size": 0.001, "episode_return": rule.final_return.mean}
    for name, value in gauges.items():
        served = metrics.registry.get_sample_value(f"lrpilot_sim_{name}", labels)
        assert served == pytest.approx(value)

    same = "--algorithm=a2c --task=cartpole --rule=linear:rate=0.01 --runs=2 --length=10 --width=8"
    table = cli("sim", "deep", *same.split(), "--workers=2", "--out", tmp_path / "b").stdout
    assert f"{rule.final_return:.1f}" in table
    alone, shared = (json.loads((tmp_path / part / "deep.json").read_text()) for part in "ab")
    assert alone == shared
    for plot in ("deep-return.png", "deep-rate.png"):
        assert (tmp_path / "b" / plot).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--task=chess", "ppo has no task 'chess'"),
        ("--algorithm=dqn --task=pendulum", "dqn has no task 'pendulum'; choose from cartpole"),
        ("--batch=100", "batch must be a multiple of 16"),
        ("--algorithm=sac --length=75", "length must be a multiple of 50"),
        ("--rule=auto:fast", "is not written like"),
        ("--seed=99999999", "--seed must be under"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause):
    result = CliRunner().invoke(main, ["sim", "deep", *arguments.split()])
    assert result.exit_code
    assert cause in result.output.splitlines()[-1]
