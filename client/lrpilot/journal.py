"""What a client holds of its run: enough to open it on any engine."""

from lrpilot.v1.service_pb2 import Decision, OpenRunRequest, RunSpec

# Steps that no service has stored are kept up to this size, to fill its history later.
MAX_BACKLOG_BYTES = 256 * 1024


class Journal:
    """The run's identity, its latest snapshot, and its recent steps as wire bytes."""

    def __init__(self, request: OpenRunRequest, spec: RunSpec) -> None:
        self.run_id: str = request.run_id
        self.spec = spec
        self._parent_id, self._parent_step = request.parent_id, request.parent_step
        self._snapshot = request.snapshot
        self._steps = [
            (past.observation.SerializeToString(), past.decision.SerializeToString())
            for past in request.steps
        ]
        self._before_snapshot = 0  # How many of the steps the snapshot has made history.
        self.last_step: int = request.steps[-1].decision.step if request.steps else 0

    def record(self, observation: bytes, decision: Decision, *, keep_backlog: bool) -> None:
        snapshot = decision.snapshot
        if snapshot:
            decision.ClearField("snapshot")
        steps = self._steps
        steps.append((observation, decision.SerializeToString()))
        self.last_step = decision.step
        if snapshot:
            self._snapshot = snapshot
            if not keep_backlog:
                del steps[:-1]
            elif sum(len(o) + len(d) for o, d in steps) > MAX_BACKLOG_BYTES:
                del steps[: len(steps) // 2]
            self._before_snapshot = len(steps) - 1

    def open_request(self, *, with_backlog: bool) -> OpenRunRequest:
        request = OpenRunRequest(
            run_id=self.run_id,
            spec=self.spec,
            snapshot=self._snapshot,
            parent_id=self._parent_id,
            parent_step=self._parent_step,
        )
        for observation, decision in self._steps[0 if with_backlog else self._before_snapshot :]:
            past = request.steps.add()
            past.observation.ParseFromString(observation)
            past.decision.ParseFromString(decision)
        return request
