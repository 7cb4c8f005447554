import csv
import io
import json
import math
import subprocess

import pytest

from lrpilot.admin import Admin
from lrpilot.core.errors import UnavailableError
from lrpilot.v1 import service_pb2 as pb


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_both_formats_hold_each_step_exactly(runs):
    run = runs.start("x", 0, controller="backoff")
    rates = [run.rate, run.step(episode_return=-1 / 3), run.step(loss=math.inf, kl=0.0)]
    first, second = table(runs("export", "x"))
    assert [float(first["applied_rate"]), float(first["rate"]), float(second["rate"])] == rates
    assert (float(first["episode_return"]), first["loss"]) == (-1 / 3, "")
    assert (second["loss"], second["phase"]) == ("inf", "diverging")

    first, second = lines(runs("export", "x", "--json"))
    assert [first["applied_rate"], first["rate"], second["rate"]] == rates
    assert first["episode_return"] == -1 / 3 and "loss" not in first
    assert (second["loss"], second["kl"], second["run_id"]) == (None, 0, run.id)


def test_new_columns_come_after_those_of_the_first_release(runs):
    assert runs("export", runs.start(labels={"seed": 1}).id).startswith(
        "run_id,name,step,time,rate,applied_rate,reason,phase,pinned,diagnostic,threshold,anchor,"
        "settled_since,distance,moved,episode_return,loss,kl,inherited_from,"
    )


def test_labels_get_columns_in_which_they_stay_text(runs):
    labels = [{"seed": "1", "@\x1b": "=1+1"}, {"seed": 'a,"b"\n'}, {}]
    for each in labels:
        runs.start("x", labels=each)
    cells = [(row["label.seed"], row["label.@\\x1b"]) for row in table(runs("export", "--all"))]
    assert cells == [("1", "'=1+1"), ('a,"b"\n', ""), ("", "")]
    assert [step.get("labels", {}) for step in lines(runs("export", "--all", "--json"))] == labels
    assert len(table(runs("export", "--label", "seed=1"))) == 1


def test_advice_stands_beside_the_trainers_own_rate(runs):
    run = runs.start("x", 0, controller="auto", learner="on-policy", rate=3e-5, advise=True)
    run.step(), run.step(kl=1e-3)
    first, second = table(runs("export", "x"))
    assert (first["advice"], float(second["advice"])) == ("", run.advice)
    assert (float(second["rate"]), second["advice_basis"]) == (3e-5, "KL")
    assert [step.get("advice") for step in lines(runs("export", "x", "--json"))] == [
        None,
        run.advice,
    ]


def test_json_lines_carry_vectors(runs):
    run = runs.start()
    observation = pb.Observation(run_id=run.id, step=2, gradient=[1, 2])
    runs.server.stub().StepSizeOnce(pb.StepSizeRequest(observations=[observation]))
    assert [step.get("gradient") for step in lines(runs("export", run.id, "--json"))] == [
        None,
        [1, 2],
    ]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@A1", "\tx", "\rx", " =1", "＝1")),
        *((name, name) for name in ('a,"b"\r\n=c', "名前 👩\u200d🔬", "a-b", "")),
        ("\x1b[2J\u202e", "\\x1b[2J\\u202e"),
    ],
)
def test_a_name_stays_text_in_csv_and_exact_in_json(runs, name, cell):
    run = runs.start(name, 2)
    assert [row["name"] for row in table(runs("export", run.id))] == [cell, cell]
    assert lines(runs("export", run.id, "--format", "jsonl"))[0]["name"] == name


def test_a_branch_has_the_steps_that_it_inherited_and_not_those_left_behind(runs):
    root = runs.start("x", 2)
    checkpoint = root.state_dict()
    root.step()
    child = runs.start(steps=2, resume=checkpoint)
    checkpoint = child.state_dict()
    child.step()
    runs.start(steps=1, resume=checkpoint)

    def sources(*arguments):
        return [
            (int(r["step"]), r["inherited_from"]) for r in table(runs("export", "x", *arguments))
        ]

    assert sources() == [(1, root.id), (2, root.id), (3, child.id), (4, child.id), (5, "")]
    assert sources("--own-steps") == [(5, "")]
    root.close()
    runs("delete", root.id, "--yes")
    runs.start(root.id)  # Named like the lost ancestor, but no kin.
    assert sources() == [(3, child.id), (4, child.id), (5, "")]


def test_runs_that_claim_each_other_as_parents_still_export(runs):
    for run_id, parent_id in ("ab", "ba"):
        request = pb.OpenRunRequest(run_id=run_id, parent_id=parent_id, spec={"rate": 1})
        runs.server.stub().OpenRun(request)
    assert table(runs("export", "a")) == []


def test_filters_choose_runs_and_the_suffix_chooses_the_format(runs, tmp_path):
    ids = [
        runs.start(name, steps).id for name, steps in (("a1", 2), ("b", 1), ("a2", 1), ("a3", 0))
    ]
    out = tmp_path / "new" / "steps.jsonl"
    summary = runs.json("export", "--search", "a", "--out", out)
    assert summary == {"file": str(out), "format": "jsonl", "runs": 3, "steps": 3}
    assert [step["run_id"] for step in lines(out.read_text())] == [ids[0], ids[0], ids[2]]
    assert len(table(runs("export", "--all"))) == 4
    assert "choose runs" in runs.refusal("export")
    assert "no runs match" in runs.refusal("export", "--name", "c")


def test_a_failed_export_leaves_the_old_file_alone(runs, tmp_path, monkeypatch):
    def broken(*_, **__):
        raise UnavailableError("gone")

    runs.start("x")
    out = tmp_path / "steps.csv"
    out.write_text("precious")
    monkeypatch.setattr(Admin, "history", broken)
    assert "gone" in runs.refusal("export", "x", "-o", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_private_file_stays_private(runs, tmp_path):
    runs.start("x")
    out = tmp_path / "steps.csv"
    out.touch(0o600)
    runs("export", "x", "-o", out)
    assert (out.stat().st_mode & 0o777, len(table(out.read_text()))) == (0o600, 1)


def test_a_reader_may_leave_early(runs):
    run = runs.start(steps=0)
    steps = [pb.Observation(run_id=run.id, step=step) for step in range(1, 4001)]
    runs.server.stub().StepSizeOnce(pb.StepSizeRequest(observations=steps))
    with runs.spawn("export", run.id, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        assert export.stdout.readline().startswith(b"run_id,name,step,")
        export.stdout.close()
        assert export.stderr.read() == b""
