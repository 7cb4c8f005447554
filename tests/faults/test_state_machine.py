"""Steps, repeats, gaps, lost replies, pins, restarts and branches, in any order.

The model is a controller of the test's own that sees each applied observation exactly once.
"""

import dataclasses
import uuid

import grpc
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, rule, run_state_machine_as_test

from lrpilot.v1 import service_pb2 as pb
from tests.support.wire import code, history, step

WINDOW = 3
SPEC = pb.RunSpec(
    controller="slope", rate=1.0, min_rate=0, options={"sigma": "1", "xi": "2", "window": "3"}
)
distances = st.sampled_from([0.0, 1.0, 7.0])


@dataclasses.dataclass
class Model:
    id: str
    last: int = 0
    rate: float = 1.0
    pin: float | None = None
    window: tuple = ()
    steps: tuple = ()  # What a client would hold, inherited steps too.
    own: dict = dataclasses.field(default_factory=dict)

    def apply(self, number, distance):
        self.last, self.window = number, (*self.window, distance)[-WINDOW:]
        if len(self.window) == WINDOW:
            slope = np.polyfit(range(WINDOW), self.window, 1)[0]
            if abs(slope) < self.rate**0.5 / WINDOW - 1e-12:
                self.rate, self.window = self.rate / 2, ()
        self.own[number] = rate = self.pin or self.rate
        decision = pb.Decision(step=number, rate=rate, pinned=bool(self.pin))
        observation = pb.Observation(step=number, distance=distance)
        self.steps += (pb.Step(observation=observation, decision=decision),)
        return rate


def test_every_interleaving_agrees_with_the_model(serve, location):
    server = serve("--max-runs", "2", store=location)  # Runs leave memory and return all the time.

    class Service(RuleBasedStateMachine):
        runs = Bundle("runs")
        restarts_left = 8  # Shared by all examples: a real restart is slow.

        def __init__(self):
            super().__init__()
            self.stub, self.models = server.stub(), []

        def open(self, model, **fields):
            request = pb.OpenRunRequest(run_id=model.id, spec=SPEC, steps=model.steps, **fields)
            assert self.stub.OpenRun(request).decision.step == model.last
            return model

        @rule(target=runs)
        def start(self):
            self.models.append(self.open(Model(uuid.uuid4().hex)))
            return self.models[-1]

        @rule(target=runs, parent=runs)
        def branch(self, parent):
            last = parent.steps[-1].decision if parent.steps else pb.Decision()
            pin = last.rate if last.pinned else None
            model = dataclasses.replace(parent, id=uuid.uuid4().hex, own={}, pin=pin)
            self.models.append(self.open(model, parent_id=parent.id, parent_step=parent.last))
            return model

        @rule(run=runs, script=st.lists(distances, min_size=1, max_size=5), gap=st.integers(0, 2))
        def advance(self, run, script, gap):
            for number, distance in enumerate(script, run.last + 1 + gap):
                decision = step(self.stub, run.id, number, distance=distance)
                assert decision.rate == run.apply(number, distance)

        @rule(run=runs, distance=distances)
        def lose_a_reply_and_send_again(self, run, distance):
            observation = pb.Observation(run_id=run.id, step=run.last + 1, distance=distance)
            self.stub.StepSizeOnce.future(pb.StepSizeRequest(observations=[observation])).cancel()
            self.advance(run, [distance], 0)

        @rule(run=runs, back=st.integers(1, 6), distance=distances)
        def repeat_or_come_late(self, run, back, distance):
            number = run.last - back + 1
            if not run.own or number < 1:
                return
            decision = step(self.stub, run.id, number, distance=distance)
            if number in run.own:
                assert decision.rate == run.own[number]
            else:
                assert decision.error.code == code(grpc.StatusCode.FAILED_PRECONDITION)

        @rule(run=runs, script=st.lists(distances, max_size=4))
        def go_on_alone_and_reopen(self, run, script):
            for distance in script:
                run.apply(run.last + 1, distance)
            self.open(run)

        @rule(run=runs, rate=st.none() | st.just(0.3))
        def pin(self, run, rate):
            self.stub.PinRun(pb.PinRunRequest(run_id=run.id, rate=rate))
            run.pin = rate

        @rule(run=runs)
        def restart(self, run):
            if run.own and Service.restarts_left:
                Service.restarts_left -= 1
                server.restart()
                self.stub = server.stub()

        def teardown(self):
            for model in self.models:
                stored = history(server.address, model.id)
                assert {s.decision.step: s.decision.rate for s in stored} == model.own

    run_state_machine_as_test(Service, settings=settings(max_examples=25, stateful_step_count=30))
    assert Service.restarts_left < 8
