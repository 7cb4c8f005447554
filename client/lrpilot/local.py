"""The engine in this process: the one place where the client loads the server's code."""

import functools

from lrpilot.errors import from_status
from lrpilot.server.engine.pilot import Pilot
from lrpilot.server.meta.library import PolicyLibrary
from lrpilot.server.refusals import RefusedError
from lrpilot.v1.service_pb2 import Decision, Observation, OpenRunRequest


@functools.cache
def _policies() -> PolicyLibrary:
    return PolicyLibrary(allow_paths=True)


class LocalEngine:
    def __init__(self, request: OpenRunRequest) -> None:
        try:
            self._pilot = Pilot(request.spec, _policies(), request.snapshot, request.steps)
        except RefusedError as refusal:
            raise from_status(refusal.code, str(refusal)) from None
        self.opening = self._pilot.opening(request.run_id)

    def decide(self, observation: Observation) -> Decision:
        decision = Decision()
        try:
            self._pilot.advance(observation, decision)
        except RefusedError as refusal:
            raise from_status(refusal.code, str(refusal)) from None
        return decision
