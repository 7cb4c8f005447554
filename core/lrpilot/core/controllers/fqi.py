"""Serves a meta-policy: the step that fitted Q-iteration found best for what the trainer sees."""

import math
from typing import Annotated

import msgspec

from lrpilot.core.controllers.base import Options, Proposal, require
from lrpilot.core.controllers.scaling import Choice, Scaling, ScalingState
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.features import is_final_report
from lrpilot.core.meta.walk import WALK
from lrpilot.core.signals import Observation


class FQIOptions(Options, frozen=True):
    policy: str
    update_rule: str | None = None  # If set, a policy that was trained for another is refused.
    # Filled in at the start, to keep the run on that content whatever becomes of the file.
    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None


class FQIState(ScalingState):
    rate: float = 0.0  # The last one proposed; 0 before the first.


class FQI(Scaling[FQIOptions, FQIState]):
    options_type = FQIOptions
    state_type = FQIState

    def prepare(self) -> None:
        options = self.options
        digest, self._policy = self.setup.policies.get(options.policy, options.digest)
        metadata = self._policy.metadata
        if options.update_rule not in (None, metadata.update_rule):
            raise InvalidInputError(
                f"policy {options.policy!r} was trained for the update rule "
                f"{metadata.update_rule[:200]!r}, not {options.update_rule!r}"
            )
        self.options = msgspec.structs.replace(options, digest=digest)
        if metadata.observation.kind == "on-policy":
            self.start_scaling()
        self.vectors = metadata.observation.vectors
        self._cautious = min(metadata.cautious_step, self.setup.rate)
        WALK.compile_in_background()

    def update(self, observation: Observation, horizon: int) -> Proposal:
        if self.auto:
            return self.scaled(observation, horizon)
        proposal = self._propose(observation, horizon)
        self.state.rate = proposal.rate
        return proposal

    def choose(self, stretch: int, features: list[float]) -> Choice:
        novelty = self._policy.novelty(features)
        if novelty <= 1:
            return Choice(self._policy.best_step(features), "learned factor", novelty, 1.0)
        if novelty < math.inf:
            return Choice(1.0, "outside the training data: following auto", novelty, 1.0)
        return Choice(1.0, "no return to go by: following auto")

    def _propose(self, observation: Observation, horizon: int) -> Proposal:
        policy, held = self._policy, self.state.rate or self.setup.rate
        episode_return = require(observation, "episode_return", "fqi")
        if is_final_report(observation, horizon):
            return Proposal(held, "no gradient: rate held")
        features = policy.metadata.observation.observe(observation, horizon)
        if math.isnan(episode_return) and math.isfinite(sum(observation.gradient or ())):
            return Proposal(held, "no episode ended: rate held")
        novelty = policy.novelty(features)
        if novelty <= 1:
            return Proposal(policy.best_step(features), "learned step", 0, 0, novelty, 1.0)
        if novelty < math.inf:
            reason = "outside the training data: cautious step"
            return Proposal(self._cautious, reason, 0, 0, novelty, 1.0)
        return Proposal(self._cautious, "not finite: cautious step", diverging=True)
