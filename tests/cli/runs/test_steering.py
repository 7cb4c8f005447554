import os
import subprocess

import pytest

DAY = 86_400


def test_a_pin_holds_through_a_restart_and_shows_in_the_history(runs):
    run = runs.start("x", on_outage="wait")
    assert runs.json("pin", "x", "0.125")["pinned_rate"] == 0.125
    assert "0.125 pinned" in runs("list")
    runs.server.restart()
    assert [run.step(), run.step()] == [0.125, 0.125]
    assert "Unpinned" in runs("unpin", "x")
    assert run.step() == 0.5
    assert "was not pinned" in runs("unpin", "x")
    assert [",True," in row for row in runs("export", "x").splitlines()[1:]] == [0, 1, 1, 0]


@pytest.mark.parametrize("typed", ["3e-4", "3E-04", ".0003", "+0.000_3", " 0.0003 ", "3e−4"])
def test_pin_takes_a_rate_as_people_type_it(runs, typed):
    run = runs.start()
    runs("pin", run.id, typed)
    assert run.step() == 3e-4


@pytest.mark.parametrize("typed", ["nan", "inf", "0", "-0.1", "-1e-3", "1e-999", "fast", ""])
def test_pin_refuses_what_is_no_rate(runs, typed):
    run = runs.start()
    assert f"{typed!r} is not a positive, finite number" in runs.refusal("pin", run.id, typed)
    assert run.step() == 0.5


def test_pin_refuses_a_rate_out_of_bounds_and_a_closed_run(runs):
    run = runs.start(max_rate=1)
    assert "max_rate" in runs.refusal("pin", run.id, 2)
    run.close()
    assert "closed" in runs.refusal("pin", run.id, 0.1)


def test_filters_pin_and_unpin_every_open_seed(runs):
    *seeds, closed = (runs.start("x", labels={"arm": "a"}) for _ in range(3))
    other = runs.start("x", labels={"arm": "b"})
    closed.close()
    pinned = runs.json("pin", "--name", "x", "--label", "arm=a", 0.125)["runs"]
    assert [(run["id"], run["pinned_rate"]) for run in pinned] == [(s.id, 0.125) for s in seeds]
    assert [run.step() for run in (*seeds, other)] == [0.125, 0.125, 0.5]
    assert runs("unpin", "--name", "x").count("Unpinned") == 2
    assert [run.step() for run in seeds] == [0.5, 0.5]


def test_a_seed_that_refuses_a_pin_is_named_and_the_others_are_pinned(runs):
    bounded, free = runs.start("x", max_rate=1), runs.start("x")
    refusal = runs.refusal("pin", "--name", "x", 2)
    assert all(part in refusal for part in (bounded.id[:8], "max_rate", "1 of 2 runs"))
    assert (bounded.step(), free.step()) == (0.5, 2)


def test_pin_does_nothing_without_a_clear_choice(runs):
    run = runs.start("x")
    runs.start("done").close()
    assert "choose runs" in runs.refusal("pin", 0.1)
    assert "choose runs" in runs.refusal("unpin")
    assert "choose runs" in runs.refusal("pin", "x", "--name", "x", 0.1)
    assert "'--lable'" in runs.refusal("pin", "--name", "x", "--lable", "seed=1", 0.1)
    assert "no runs match" in runs.refusal("pin", "--label", "seed=1", 0.1)
    assert "closed" in runs.refusal("pin", "--name", "done", 0.1)
    assert run.step() == 0.5


def test_delete_spares_a_live_run_and_says_so(runs):
    live, closed = runs.start(), runs.start()
    closed.close()
    assert f"still live: {live.id}" in runs.refusal("delete", live.id, closed.id, "--yes")
    assert runs.ids() == [live.id]


def test_delete_by_age_takes_old_runs_that_are_not_live(runs):
    live, recent, old, crashed = (runs.start() for _ in range(4))
    recent.close(), old.close()
    for run, seconds in ((live, 300), (recent, DAY), (old, 3 * DAY), (crashed, 3 * DAY)):
        runs.age(run, seconds)
    assert runs("delete", "--older-than", "2d", "-y") == "Deleted 2 runs.\n"
    outcome = runs.json("delete", "--older-than", "1m", "-y")
    assert (outcome["deleted"], outcome["spared"]) == ([recent.id], [live.id])
    assert runs.ids() == [live.id]


def test_delete_by_age_keeps_the_first_steps_of_a_run_that_goes_on(runs):
    first = runs.start("x")
    second = runs.start(resume=first.state_dict())
    runs.start(resume=second.state_dict())
    runs.age(first, 9 * DAY), runs.age(second, 8 * DAY)
    outcome = runs.json("delete", "--older-than", "1w", "-y")
    assert (outcome["deleted"], outcome["kept_for_branches"]) == ([], [second.id, first.id])


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", 0), (b"\n", 1)])
def test_delete_asks_first(runs, terminal, answer, left):
    runs.start("doomed").close()
    user, program = terminal
    os.write(user, answer)
    with runs.spawn("delete", "doomed", stdin=program, stderr=subprocess.PIPE) as delete:
        asked = delete.stderr.read().decode()
    assert "doomed" in asked and "Delete 1 run" in asked
    assert len(runs.ids()) == delete.returncode == left


def test_delete_does_nothing_without_a_terminal_or_a_clear_choice(runs):
    runs.start("x").close()
    assert "--yes" in runs.refusal("delete", "x")
    assert "either" in runs.refusal("delete", "-y")
    assert "either" in runs.refusal("delete", "x", "--older-than", "1d", "-y")
    assert "unknown run" in runs.refusal("delete", "x", "typo", "-y")
    for age in ("30", "-1d", "1y", "nand"):
        assert "such as" in runs.refusal("delete", f"--older-than={age}", "-y")
    assert len(runs.ids()) == 1
