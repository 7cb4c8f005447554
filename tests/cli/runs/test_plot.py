import math
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrpilot.admin import Admin
from lrpilot.cli.runs.traces import read_traces, thin, thin_with_gaps
from tests.support import library

library("matplotlib")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def figure_of(runs, *references):
    with Admin(runs.server.address) as admin:
        traces = read_traces(admin, [admin.find(reference) for reference in references])
    return library("lrpilot.cli.runs.figure").draw(traces)


def test_cuts_and_pins_are_marked_across_a_resume(runs, tmp_path):
    options = {"sigma": 1, "window": 4, "xi": 2}
    run = runs.start("x", 0, controller="slope", options=options, rate=1)
    for step in range(1, 14):  # Standing still, it is cut each time that its window fills.
        run.step(distance=0.0, episode_return=step)
        if step == 4:
            runs("pin", "x", 0.01)
        if step == 6:
            runs("unpin", "x")
        if step == 9:
            run = runs.start(steps=0, resume=run.state_dict())

    [drawn] = runs.json("plot", "x", "-o", tmp_path / "x.png")["runs"]
    assert (drawn["steps"], drawn["cuts"]) == (13, [4, 8, 12])
    assert drawn["pins"] == [{"first": 5, "last": 6, "rate": 0.01}]
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")

    figure = figure_of(runs, "x")
    rate, _, returns = figure.axes
    assert [panel.get_ylabel() for panel in figure.axes] == ["rate", "diagnostic", "return"]
    [marks] = [line for line in rate.lines if line.get_marker() == "v"]
    assert marks.get_xydata().tolist() == [[4, 0.5], [8, 0.25], [12, 0.125]]
    assert returns.lines[0].get_ydata().tolist() == list(range(1, 14))
    keys = [text.get_text() for text in figure.legends[0].get_texts()]
    assert keys == [f"x ({run.id[:8]})", "cut", "threshold", "pinned", "resumed"]


def test_a_sharp_fall_is_a_cut_and_a_smooth_decay_is_not(runs, tmp_path):
    runs.start("decay", 20, controller="linear", horizon=20)
    runs.start("backoff", 20, controller="backoff")
    adaptive = runs.start("kl", 0, controller="kl", rate=1e-3)
    for kl in (0.01, 0.001, 0.5, 0.01):  # Held, raised, lowered, held.
        adaptive.step(kl=kl)
    drawn = runs.json("plot", "decay", "backoff", "kl", "-o", tmp_path / "x.pdf")["runs"]
    assert [run["cuts"] for run in drawn] == [[], [], [3]]


def test_advice_is_drawn_beside_the_rate_and_told_in_the_legend(runs, tmp_path):
    settings = {"controller": "auto", "learner": "on-policy", "rate": 3e-5, "advise": True}
    run, advice = runs.start("x", 0, labels={"seed": "$\x1b"}, **settings), []
    for _ in range(20):
        run.step(kl=1e-3)
        advice.append(run.advice)
    figure = figure_of(runs, "x")
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[3e-5] * 20, advice]
    [drawn] = runs.json("plot", "x", "-o", tmp_path / "x.png")["runs"]
    key = figure.legends[0].get_texts()[0].get_text()
    assert key == f"x ({run.id[:8]}) seed=$\\x1b: {drawn['advice_summary']}"
    assert "KL suggests about" in key


def test_the_advice_of_two_pins_is_not_joined():
    _, y = thin_with_gaps(np.arange(6.0), np.array([math.nan, 1, 2, math.nan, 3, 4]), 10)
    np.testing.assert_array_equal(y, [1, 2, math.nan, 3, 4])


def test_names_stay_text_in_the_legend(runs, tmp_path):
    names = ["_hidden", r"$\broken{$", "--><svg>&", "two\nlines\u202e", "名前\U000f0000"]
    ids = [runs.start(name).id for name in names]
    runs("plot", *ids, "-o", tmp_path / "x.svg")
    assert ElementTree.parse(tmp_path / "x.svg").getroot().tag.endswith("svg")
    labels = [text.get_text() for text in figure_of(runs, *ids).legends[0].get_texts()]
    assert [label.split(" (")[0] for label in labels[:4]] == [*names[:3], "two\\nlines\\u202e"]


def test_runs_with_extreme_values_can_be_drawn(runs, tmp_path):
    run = runs.start("x", 0, rate=1e-320)
    for value in (0.0, 5e-324, 1.7e308, math.inf, math.nan):
        run.step(loss=value, episode_return=-value, kl=math.nan)
    assert runs.json("plot", "x", "-o", tmp_path / "x.png")["runs"][0]["steps"] == 5


def test_plot_says_why_it_cannot_draw(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs.start("new", 0)
    assert "no steps" in runs.refusal("plot", "new")
    assert ".png" in runs.refusal("plot", "new", "-o", "x.doc")
    for _ in range(100):
        runs.start(steps=0)
    assert "more than 100 runs" in runs.refusal("plot", "--state", "live")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    [line] = runs.refusal("plot", "new").splitlines()
    assert 'pip install ".[sim]"' in line
    assert list(tmp_path.iterdir()) == []


@given(st.lists(st.floats(), max_size=200), st.integers(1, 20))
def test_thinning_keeps_real_points_with_the_ends_and_the_extremes(values, stretches):
    x, y = thin(np.arange(len(values)), np.array(values), stretches)
    finite = [value for value in values if math.isfinite(value)]
    assert len(x) <= 2 * stretches + 2 and list(x) == sorted(set(x))
    assert [values[index] for index in x] == list(y)
    if finite:
        assert (y[0], y[-1], min(y), max(y)) == (finite[0], finite[-1], min(finite), max(finite))
