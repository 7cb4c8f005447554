"""How `explore` and `fqi` steer on-policy RL: by a factor on `auto`, one for each stretch of a run.

`auto` scales its KL target by the rate that was applied, so it does not work against the factor.
Whenever it is not steering by KL, as in a test or after an early stop, no factor raises it.
"""

import math
from abc import abstractmethod
from typing import NamedTuple, TypeVar

from lrpilot.core.controllers.auto.controller import Auto, AutoOptions, AutoState
from lrpilot.core.controllers.auto.cooldown import COOLING
from lrpilot.core.controllers.base import Controller, OptionsT, Proposal, State
from lrpilot.core.meta.stretches import LAST_STRETCH, Course
from lrpilot.core.signals import Observation

NO_RETURN = "this run has reported no episode_return by half of its horizon; a meta-policy needs it"


class Choice(NamedTuple):
    factor: float
    reason: str
    diagnostic: float | None = None
    threshold: float | None = None


class ScalingState(State):
    auto: AutoState | None = None  # A new version of it is a new version of these states too.
    course: Course | None = None
    choice: Choice | None = None


StateT = TypeVar("StateT", bound=ScalingState)


class Scaling(Controller[OptionsT, StateT]):
    auto: Auto | None = None  # Only in a run that has called `start_scaling`.

    def start_scaling(self) -> None:
        state = self.state
        state.auto, state.course = state.auto or AutoState(), state.course or Course()
        self.auto = Auto(self.setup, AutoOptions(learner="on-policy"), state.auto)

    @abstractmethod
    def choose(self, stretch: int, features: list[float]) -> Choice: ...

    def first(self) -> Proposal:
        return self.auto.first() if self.auto else super().first()

    def level(self, proposal: Proposal) -> tuple[float, str | None]:
        if not self.auto:
            return super().level(proposal)
        level, signal = self.auto.level(proposal)
        return level * (self.state.choice.factor if self.state.choice else 1), signal

    def scaled(self, observation: Observation, horizon: int) -> Proposal:
        state, course = self.state, self.state.course
        assert self.auto
        assert course
        proposal = self.auto.update(observation, horizon)
        if not horizon:
            state.choice = Choice(1.0, "no horizon: following auto")
        elif features := course.add(observation, horizon):
            acts = 0 < course.stretch < LAST_STRETCH
            state.choice = self.choose(course.stretch, features) if acts else None
            course.factor = state.choice.factor if state.choice else 1.0
            if course.stretch == LAST_STRETCH // 2 and math.isnan(course.last):
                proposal.warning = proposal.warning or NO_RETURN
        if (choice := state.choice) and (proposal.diagnostic is not None or choice.factor < 1):
            cools = proposal.reason == COOLING
            proposal.rate *= choice.factor
            proposal.reason = f"{choice.reason}, {COOLING}" if cools else choice.reason
            if choice.diagnostic is not None:
                proposal.diagnostic, proposal.threshold = choice.diagnostic, choice.threshold
        return proposal
