import json

import pytest

from lrpilot.admin import Admin
from lrpilot.cli import sim_pg
from lrpilot.sim.metrics import SimMetrics
from lrpilot.sim.parallel import Workers
from lrpilot.sim.pg.experiment import Contest
from lrpilot.sim.pg.tasks import FAMILIES
from tests.support import cli


@pytest.mark.parametrize("task", sim_pg.SMALL_TASKS)
def test_each_shipped_policy_beats_the_tuned_fixed_step(address, tmp_path, task):
    contest = Contest.of(
        FAMILIES[task], address, baselines=["fixed"], seed=7, tuning_contexts=24, test_contexts=100
    )
    metrics = SimMetrics("pg")
    (result,) = sim_pg.run_experiment([contest], Workers(1), metrics, tmp_path).tasks
    fqi = result.rules[0]
    assert fqi.mean_return.over_fixed.low > 0
    assert fqi.final_return.share_of_best_gain > 0.99

    def gauge(name, rule):
        labels = {"experiment": "pg", "task": task, "rule": rule}
        return metrics.registry.get_sample_value(f"lrpilot_sim_{name}", labels)

    assert gauge("episode_return", "fqi") == fqi.final_return.value.mean
    assert gauge("progress_ratio", "fqi") == gauge("progress_ratio", "fixed") == 1


def test_the_command_asks_the_service_and_gives_one_result_for_any_workers(serve, tmp_path):
    address = serve().address
    small = ["sim", "pg", "--task", "minigolf", "--contexts", 3, "--tuning-contexts", 1]
    alone = cli(*small, "--workers", 1, "--json", "--out", tmp_path / "a", "--address", address)
    table = cli(*small, "--workers", 2, "--out", tmp_path / "b").stdout
    result = json.loads(alone.stdout)
    assert result == json.loads((tmp_path / "b/pg.json").read_text())

    rules = result["tasks"][0]["rules"]
    assert len(rules) == 8
    for rule in rules:
        assert f"{rule['final_return']['value']['mean']:#.3g}" in table
    for plot in ("pg-return.png", "pg-step.png"):
        assert (tmp_path / "a" / plot).read_bytes().startswith(b"\x89PNG")
    with Admin(address) as admin:
        runs = [run.run_id for run in admin.runs(name="minigolf/fqi")]
        first_rates = [chunk.steps[0].decision.rate for chunk in admin.history(runs)]
    assert rules[0]["step_sizes"][0]["mean"] == pytest.approx(sum(first_rates) / 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--task", "chess"], "unknown task 'chess'"),
        (["--baseline", "magic"], "unknown baseline 'magic'"),
        (["--policy", "absent"], "no policy 'absent'"),
        (["--task", "minigolf", "--policy", "cartpole"], "serves only the family"),
        (["--update-rule", "plain"], "trained for the update rule"),
    ],
)
def test_bad_input_gets_one_line(address, tmp_path, arguments, cause):
    result = cli("sim", "pg", *arguments, "--workers", 1, "--address", address, "--out", tmp_path)
    assert result.returncode
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
