"""Gives each kind of learner its rule, and adds what all share: warm-up, guard and cooldown."""

import math
from typing import Annotated

import msgspec

from lrpilot.core.controllers.auto import migrations
from lrpilot.core.controllers.auto.cooldown import COOLING, Cooldown
from lrpilot.core.controllers.auto.linear import Linear
from lrpilot.core.controllers.auto.off_policy import OffPolicy
from lrpilot.core.controllers.auto.on_policy import OnPolicy
from lrpilot.core.controllers.auto.rule import FIRST_REPORTS, SHORT_COOLDOWN, Plan, Rule
from lrpilot.core.controllers.auto.supervised import Supervised
from lrpilot.core.controllers.base import Controller, Options, Positive, Proposal, State
from lrpilot.core.signals import Learner, Observation
from lrpilot.v1.limits import MAX_STEP
from lrpilot.v1.service_pb2 import Decision

RULES: dict[str, type[Rule]]
RULES = {"linear": Linear, "supervised": Supervised, "on-policy": OnPolicy, "off-policy": OffPolicy}
ALIKE_STEPS = 10  # Parameters began alike if so few steps at the opening rate explain their spread.


class AutoOptions(Options, frozen=True):
    learner: Learner = "unknown"
    warmup: Annotated[int, msgspec.Meta(ge=0, le=MAX_STEP)] | None = None
    kl_target: Positive | None = None


class AutoState(State):
    rule: Rule | Linear | Supervised | OnPolicy | OffPolicy | None = None  # None until settled.
    reports: int = 0
    has_signal: bool = False
    ceiling: float = math.inf
    cooldown: Cooldown = msgspec.field(default_factory=Cooldown)


class Auto(Controller[AutoOptions, AutoState]):
    options_type = AutoOptions
    state_type = AutoState
    state_version = migrations.STATE_VERSION
    migrate = staticmethod(migrations.migrate)

    def prepare(self) -> None:
        start = self.setup.clamp(self.setup.rate)
        self._plan = Plan(self.setup, start, self.options.kl_target, self.options.warmup or 0)
        kind, rule = RULES.get(self.options.learner), self.state.rule
        if kind and type(rule) is not kind:  # A new run, or one that was declared on resuming.
            first = start if self.setup.advise else kind.first_rate(start)
            self.state.rule = kind(rule.level if rule else first)

    def first(self) -> Proposal:
        start, rule = self._plan.start, self.state.rule
        opens = self.options.learner == "unknown"
        rate = rule.level if rule else Linear.first_rate(start) if opens else start
        proposal = Proposal(rate, "start rate" if rate == start else "opening cautiously")
        self._warm_up(proposal, 0)
        return proposal

    def update(self, observation: Observation, horizon: int) -> Proposal:
        state, plan, step = self.state, self._plan, observation.step
        plan.horizon = horizon
        state.reports += 1
        rule = state.rule or self._settle(observation)
        signal = getattr(observation, rule.signal, None)
        broken = signal is not None and not math.isfinite(signal)
        if broken:
            setattr(observation, rule.signal, None)
        state.has_signal |= signal is not None and rule is state.rule
        proposal = rule.steer(observation, plan)
        rule.level = self.setup.clamp(rule.level)
        if state.reports == rule.patience and not (state.has_signal or proposal.warning):
            proposal.warning = f"auto holds this run's rate until it {rule.needs}"
        self._warm_up(proposal, step)
        if (cooling := self._cooling(rule, step, horizon)) < 1:
            if step >= state.cooldown.horizon:
                proposal.rate, proposal.reason = min(proposal.rate, plan.start), "horizon reached"
            elif rule.cooldown() < 1:  # A decay over the whole run is no news.
                proposal.reason = COOLING
            proposal.rate *= cooling
        self._guard(proposal, observation, rule, broken)
        if step >= (last_part := horizon - int(horizon * SHORT_COOLDOWN)):
            proposal.settled_since = proposal.settled_since or last_part
        return proposal

    def follow(self, decision: Decision, horizon: int) -> None:
        state = self.state
        if decision.anchor and not isinstance(state.rule, Linear):  # No other rule moves it.
            state.rule = Linear(decision.rate)
        if state.rule and not (decision.pinned or decision.step >= horizon > 0):
            cooling = self._cooling(state.rule, decision.step, horizon)
            self._plan.horizon = horizon
            state.rule.follow(decision.rate / cooling, decision, self._plan)
            state.ceiling, state.reports = decision.rate, 0  # Any warning is still to be given.

    def level(self, proposal: Proposal) -> tuple[float, str]:
        rule = self.state.rule or Rule(proposal.rate)
        return rule.level, rule.signal

    def _settle(self, observation: Observation) -> Rule:
        """The rule for this step of an undeclared run. Once in `state`, it is there for good."""
        state, start = self.state, self._plan.start
        opening, spread = Linear.first_rate(start), observation.start_spread
        if observation.kl is not None:
            state.rule = OnPolicy(OnPolicy.first_rate(start))
        elif self.options.learner == "unknown" and spread is not None and observation.loss is None:
            moved, applied = observation.moved, observation.applied_rate
            if moved is not None and spread * applied <= ALIKE_STEPS * opening * moved:
                state.rule = Linear(applied or opening)
            elif state.reports < FIRST_REPORTS:
                return Linear(opening * (start / opening) ** (state.reports / FIRST_REPORTS))
        if state.reports >= FIRST_REPORTS:
            state.rule = state.rule or Rule(start)
        return state.rule or Rule(start)

    def _warm_up(self, proposal: Proposal, step: int) -> None:
        if step + 1 < (warmup := self._plan.warmup):
            proposal.rate, proposal.reason = proposal.rate * (step + 1) / warmup, "warming up"

    def _cooling(self, rule: Rule, step: int, horizon: int) -> float:
        end = horizon and horizon + rule.extra_steps()
        return self.state.cooldown.factor(step, end, rule.cooldown())

    def _guard(
        self, proposal: Proposal, observation: Observation, rule: Rule, broken: bool
    ) -> None:
        state = self.state
        if observation.pinned:
            state.ceiling = observation.applied_rate or state.ceiling
        state.ceiling *= rule.recovery
        if broken:  # Cuts do not compound, so half the rule's rate is their floor.
            proposal.rate = state.ceiling = min(state.ceiling, proposal.rate / 2)
            proposal.reason, proposal.diverging = "signal is not finite", True
        elif state.ceiling < proposal.rate:
            proposal.rate, proposal.reason = state.ceiling, "returning gradually"
        else:
            state.ceiling = math.inf
