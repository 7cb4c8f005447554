"""A signal handler or a Ctrl-C comes in the middle of a step. Every line of one is tried."""

import copy
import functools
import gc
import itertools
import sys

import pytest

import lrpilot
from tests.support.trainers import Trainer, settings
from tests.support.wire import stored_rates

CASES = {
    "slope": settings("slope", options={"sigma": 50, "window": 3}, average=True),
    **{
        learner: settings("auto", learner=learner, average=True, horizon=8)
        for learner in ("linear", "supervised", "on-policy")
    },
}
BEFORE, IN_ALL = 5, 12  # The sixth step moves slope's anchor.


def interrupted(call, line, handler):
    """Call `handler` before this line of the call, counting all its frames. False if too few."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            handler()
        return trace if "lrpilot" in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return next(lines) > line


def reports():
    trainer = Trainer()
    return [copy.deepcopy(trainer.train(0.1)) for _ in range(IN_ALL)]


def outcome(run):
    """All that the remaining steps give."""
    for report in reports()[run.decision.step :]:
        run.step(**report)
    return run.decision, run.average.tolist()


def begun(arguments):
    run = lrpilot.start(**arguments)
    for report in reports()[:BEFORE]:
        run.step(**report)
    return run, functools.partial(run.step, **reports()[BEFORE])


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_taken_mid_step_resumes_to_the_same_rates(case):
    expected, saved_at = outcome(lrpilot.start(**CASES[case])), set()
    for line in itertools.count():
        (run, step), states = begun(CASES[case]), []
        if not interrupted(step, line, lambda r=run, s=states: s.append(r.state_dict())):
            break
        resumed = lrpilot.start(rate=9.0, resume=states[0])
        saved_at.add(resumed.decision.step)
        assert outcome(resumed) == outcome(run) == expected, f"line {line}"
    assert saved_at == {BEFORE, BEFORE + 1}


def ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.parametrize("mode", ["in-process", "fast", "slow", "raise"])
def test_a_step_that_ctrl_c_ends_counts_whole_or_not_at_all(mode, request):
    expected, arguments = outcome(lrpilot.start(**CASES["slope"])), CASES["slope"]
    if mode != "in-process":
        address, on_outage = request.getfixturevalue("address"), "raise" * (mode == "raise")
        arguments = {**arguments, "address": address, "on_outage": on_outage or "continue"}
    if mode == "slow":
        request.getfixturevalue("slow_trainer")
    for line in itertools.count():
        run, step = begun(arguments)
        with run:
            try:
                interrupted(step, line, ctrl_c)
                break
            except KeyboardInterrupt:
                resumed = lrpilot.start(rate=9.0, resume=run.state_dict())
            assert outcome(resumed) == outcome(run) == expected, f"line {line}"
        assert mode == "in-process" or len(stored_rates(address, run.id)) == IN_ALL
    assert line > 100


@pytest.mark.parametrize("on_outage", ["continue", "wait"])
def test_a_step_runs_none_of_grpcs_code_whose_locks_ctrl_c_could_leave_held(serve, on_outage):
    server, files = serve(), set()
    run = lrpilot.start(rate=1.0, address=server.address, on_outage=on_outage)
    gc.disable()  # Or other tests' dead calls could be finalised here.
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        run.step(), run.step()
    finally:
        sys.setprofile(None)
        gc.enable()
    assert any("remote" in file for file in files)
    assert [file for file in files if "/grpc/" in file] == []
