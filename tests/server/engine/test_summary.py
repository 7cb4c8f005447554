"""Summaries of runs that real controllers made, on both stores."""

import itertools
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.server.engine.catalog import Catalog
from lrpilot.server.engine.timeline import timeline
from lrpilot.server.store import open_store
from lrpilot.server.store.records import Append, Origin
from lrpilot.v1 import service_pb2 as pb
from tests.support import ROOT


class Runs:
    def __init__(self, store):
        self.store, self.pilots, self.rates = store, {}, {}

    def add(self, run_id, steps, report=lambda step, pilot: {}, *, parent="", **spec):
        """`report` gives a step's signals. A branch goes on from its parent's last step."""
        pilot = self.pilots.get(parent) or Pilot(pb.RunSpec(**{"rate": 0.5, **spec}), POLICIES)
        self.pilots[run_id], parent_step, rows = pilot, pilot.step, []
        for step in steps:
            pilot.advance(pb.Observation(step=step, **report(step, pilot)), pb.Decision())
            rows.append((step, pilot.observation, pilot.decision))
            self.rates[step] = pilot.rate
        stored = pilot.spec.SerializeToString()
        origin = Origin(run_id, "", "", stored, stored, parent, parent_step, 0.0)
        self.store.create(origin, None, Append(0, 0, pilot.step, rows, (0, pilot.snapshot())))
        return self.summaries(run_id, timeline=True, curves=True)[0]

    def summaries(self, *run_ids, **parts):
        request = pb.SummarizeRunsRequest(run_ids=run_ids, **parts)
        responses = Catalog(self.store).summarize_runs(request)
        return [summary for response in responses for summary in response.summaries]


POLICIES = PolicyLibrary()
ON_POLICY = {"options": {"learner": "on-policy"}, "rate": 1e-5}


@pytest.fixture
def runs(location):
    store = open_store(location)
    yield Runs(store)
    store.close()


def through(last, first=1):
    return range(first, last + 1)


def kl_at_home_at_4e_4(step, pilot):
    return {"kl": 0.02 * pilot.rate / 4e-4}


@pytest.mark.parametrize(
    ("steps", "recent"),
    [
        (through(3), [1, 3]),
        (through(40), [31, 40]),
        (through(700), [631, 700]),
        (through(3000), [2901, 3000]),
        (range(1000, 100_001, 1000), [91_000, 100_000]),
    ],
)
def test_the_last_tenth_is_recent_within_limits(runs, steps, recent):
    summary = runs.add("x", steps, lambda step, _: {"episode_return": step}, controller="constant")
    assert dict(summary.recent) == {"episode_return": pytest.approx(np.mean(recent))}


@pytest.mark.parametrize(
    ("signal", "values", "mean"),
    [
        ("episode_return", [2, math.nan, 4, math.nan], 3),
        ("episode_return", [1, 7] + [math.nan] * 50, 7),
        ("loss", [2, math.nan, math.inf, 4], 3),
        ("loss", [2, 4, math.inf], math.inf),
        ("loss", [1.5e308] * 2, 1.5e308),
    ],
)
def test_the_recent_mean_passes_over_gaps_but_not_a_divergence(runs, signal, values, mean):
    summary = runs.add("x", through(len(values)), lambda step, _: {signal: values[step - 1]})
    assert dict(summary.recent) == {signal: mean}


def test_a_rare_return_is_found_behind_a_loss_at_every_step(runs):
    def report(step, _):
        return {"loss": step} | ({"episode_return": step} if step % 200 == 50 else {})

    summary = runs.add("x", through(4000), report, controller="constant")
    assert dict(summary.recent) == pytest.approx({"episode_return": 3750, "loss": 3950.5})


@pytest.mark.parametrize(("horizon", "last"), [(40, 40), (3000, 3000), (3000, 2500), (0, 300)])
def test_an_on_policy_run_settles_where_its_kl_is_on_target(runs, horizon, last):
    summary = runs.add("x", through(last), kl_at_home_at_4e_4, horizon=horizon, **ON_POLICY)
    assert summary.settled_rate == pytest.approx(4e-4, rel=0.05)


def test_a_run_that_scales_auto_settles_before_its_cooldown_too(runs):
    explorer = {"controller": "explore", "options": {"seed": "0"}, "rate": 4e-4, "horizon": 200}
    summary = runs.add("x", through(200), kl_at_home_at_4e_4, **explorer)
    assert summary.settled_rate == pytest.approx(runs.rates[95])


def test_a_floor_or_a_pin_in_the_cooldown_is_not_the_settled_rate(runs):
    def report(step, pilot):
        pilot.set_pin(3e-3 if 700 < step < 800 else 0)
        return kl_at_home_at_4e_4(step, pilot)

    summary = runs.add("x", through(1000), report, horizon=1000, min_rate=1e-4, **ON_POLICY)
    assert (runs.rates[750], runs.rates[1000]) == (3e-3, 1e-4)
    assert summary.settled_rate == pytest.approx(4e-4, rel=0.05)


def test_a_run_resumed_in_its_cooldown_settled_in_its_parent(runs):
    runs.add("parent", through(180), kl_at_home_at_4e_4, horizon=200, **ON_POLICY)
    summary = runs.add("x", through(200, 181), kl_at_home_at_4e_4, parent="parent")
    assert summary.settled_rate == pytest.approx(4e-4, rel=0.05)
    assert summary.timeline[0].first_step == 1
    runs.store.delete(runs.store.load("parent").head)
    assert not runs.summaries("x")[0].HasField("settled_rate")


