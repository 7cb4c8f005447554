import json
import re
import sys
from subprocess import run

import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.core.meta import policy_file
from tests.core.meta.on_policy_toy import HORIZON, RIGHT, learn
from tests.core.meta.toy import UPDATES, climb, stump
from tests.support import ROOT, cli


def explore(address, name, seeds, size=2, **options):
    for seed in seeds:
        options = {"low": 0, "high": 0.6, **options}
        with lrpilot.start(
            name, rate=0.1, controller="explore", options=options, address=address
        ) as explorer:
            climb(seed, explorer.step, size=size)


def train(address, name, out, *arguments):
    return cli("policy", "train", "--runs", name, "--out", out, "--address", address, *arguments)


def test_simulated_runs_give_a_validated_policy_that_is_served_at_once(serve, tmp_path):
    address = serve("--policies", tmp_path).address
    collect = ["--task", "minigolf", "--name", "putts", "--runs", 60, "--update-rule", "plain"]
    stored = cli("policy", "collect", *collect, "--address", address, "--json")
    assert json.loads(stored.stdout) == {"name": "putts", "runs": 60, "transitions": 1200}

    options = ["--recipe", "poster", "--iterations", 2, "--trees", 5, "--json"]
    made = json.loads(train(address, "putts", tmp_path / "mine.npz", *options).stdout)
    facts = made["provenance"]
    assert (made["update_rule"], made["observation"]["kind"]) == ("plain gradient", "poster")
    assert (facts["runs"], facts["transitions"], facts["settings"]["trees"]) == (60, 1200, 5)
    returns = facts["validation"]["mean_return_by_iteration"]
    assert (len(returns), returns[facts["iteration"] - 1]) == (2, max(returns))

    listed = json.loads(cli("policy", "list", "--address", address, "--json").stdout)
    assert [entry["digest"] for entry in listed if entry["name"] == "mine"] == [made["digest"]]
    with Admin(address) as admin:
        assert {stored.spec.name for stored in admin.runs()} == {"putts"}


def test_collecting_again_adds_runs_in_new_contexts(address):
    for _ in range(2):
        arguments = [
            "--task",
            "minigolf",
            "--name",
            "collected twice",
            "--runs",
            2,
            "--address",
            address,
        ]
        cli("policy", "collect", *arguments, "--workers", 1)
    with Admin(address) as admin:
        history = admin.history(stored.run_id for stored in admin.runs(name="collected twice"))
        assert len({tuple(chunk.steps[0].observation.context) for chunk in history}) == 4


def test_a_trainers_own_runs_are_learned_from_at_the_rates_that_it_applied(address, tmp_path):
    for seed in range(20):
        options = {"low": 10, "high": 60, "update_rule": "mine"}
        with lrpilot.start(
            "scaled", rate=10, controller="explore", options=options, address=address
        ) as explorer:

            def hundredth(**signals):
                return explorer.step(applied_rate=explorer.rate / 100, **signals) / 100

            climb(seed, hundredth)
    made = json.loads(train(address, "scaled", tmp_path / "a.npz", "--json").stdout)
    assert 0.1 <= made["steps"][0] < made["steps"][-1] <= 0.6
    assert made["update_rule"] == "mine"
    assert (made["provenance"]["iteration"], made["provenance"]["transitions"]) == (3, 20 * UPDATES)


@pytest.mark.parametrize(
    ("name", "groups", "cause"),
    [
        ("none", [], "no explore runs named 'none'"),
        ("few", [(2, {})], "at least 100 from 10"),
        ("shapes", [(15, {}), (2, {"size": 3})], "mixed shapes"),
        ("rules", [(15, {}), (2, {"update_rule": "adam"})], "update_rule options include"),
        ("one seed", [(15, {"seed": 1})], "a seed of its own"),
    ],
)
def test_unusable_runs_get_one_line_and_leave_the_file(address, tmp_path, name, groups, cause):
    for count, options in groups:
        explore(address, name, range(count), **options)
    (tmp_path / "a.npz").write_text("earlier")
    result = train(address, name, tmp_path / "a.npz")
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert (tmp_path / "a.npz").read_text() == "earlier"


def test_the_list_names_refused_files_and_keeps_text_as_text(serve, tmp_path):
    policy_file.write(stump(update_rule="[red]\x1b[2J"), tmp_path / "good.npz")
    (tmp_path / "bad.npz").write_text("?")
    shown = cli("policy", "list", "--address", serve("--policies", tmp_path).address).stdout
    assert re.search(r"good +\[red\]\\x1b\[2J +gradient\[2\]", shown)
    assert "'bad.npz' is refused" in shown


def test_the_recipe_follows_from_the_runs_and_no_other_is_taken(address, tmp_path):
    for seed in range(30):
        with lrpilot.start(
            "scaled runs", rate=RIGHT, controller="explore", horizon=HORIZON, address=address
        ) as explorer:
            learn(seed, explorer.step)
    out = tmp_path / "a.npz"
    made = json.loads(train(address, "scaled runs", out, "--json").stdout)
    assert (made["version"], made["observation"]["kind"]) == (2, "on-policy")
    assert (
        "explored with the options" in train(address, "scaled runs", out, "--recipe", "rich").stderr
    )
    assert "no iterations" in train(address, "scaled runs", out, "--iterations", 3).stderr
    explore(address, "scaled runs", [0])
    assert "the runs are mixed: 1 of 31" in train(address, "scaled runs", out).stderr


@pytest.mark.parametrize("name", ["meta_policy", "meta_policy_ppo"])
def test_each_example_beats_its_baseline_on_a_family_of_its_own(name):
    example = [sys.executable, ROOT / f"examples/{name}.py"]
    printed = run(example, capture_output=True, text=True, check=True).stdout
    lead, margin = map(float, re.search(r"lead: (\S+) ± (\S+)", printed).groups())
    assert lead > margin
