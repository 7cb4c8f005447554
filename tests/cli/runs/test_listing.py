import json
import math
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support import cli, free_port

HOSTILE = '=[red]"a"[/]\n\r\x1b[2J\x9b\u202e :smile: 名前 می\u200cشود'
SHOWN = '=[red]"a"[/]\\n\\r\\x1b[2J\\x9b\\u202e :smile: 名前 می\u200cشود'


def test_the_list_tells_each_runs_state_and_filters_by_it(runs):
    settled = runs.start("settled", 0, controller="slope", options={"sigma": 1, "window": 2})
    settled.step(distance=1.0), settled.step(distance=1.0)
    by_state = {name: runs.start(name) for name in ("learning", "diverging", "silent", "closed")}
    by_state["diverging"].step(loss=math.nan)
    runs.age(by_state["silent"], 3 * 3600)
    by_state["closed"].close()

    rows = [line.split() for line in runs("list").splitlines()[1:]]
    assert [row[1] for row in rows] == [row[-1] for row in rows] == [*reversed(by_state), "settled"]
    assert rows[1] == [
        by_state["silent"].id[:8],
        *["silent", "constant", "1", "0.5", "-", "-", "3h", "ago", "silent"],
    ]
    for state, run in {**by_state, "settled": settled}.items():
        assert runs.ids("--state", state) == [run.id]
    assert len(runs.ids("--state", "live")) == 3
    assert runs.ids("--search", "ing", "--name", "learning") == [by_state["learning"].id]
    assert runs.ids("--controller", "slope") == [settled.id]
    assert runs("list", "--name", "learn") == "No runs match.\n"


def test_pages_cover_every_run_once(runs):
    newest_first = [runs.start().id for _ in range(6)][::-1]
    pages = [runs.json("list", "--limit", 3, "--page", page) for page in (1, 2, 3)]
    assert [run["id"] for page in pages for run in page["runs"]] == newest_first
    assert [page["next_page"] for page in pages] == [2, None, None]
    assert "--page 2" in runs("list", "--limit", 3)
    assert runs.ids("--limit", 3, "--all") == newest_first


def test_show_gives_settings_and_the_latest_step(runs):
    run = runs.start("ppo", 0, controller="kl", options={"target": 0.02}, rate=3e-3, horizon=9)
    run.step(kl=0.1, episode_return=12.5, loss=math.inf)
    shown = runs.json("show", run.id[:6])
    assert shown["rate"] == pytest.approx(3e-3 / 1.5)
    assert (shown["step"], shown["horizon"], shown["kl"], shown["loss"]) == (1, 9, 0.1, None)
    lines = {" ".join(line.split()) for line in runs("show", "ppo").splitlines()}
    assert {"options target=0.02", "step 1/9", "rate 0.002", "return 12.5", "loss inf"} <= lines


def test_a_name_stays_text_in_every_command(runs):
    run = runs.start(HOSTILE)
    for command in (
        ["list"],
        ["show", HOSTILE],
        ["pin", run.id, 0.1],
        ["unpin", run.id],
        ["compare", HOSTILE],
    ):
        assert SHOWN in runs(*command)
        assert runs(*command, "--json").isascii()
    assert runs.json("show", run.id)["name"] == HOSTILE


def test_a_finished_run_shows_its_recent_mean_and_not_the_foot_of_its_cooldown(runs):
    returns = [0] * 180 + [115] * 19 + [-25]
    runs.seed("x", returns, controller="auto", learner="network", rate=0.25, horizon=200)
    assert runs("list").splitlines()[1].split()[3:7] == ["200/200", "0.25", "108", "-"]
    for record in (runs.json("show", "x"), *runs.json("list")["runs"]):
        assert (record["rate"], record["episode_return"]) == (0.00025, -25)
        assert (record["settled_rate"], record["recent_loss"]) == (0.25, None)
        assert record["recent_return"] == pytest.approx(108)
    lines = [" ".join(line.split()) for line in runs("show", "x").splitlines()]
    assert {"settled rate 0.25", "recent return 108"} <= {*lines}
    assert lines[-3:] == [
        "1-180 holding the start rate",
        "181-199 cooling down to the horizon",
        "200 horizon reached",
    ]


def test_reasons_that_take_turns_share_a_line_of_the_timeline(runs):
    run = runs.start("x", 0, controller="kl", rate=1e-3)
    for kl in [1.0, 1e-4, 1.0] * 10:
        run.step(kl=kl)
    assert runs.json("show", "x")["timeline"][1] == {
        "first": 2,
        "last": 29,
        "reasons": [
            {"reason": "KL above target", "steps": 18},
            {"reason": "KL below target", "steps": 10},
        ],
    }
    assert "KL above target (18); KL below target (10)\n" in runs("show", "x")