def test_a_longer_horizon_lets_a_run_settle_again(runs):
    runs.add("parent", through(100), kl_at_home_at_4e_4, horizon=100, **ON_POLICY)

    def report(step, pilot):
        return {"kl": 0.02 * pilot.rate / 1e-4, "horizon": 900}

    summary = runs.add("x", through(900, 101), report, parent="parent")
    assert summary.settled_rate == pytest.approx(1e-4, rel=0.05)


def test_a_supervised_run_settles_on_its_peak_unless_that_proved_unstable(runs):
    def settled(run_id, late_estimate):
        def report(step, _):
            return {"rate_estimate": 8e-3 if step < 300 else late_estimate(step)}

        spec = {"options": {"learner": "supervised"}, "rate": 1e-4, "horizon": 1000}
        return runs.add(run_id, through(1000), report, **spec).settled_rate

    assert settled("calm", lambda step: 0.012 if step > 700 else 1e-3) == max(runs.rates.values())
    assert settled("halved", lambda step: -1 if step < 302 else 1e-3) == 2e-3


@pytest.mark.parametrize("longer", [{}, {"horizon": 9000}])
def test_a_linear_learner_settles_on_the_rate_that_it_decays_from(runs, longer):
    rng, theta, anchors = np.random.default_rng(0), np.zeros(8), {}

    def report(step, pilot):
        anchor = anchors.setdefault(pb.Decision.FromString(pilot.decision).anchor, theta.copy())
        move = pilot.rate * (rng.normal(3, 1, 8) - theta)
        theta[:] += move
        lengths = {"moved": np.linalg.norm(move), "distance": np.linalg.norm(theta - anchor)}
        return lengths | (longer if step > 3000 else {})

    spec = {"options": {"learner": "linear"}, "rate": 0.1, "horizon": 4000}
    summary = runs.add("x", through(4000), report, **spec)
    decay = pb.Decision.FromString(runs.pilots["x"].decision).settled_since
    assert summary.settled_rate == runs.rates[decay - 1] > 10 * runs.rates[4000]


def test_schedules_settle_on_their_peak_or_their_recent_rate(runs):
    def own_schedule(step, _):
        return {"applied_rate": 0.25 * min(step / 37, (1000 - step) / 963)}

    assert runs.add("own", through(1000), own_schedule, advise=True).settled_rate == 0.25
    assert runs.add("linear", through(90), controller="linear", horizon=90).settled_rate == 0.5
    harmonic = runs.add("backoff", through(999), controller="backoff", options={"beta": "1"})
    assert harmonic.settled_rate == pytest.approx(0.5 / 950, rel=0.01)


def test_a_long_runs_curve_finds_a_signal_that_comes_in_a_rhythm(runs):
    def report(step, _):
        return {"loss": step, "episode_return": step if step % 8 == 3 else math.nan}

    curve = runs.add("x", through(8000), report, controller="constant").curves["episode_return"]
    assert list(curve.values) == list(curve.steps)
    assert np.histogram(curve.steps, 10, (0, 8000))[0] == pytest.approx(15, abs=7)


def test_the_timeline_of_a_very_long_run_is_of_a_sample(runs):
    summary = runs.add("x", range(50, 10**5 + 1, 50), controller="linear", horizon=60_000)
    assert summary.timeline_sampled
    assert [(part.first_step, part.last_step, *part.reasons) for part in summary.timeline] == [
        (50, 59_950, "linear decay"),
        (60_000, 100_000, "horizon reached"),
    ]


def test_runs_that_are_gone_or_damaged_leave_the_others_their_summaries(runs):
    runs.add("damaged", through(5))
    runs.store.execute("UPDATE history SET observation = ?", b"\xff")
    assert runs.add("new", ()) == pb.RunSummary(run_id="new")
    assert [each.run_id for each in runs.summaries("gone", "damaged", "new")] == ["new"]


@pytest.mark.parametrize("fixture", ["store-v1.db", "auto-store-v3.db"])
def test_the_runs_of_earlier_releases_have_summaries(tmp_path, fixture):
    store = open_store(shutil.copy(ROOT / "tests/fixtures" / fixture, tmp_path))
    catalog = Catalog(store)
    stored = catalog.list_runs(pb.ListRunsRequest()).runs
    assert stored
    for run in stored:
        [summary] = Runs(store).summaries(run.run_id, timeline=True)
        counted = sum(sum(stretch.reasons.values()) for stretch in summary.timeline)
        assert counted == run.latest.decision.step and summary.settled_rate > 0
    store.close()


@given(st.lists(st.tuples(st.sampled_from("abcdefgh"), st.integers(1, 30)), max_size=60))
def test_a_timeline_is_short_and_counts_every_step_once(spells):
    reasons = [reason for reason, length in spells for _ in range(length)]
    stretches = timeline(list(enumerate(reasons, 1)))
    assert len(stretches) <= 12
    covered = (range(stretch.first_step, stretch.last_step + 1) for stretch in stretches)
    assert list(itertools.chain(*covered)) == list(through(len(reasons)))
    for stretch in stretches:
        inside = reasons[stretch.first_step - 1 : stretch.last_step]
        assert dict(stretch.reasons) == {reason: inside.count(reason) for reason in inside}


def test_a_rare_or_lasting_reason_stands_out_from_those_that_take_turns():
    reasons = "ab" * 40 + "p" * 30 + "ab" * 40 + "!" + "ab" * 40 + "p" * 30
    found = [(s.first_step, s.last_step, *s.reasons) for s in timeline([*enumerate(reasons, 1)])]
    assert {(81, 110, "p"), (191, 191, "!"), (272, 301, "p")} <= {*found}
