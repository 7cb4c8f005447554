"""A run decided in this process."""

import functools

from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.v1.service_pb2 import Decision, Observation, OpenRunRequest


@functools.cache
def _policies() -> PolicyLibrary:
    return PolicyLibrary(allow_paths=True)


class LocalEngine:
    def __init__(self, request: OpenRunRequest) -> None:
        self._pilot = Pilot(request.spec, _policies(), request.snapshot, request.steps)
        self.opening = self._pilot.opening(request.run_id)

    def decide(self, observation: Observation) -> Decision:
        decision = Decision()
        self._pilot.advance(observation, decision)
        return decision
