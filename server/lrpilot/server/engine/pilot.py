"""One run's state machine. The service and the in-process mode both decide through it."""

import math
from collections.abc import Iterable

import msgspec
from google.protobuf.message import DecodeError
from msgspec import MsgspecError

from lrpilot.server.controllers.base import Proposal
from lrpilot.server.engine.snapshot import Snapshot
from lrpilot.server.engine.spec import build_controller, check_horizon, check_rate
from lrpilot.server.meta.library import PolicyLibrary
from lrpilot.server.refusals import InvalidError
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
                self._adopt(Decision.FromString(saved.decision))
            else:
                self._decide(self.controller.first(), Decision())
            self._replay(steps)
        except (ArithmeticError, LookupError, ValueError, DecodeError, MsgspecError) as error:
            raise InvalidError(f"the run's saved state is damaged: {error}") from error

    def opening(self, run_id: str) -> OpenRunResponse:
        return OpenRunResponse(
            run_id=run_id,
            spec=self.spec,
            decision=Decision.FromString(self.decision),
            vectors=self.controller.vectors,
        )

    def advance(self, observation: Observation, decision: Decision) -> None:
        """Fill in `decision` for a step later than the last. A refusal changes nothing."""
        proposal = self._observe(observation)
        self._decide(proposal, decision)
        self._bytes_to_snapshot -= len(self.observation) + len(self.decision)
        if self._bytes_to_snapshot <= 0:
            decision.snapshot = self.snapshot()

    def snapshot(self) -> bytes:
        data = Snapshot(
            self.spec.controller,
            self.controller.state_version,
            msgspec.Raw(msgspec.msgpack.encode(self.controller.state)),
            self.horizon,
            self._vector_lengths,
            self.decision,
        ).to_bytes()
        self._bytes_to_snapshot = max(SNAPSHOT_EVERY_BYTES, 2 * len(data))
        return data

    def check_pin(self, rate: float) -> None:
        check_rate("a pinned rate", rate)
        if self.spec.HasField("min_rate") and rate < self.min_rate:
            raise InvalidError(f"{rate} is below the run's min_rate, {self.min_rate}")
        if rate > self.max_rate:
            raise InvalidError(f"{rate} is above the run's max_rate, {self.max_rate}")

    def _observe(self, observation: Observation) -> Proposal:
        step, distance = observation.step, observation.distance
        if step > limits.MAX_STEP:
            raise InvalidError(f"step may be at most {limits.MAX_STEP}")
        if distance < 0 or observation.moved < 0:
            raise InvalidError("distance and moved may not be negative")
        if not 0 < observation.applied_rate < math.inf:
            if not observation.HasField("applied_rate"):
                observation.applied_rate = self.rate
            elif observation.applied_rate != 0:  # A warm-up may start from zero.
                check_rate("applied_rate", observation.applied_rate)
        horizon = self.horizon
        if observation.HasField("horizon"):
            horizon = observation.horizon
            check_horizon(type(self.controller), horizon)
        lengths, serialised = self._vector_lengths, observation.SerializeToString()
        if self.controller.vectors or len(serialised) > limits.MAX_VECTOR:
            lengths = self._check_vectors(observation)

        proposal = self.controller.update(observation, horizon)
        self.step, self.horizon, self._vector_lengths = step, horizon, lengths
        self.observation = serialised
        if not math.isfinite(distance + observation.loss):
            proposal.diverging = True
        return proposal

    def _check_vectors(self, observation: Observation) -> dict[str, int]:
        lengths = dict(self._vector_lengths)
        for field in ("params", "gradient", "context"):
            length = len(getattr(observation, field))
            if length > limits.MAX_VECTOR:
                raise InvalidError(f"{field} has {length} values; the most is {limits.MAX_VECTOR}")
            if length and lengths.setdefault(field, length) != length:
                raise InvalidError(
                    f"{field} changed shape, from {lengths[field]} values to {length}"
                )
        return lengths

    def _decide(self, proposal: Proposal, decision: Decision) -> None:
        rate, reason = proposal.rate, proposal.reason
        if self.pin is not None:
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
        self.decision = decision.SerializeToString()

    def _replay(self, steps: Iterable[Step]) -> None:
        """Rebuild the controller's state. The decisions stand as they were made."""
        previous = 0
        for past in steps:
            step = past.observation.step
            if step <= previous or past.decision.step != step:
                raise InvalidError("steps must rise, each with its own decision")
            check_rate("a past decision's rate", past.decision.rate)
            previous = step
            if step > self.step:
                self._observe(past.observation)
                self._adopt(past.decision)
                self._bytes_to_snapshot -= len(self.observation) + len(self.decision)

    def _adopt(self, decision: Decision) -> None:
        check_rate("a past decision's rate", decision.rate)
        if decision.step > limits.MAX_STEP:
            raise InvalidError(f"step may be at most {limits.MAX_STEP}")
        decision.ClearField("snapshot")
        # A resumed run may have been given tighter bounds than its past had.
        floor = self.min_rate if self.spec.HasField("min_rate") else 0.0
        decision.rate = min(max(decision.rate, floor), self.max_rate)
        self.step, self.rate, self.reason = decision.step, decision.rate, decision.reason
        self.pin = decision.rate if decision.pinned else None
        self.decision = decision.SerializeToString()