def test_show_gives_an_advised_runs_advice(runs):
    run = runs.start("x", 0, controller="auto", learner="on-policy", rate=3e-5, advise=True)
    for _ in range(30):
        run.step(kl=1e-3)
    shown = runs.json("show", "x")
    assert (shown["advise"], shown["settled_rate"], shown["advice"]) == (True, 3e-5, run.advice)
    assert re.match(r"KL suggests about [\d.]+× your rate", shown["advice_summary"])
    assert shown["advice_summary"] in runs("show", "x")
    assert runs.json("show", runs.start().id)["advice_summary"] is None


def test_labels_are_shown_and_filter_exactly(runs):
    first = runs.start("x", labels={"seed": 1, "env": "a=b"})
    second = runs.start("x", labels={"seed": 10, "env": ""})
    runs.start("x")
    assert runs.ids("--label", "seed=1") == runs.ids("--label", "env=a=b") == [first.id]
    assert runs.ids("--label", "env=", "--limit", 1) == [second.id]
    assert runs.ids("--label", "seed=1", "--label", "seed=10") == []
    assert runs.json("show", first.id)["labels"] == {"env": "a=b", "seed": "1"}
    assert "env=a=b, seed=1\n" in runs("list")
    assert "env=a=b, seed=1\n" in runs("show", first.id)
    for typed in ("seed", "=1"):
        assert "KEY=VALUE" in runs.refusal("list", "--label", typed)


def test_a_label_stays_text_in_every_command(runs):
    key = "\x1b[1m\u202e"
    run = runs.start("x", labels={key: HOSTILE})
    for command in (["list"], ["show", "x"], ["compare", "x", "--by", key]):
        assert "\\x1b[1m\\u202e==[red]" in runs(*command)
        assert not {"\x1b", "\x9b", "\r", "\u202e"} & {*runs(*command)}
        assert runs(*command, "--json").isascii()
    assert runs.json("show", "x")["labels"] == {key: HOSTILE}
    assert runs.ids("--label", f"{key}={HOSTILE}") == [run.id]


@pytest.mark.parametrize("command", ["show", "plot", "export", "unpin", "delete"])
def test_an_ambiguous_name_gives_one_line_with_the_ids(runs, command):
    ids = [runs.start(HOSTILE).id for _ in range(2)]
    [line] = runs.refusal(command, HOSTILE).splitlines()
    assert line.isprintable() and all(part in line for part in ["ambiguous", *ids])


def test_an_argument_that_is_not_text_is_refused(runs):
    assert "UTF-8" in runs.refusal("show", os.fsdecode(b"\xff"))


@pytest.mark.parametrize("arguments", [["list"], ["list", "--watch"], ["export", "x"]])
def test_an_unreachable_service_gives_one_line_that_says_what_to_do(arguments):
    result = cli("runs", *arguments, "--address", f"127.0.0.1:{free_port()}")
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "start `lrpilot serve`" in line and not result.stdout


def test_a_service_that_lacks_a_call_is_to_be_upgraded(runs):
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    refusal = runs.refusal("list", "--address", f"127.0.0.1:{port}")
    server.stop(None)
    assert "upgrade it" in refusal


def test_watch_follows_a_run_through_an_outage_until_ctrl_c(runs):
    run = runs.start()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with runs.spawn("list", "--watch", "--json", **pipes) as watch:
        try:
            steps = (json.loads(line)["runs"][0]["step"] for line in watch.stdout)
            assert next(steps) == 1
            run.step()
            runs.server.kill()
            assert "unavailable" in watch.stderr.readline()
            runs.server.start()
            newer = runs.start(steps=7)
            assert 7 in steps
            newer.close()
        finally:
            watch.send_signal(signal.SIGINT)
        assert watch.wait(30) == 0


def test_watch_redraws_a_terminal_in_place(runs, terminal):
    runs.start("[red]x")
    user, program = terminal
    with runs.spawn("list", "--watch", stdout=program) as watch:
        screen = b""
        while screen.count(b"[red]x") < 2:
            screen += os.read(user, 4096)
        watch.send_signal(signal.SIGINT)
    assert b"\x1b[1A" in screen  # Cursor up.


def test_help_loads_neither_grpc_nor_matplotlib():
    script = "import sys, lrpilot.cli.runs; print({'grpc', 'matplotlib', 'rich'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
