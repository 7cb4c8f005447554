"""A run's link to whoever decides for it. This one decides in the process; `remote` has others."""

import functools
from collections.abc import Hashable, Sequence
from typing import Self

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.journal import Journal
from lrpilot.v1.service_pb2 import Decision, Observation, OpenRunRequest, OpenRunResponse


class Link:
    """Not thread-safe: its `Run` holds the lock. A step counts once it is in the journal."""

    group: Hashable = None  # Links of one group can be asked about together.

    def __init__(
        self, request: OpenRunRequest, opening: OpenRunResponse, pilot: Pilot | None = None
    ) -> None:
        self.journal = Journal(request, opening)
        self.decision = opening.decision
        # Those that the controller reads; None while that is not known.
        self.vectors: tuple[str, ...] | None = tuple(opening.vectors)
        self._pilot = pilot  # Level with the journal, or None.

    @property
    def waiting(self) -> bool:
        """Whether a step would be waiting out an outage, and so changing nothing."""
        return False

    @classmethod
    def ask(
        cls, links: Sequence[Self], observations: Sequence[Observation]
    ) -> Sequence[Decision | None]:
        """The service's answer for each link of one group, where it gives one in time."""
        return [None] * len(links)

    def conclude(self, observation: Observation, answer: Decision | None) -> Decision:
        """The decision on a step that was asked about."""
        return self.decide(observation)

    def decide(self, observation: Observation) -> Decision:
        """`ask` and `conclude`, for one run."""
        return self._keep(*self._advance(observation))

    def latest(self) -> Decision:
        """`decision`, also in the middle of a step, or after one was interrupted."""
        last = self.journal.last
        if last and last.step > self.decision.step:
            self.decision = Decision.FromString(last.decision)
        return self.decision

    def detached(self) -> "Link":
        """What a closed run still needs, which is no connection."""
        link = Link(OpenRunRequest(), OpenRunResponse())
        link.journal, link.decision, link.vectors = self.journal, self.decision, self.vectors
        return link

    def close(self) -> None:
        """End the run wherever else it is known."""

    def _advance(
        self, observation: Observation, pin: float | None = None
    ) -> tuple[Pilot, Decision]:
        """Decide here. An interrupt could leave the pilot halfway, so only `_keep` puts it back."""
        pilot, self._pilot = self._pilot or make_pilot(self.journal.open_request()), None
        if pin is not None:
            pilot.set_pin(pin)
        decision = Decision()
        try:
            pilot.advance(observation, decision)
        except InvalidInputError:
            self._pilot = pilot
            raise
        return pilot, decision

    def _keep(self, pilot: Pilot, decision: Decision) -> Decision:
        self._record(pilot.observation, pilot.decision, decision)
        self._pilot = pilot
        return decision

    def _accept(self, observation: bytes, decision: Decision) -> Decision:
        """Take a decision that a service has stored."""
        self._pilot = None
        if decision.HasField("pin"):
            self.journal.learn(decision.pin)
            decision.ClearField("pin")
        self._record(observation, None, decision)
        return decision

    def _record(self, observation: bytes, serialised: bytes | None, decision: Decision) -> None:
        if snapshot := decision.snapshot:
            decision.ClearField("snapshot")
        serialised = serialised or decision.SerializeToString()
        self.journal.record(decision.step, observation, serialised, snapshot)
        self.decision = decision
        if snapshot:
            self._trim()

    def _trim(self) -> None:
        self.journal.forget_through(self.decision.step)


def open_here(request: OpenRunRequest) -> tuple[OpenRunResponse, Pilot]:
    """What a service would answer to this request, and the pilot that goes on from there."""
    pilot = make_pilot(request)
    opening = pilot.opening(request.run_id)
    opening.pin.rate, opening.pin.time = pilot.pin or 0.0, request.pin.time
    return opening, pilot


def make_pilot(request: OpenRunRequest) -> Pilot:
    pilot = Pilot(request.spec, _policies(), request.snapshot, request.steps)
    if request.pin.time:
        pilot.set_pin(request.pin.rate)
    return pilot


@functools.cache
def _policies() -> PolicyLibrary:
    return PolicyLibrary(allow_paths=True)
