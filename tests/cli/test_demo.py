import json

from tests.support import cli


def test_the_demo_trains_every_task_and_shows_the_comparison(tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    td = json.loads((tmp_path / "results/td.json").read_text())
    assert [task["task"] for task in td["tasks"]] == ["MountainCar", "Pendulum", "FrozenLake"]
    for task in td["tasks"]:
        final = {rule["rule"]: rule["neu"]["final"]["mean"] for rule in task["rules"]}
        assert task["lstd"]["final"]["mean"] < final["slope (tuned)"] < final["fixed (tuned)"]
        assert f"{final['auto']:.2e}" in done.stdout
    assert "fqi" in done.stdout
    plots = {plot.name for plot in (tmp_path / "results").glob("*.png")}
    assert plots == {"td-neu.png", "td-rate.png", "pg-return.png", "pg-step.png"}
