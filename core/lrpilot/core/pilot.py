"""One run's state machine. The service and the in-process mode both decide through it."""

import math
from collections.abc import Iterable

import msgspec
from google.protobuf.message import DecodeError
from msgspec import MsgspecError

from lrpilot.core import signals
from lrpilot.core.advice import NO_STEPS
from lrpilot.core.adviser import Adviser, AdviserState
from lrpilot.core.controllers.base import Proposal
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.snapshot import Snapshot
from lrpilot.core.spec import build_controller, check_horizon, check_rate
from lrpilot.v1 import limits
from lrpilot.v1.service_pb2 import (
    PHASE_DIVERGING,
    PHASE_LEARNING,
    PHASE_SETTLED,
    Decision,
    Observation,
    OpenRunResponse,
    RunSpec,
    Step,
)

# A snapshot is due once the steps since the last one outweigh both this and twice that
# snapshot. Its cost per step is then constant, however large the state.
SNAPSHOT_EVERY_BYTES = 8192
PINNED = "pinned by an operator"
ADVISING = "advising: the trainer's own rate"


class Pilot:
    """Applies observations to a controller, and bounds and pins to its proposals."""

    def __init__(
        self,
        spec: RunSpec,
        policies: PolicyLibrary,
        snapshot: bytes = b"",
        steps: Iterable[Step] = (),
    ) -> None:
        self.pin: float | None = None
        self._was_pinned = False  # The latest rate was an operator's, or the trainer's own.
        self._advises = spec.advise
        self._adviser: Adviser | None = None  # While the latest decision has advice.
        self.step = 0
        self.rate = 0.0
        self.reason = ""
        # The latest step, serialised as it is stored.
        self.observation = self.decision = b""
        self._bytes_to_snapshot = SNAPSHOT_EVERY_BYTES
        try:
            saved = Snapshot.from_bytes(snapshot) if snapshot else None
            self.controller, self.spec = build_controller(spec, policies, saved)
            self.min_rate = self.controller.setup.min_rate
            self.max_rate = self.controller.setup.max_rate
            self.horizon = saved.horizon if saved else spec.horizon
            self._vector_lengths = saved.vector_lengths if saved else {}
            check_horizon(type(self.controller), self.horizon)
            if saved:
                self._restore_adviser(saved, policies)
                self._adopt(latest := Decision.FromString(saved.decision))
                if saved.state_version < self.controller.state_version:
                    self.controller.follow(latest, self.horizon)
            else:
                self._decide(self.controller.first(), Decision(), spec.rate)
            self._replay(steps)
        except InvalidInputError:
            raise
        except (ArithmeticError, LookupError, ValueError, DecodeError, MsgspecError) as error:
            raise InvalidInputError(f"the run's saved state is damaged: {error}") from error

    def opening(self, run_id: str) -> OpenRunResponse:
        return OpenRunResponse(
            run_id=run_id,
            spec=self.spec,
            decision=Decision.FromString(self.decision),
            vectors=self.controller.vectors,
        )

    def advance(self, observation: Observation, decision: Decision) -> None:
        """Fill in `decision` for a step later than the last. A refusal changes nothing."""
        proposal = self._observe(observation, self._advises, self.pin is not None)
        self._decide(proposal, decision, self._advises and observation.applied_rate)
        self._bytes_to_snapshot -= len(self.observation) + len(self.decision)
        if self._bytes_to_snapshot <= 0:
            decision.snapshot = self.snapshot()

    def snapshot(self) -> bytes:
        saved = Snapshot(
            self.spec.controller,
            self.controller.state_version,
            msgspec.Raw(msgspec.msgpack.encode(self.controller.state)),
            self.horizon,
            self._vector_lengths,
            self.decision,
        )
        if adviser := self._adviser:
            saved.adviser = adviser.state
            if adviser.controller is not self.controller:
                saved.advising_state = msgspec.msgpack.encode(adviser.controller.state)
        data = saved.to_bytes()
        self._bytes_to_snapshot = max(SNAPSHOT_EVERY_BYTES, 2 * len(data))
        return data

    def set_pin(self, rate: float) -> None:
        """Take a pin from the run's past, or lift the pin with 0."""
        if rate:
            check_rate("a pinned rate", rate)
        self.pin = self._within_bounds(rate) if rate and not self._advises else None

    def check_pin(self, rate: float) -> None:
        check_rate("a pinned rate", rate)
        if self._advises:
            raise InvalidInputError("the run only takes advice, so its rate cannot be pinned")
        if self.spec.HasField("min_rate") and rate < self.min_rate:
            raise InvalidInputError(f"{rate} is below the run's min_rate, {self.min_rate}")
        if rate > self.max_rate:
            raise InvalidInputError(f"{rate} is above the run's max_rate, {self.max_rate}")

    def _observe(self, observation: Observation, advised: bool, pinned: bool) -> Proposal:
        seen = signals.Observation.from_wire(observation)
        seen.pinned, step, distance = self._was_pinned, seen.step, seen.distance or 0.0
        if step > limits.MAX_STEP:
            raise InvalidInputError(f"step may be at most {limits.MAX_STEP}")
        if distance < 0 or (seen.moved or 0.0) < 0:
            raise InvalidInputError("distance and moved may not be negative")
        if not 0 < seen.applied_rate < math.inf:
            if not observation.HasField("applied_rate"):
                seen.applied_rate = observation.applied_rate = self.rate
            elif seen.applied_rate != 0:  # A warm-up may start from zero.
                check_rate("applied_rate", seen.applied_rate)
        horizon = self.horizon
        if observation.HasField("horizon"):
            horizon = observation.horizon
            check_horizon(type(self.controller), horizon)
        lengths, serialised = self._vector_lengths, observation.SerializeToString()
        if self.controller.vectors or len(serialised) > limits.MAX_VECTOR:
            lengths = self._check_vectors(observation)

        if advised or pinned:
            proposal = self._update_with_adviser(seen, horizon, advised)
        else:
            proposal, self._adviser = self.controller.update(seen, horizon), None
        self.step, self.horizon, self._vector_lengths = step, horizon, lengths
        self.observation = serialised
        if not math.isfinite(distance + (seen.loss or 0.0)):
            proposal.diverging = True
        return proposal

    def _update_with_adviser(
        self, seen: signals.Observation, horizon: int, advised: bool
    ) -> Proposal:
        """A pinned run's adviser has a copy of the controller, so advice changes no later rate."""
        adviser = self._adviser
        if adviser is None or advised != (adviser.controller is self.controller):
            controller = self.controller if advised else self.controller.copy()
            adviser = Adviser(controller, AdviserState())
        proposal = adviser.update(seen, horizon)
        self._adviser = adviser
        return proposal if advised else self.controller.update(seen, horizon)

    def _restore_adviser(self, saved: Snapshot, policies: PolicyLibrary) -> None:
        controller = self.controller
        if saved.advising_state:
            own = msgspec.structs.replace(saved, state=msgspec.Raw(saved.advising_state))
            controller, _ = build_controller(self.spec, policies, own)
        self._adviser = Adviser(controller, saved.adviser) if saved.adviser else None

    def _check_vectors(self, observation: Observation) -> dict[str, int]:
        lengths = dict(self._vector_lengths)
        for field in signals.VECTORS:
            length = len(getattr(observation, field))
            if length > limits.MAX_VECTOR:
                raise InvalidInputError(
                    f"{field} has {length} values; the most is {limits.MAX_VECTOR}"
                )
            if length and lengths.setdefault(field, length) != length:
                raise InvalidInputError(
                    f"{field} changed shape, from {lengths[field]} values to {length}"
                )
        return lengths

    def _decide(self, proposal: Proposal, decision: Decision, own_rate: float) -> None:
        rate, reason = proposal.rate, proposal.reason
        self._was_pinned = self._advises or self.pin is not None
        if self._advises:  # A decision's rate is positive, though a schedule may touch zero.
            rate, reason, decision.advice_basis = own_rate or self.rate, ADVISING, NO_STEPS
        elif self.pin is not None:
            rate, reason, decision.pinned = self.pin, PINNED, True
        elif rate > self.max_rate:
            rate, reason = self.max_rate, "held at max_rate"
        elif not rate >= self.min_rate:  # NaN too.
            rate, reason = self.min_rate, "held at min_rate"
        decision.step = self.step
        decision.rate = self.rate = rate
        decision.reason = self.reason = reason
        if proposal.anchor:
            decision.anchor = proposal.anchor
        phase = PHASE_LEARNING
        if proposal.settled_since:
            decision.settled_since = proposal.settled_since
            phase = PHASE_SETTLED
        decision.phase = PHASE_DIVERGING if proposal.diverging else phase
        if proposal.diagnostic is not None:
            decision.diagnostic = proposal.diagnostic
        if proposal.threshold is not None:
            decision.threshold = proposal.threshold
        if proposal.warning:
            decision.warning = proposal.warning
        if self._adviser:
            self._adviser.advise(decision)
        self.decision = decision.SerializeToString()

    def _replay(self, steps: Iterable[Step]) -> None:
        """Rebuild the controller's state. The decisions stand as they were made."""
        previous = 0
        for past in steps:
            step = past.observation.step
            if step <= previous or past.decision.step != step:
                raise InvalidInputError("steps must rise, each with its own decision")
            check_rate("a past decision's rate", past.decision.rate)
            previous = step
            if step > self.step:
                advised, pinned = _is_advised(past.decision), past.decision.pinned
                proposal = self._observe(past.observation, advised, pinned)
                self._adopt(past.decision)
                if not self._agrees(proposal, past.decision):
                    self.controller.follow(past.decision, self.horizon)
                self._bytes_to_snapshot -= len(self.observation) + len(self.decision)

    def _agrees(self, proposal: Proposal, decision: Decision) -> bool:
        rate = self.controller.setup.clamp(proposal.rate)
        same_rate = self._was_pinned or math.isclose(rate, decision.rate)
        return same_rate and (proposal.anchor, proposal.warning) == (
            decision.anchor,
            decision.warning,
        )

    def _within_bounds(self, rate: float) -> float:
        """A resumed run may have been given tighter bounds than its past had."""
        floor = self.min_rate if self.spec.HasField("min_rate") else 0.0
        return min(max(rate, floor), self.max_rate)

    def _adopt(self, decision: Decision) -> None:
        check_rate("a past decision's rate", decision.rate)
        if decision.step > limits.MAX_STEP:
            raise InvalidInputError(f"step may be at most {limits.MAX_STEP}")
        decision.ClearField("snapshot")
        if not self._advises:
            decision.rate = self._within_bounds(decision.rate)
        self.step, self.rate, self.reason = decision.step, decision.rate, decision.reason
        self.pin = decision.rate if decision.pinned and not self._advises else None
        self._was_pinned = decision.pinned or _is_advised(decision)
        self.decision = decision.SerializeToString()


def _is_advised(decision: Decision) -> bool:
    """By the decision, not the spec: a run can be resumed with `advise` turned on or off."""
    return bool(decision.advice_basis) and not decision.pinned
