import math
import subprocess
import sys

import numpy as np
import pytest

from lrpilot.admin import Admin
from lrpilot.cli.runs.experiments import read_experiments
from lrpilot.cli.runs.selection import Filters
from tests.support import library

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
MARGIN = 4.302653 / math.sqrt(3)  # Of three values with a deviation of 1.


def compared(runs, *arguments):
    return runs.json("compare", *arguments)["experiments"]


def seeds(runs, *arguments):
    return [[run["id"] for run in each["runs"]] for each in compared(runs, *arguments)]


def figure_of(runs, *names, by=()):
    with Admin(runs.server.address) as admin:
        everything = Filters(None, None, None, None, ())
        experiments = read_experiments(admin, names, everything, by, curves=True)
    return library("lrpilot.cli.runs.bands").draw(experiments)


def test_each_experiment_has_its_seeds_final_return_and_settled_rate(runs):
    for final, rate in ((9, 0.01), (10, 0.1), (11, 1.0)):
        runs.seed("b", [0] * 5 + [final] * 10, rate=rate)
    runs.start("a", 0).step(loss=2.5)
    b, a = compared(runs, "b", "a", "b")
    assert (b["name"], b["seeds"], b["final_loss"]) == ("b", 3, None)
    assert b["final_return"] == pytest.approx({"mean": 10, "low": 10 - MARGIN, "high": 10 + MARGIN})
    assert b["settled_rate"]["mean"] == pytest.approx(0.1)
    assert a["final_loss"] == {"mean": 2.5, "low": None, "high": None}
    assert [" ".join(line.split()) for line in runs("compare", "b", "a").splitlines()[1:]] == [
        "3 15 10 [7.516, 12.48] - 0.1 [0.000328, 30.49] b",
        "1 (1 open) 1 - 2.5 0.5 a",
    ]


def test_labels_split_and_filter_experiments(runs):
    ids = {size: runs.seed("x", [1], labels={"size": size}).id for size in (128, "big", 32, None)}
    again = runs.seed("x", [1], labels={"size": 32, "seed": 1}).id
    other = runs.seed("w", [1], labels={"size": 32}).id
    assert seeds(runs, "x", "--by", "size") == [
        [ids[32], again],
        *([ids[size]] for size in (128, "big", None)),
    ]
    assert compared(runs, "x", "--by", "size", "--by", "seed")[0]["labels"] == {
        "size": "32",
        "seed": "1",
    }
    assert runs("compare", "x", "--by", "size").endswith("x no size\n")
    assert seeds(runs, "x", "--label", "size=32") == [[ids[32], again]]
    assert seeds(runs, "--label", "size=32") == [[other], [ids[32], again]]


def test_a_resumed_run_counts_once_with_the_steps_that_it_inherited(runs):
    crashed = runs.start("x", 0)
    for _ in range(8):
        crashed.step(episode_return=10)
    checkpoint = crashed.state_dict()
    crashed.step(episode_return=-1000)
    runs.start(resume=checkpoint)  # It crashed again before its next checkpoint.
    middle = runs.seed(None, [20], resume=checkpoint, labels={"job": 2})
    last = runs.seed(None, [30], resume=middle.state_dict(), labels={"job": 3})
    runs.start(steps=0, resume=last.state_dict())
    [experiment] = compared(runs, "x")
    assert [run["id"] for run in experiment["runs"]] == [last.id]
    assert experiment["final_return"]["mean"] == pytest.approx(13)
    assert "no runs" in runs.refusal("compare", "x", "--label", "job=2")


def test_branches_of_one_checkpoint_are_told_apart_by_a_label(runs):
    checkpoint = runs.seed("x", [1]).state_dict()
    forks = [runs.seed(None, [1], resume=checkpoint, labels={"arm": arm}).id for arm in "ab"]
    assert seeds(runs, "x", "--by", "arm") == [[fork] for fork in forks]


def test_seeds_that_diverged_or_reported_nothing_are_not_hidden(runs):
    for loss in (1.0, 2.0, math.nan):
        runs.start("x", 0).step(loss=loss)
    runs.start("x", 0).step(episode_return=7)
    line = runs("compare", "x").splitlines()[1]
    assert "7 (of 1)" in line and "nan (1 diverged)" in line


def test_compare_says_what_it_cannot_find(runs):
    runs.seed("x", [1])
    runs.start("new", 0)
    assert "'typo'" in runs.refusal("compare", "x", "typo")
    assert "'new' have steps" in runs.refusal("compare", "new")
    assert "label 'sed'" in runs.refusal("compare", "x", "--by", "sed")
    assert "no runs match" in runs.refusal("compare", "--search", "z")
    assert "names" in runs.refusal("compare")
    assert "either" in runs.refusal("compare", "x", "--name", "y")


def test_the_table_needs_no_extra(runs):
    runs.seed("x", [1]), runs.seed("x", [2])
    hide = "import sys; sys.modules.update(scipy=None, matplotlib=None)"
    script = f"{hide}; from lrpilot.cli.main import main; main()"
    command = ["runs", "compare", "x", "--address", runs.server.address]
    assert b"1.5 [-4.853, 7.853]" in subprocess.check_output(
        [sys.executable, "-c", script, *command]
    )


def test_the_plot_has_each_mean_in_its_band(runs, tmp_path):
    library("matplotlib")
    for offset in (-1, 0, 1):
        runs.seed("_x", np.arange(1, 101) + offset, labels={"a": "$\\b{$\n"})
    out = tmp_path / "x.png"
    assert runs.json("compare", "_x", "--by", "a", "-o", out)["file"] == str(out)
    assert out.read_bytes().startswith(b"\x89PNG")

    figure = figure_of(runs, "_x", by=["a"])
    returns, rate = figure.axes
    steps, means = returns.lines[0].get_data()
    assert means == pytest.approx(steps) and (steps[0], steps[-1]) == (1.5, 99.5)
    x, y = returns.collections[0].get_paths()[0].vertices.T
    assert abs(y - x) == pytest.approx(MARGIN)
    assert rate.lines[0].get_ydata() == pytest.approx(0.5)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_x a=$\\b{$\\n"]


def test_extreme_values_can_be_compared_and_drawn(runs, tmp_path):
    library("matplotlib")
    for rate, sign in ((1e-320, 1), (1e300, -1)):
        run = runs.start("x", 0, rate=rate)
        for value in (0.0, 5e-324, math.inf, math.nan, 1.7e308):
            run.step(loss=value, episode_return=sign * value)
    runs.start("silent")
    assert len(compared(runs, "x", "silent", "-o", tmp_path / "x.svg")) == 2
