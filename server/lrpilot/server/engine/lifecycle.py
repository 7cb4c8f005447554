"""Opening, pinning, closing and deleting runs. Each retries until its compare-and-swap wins."""

import time
import uuid

from lrpilot.core.errors import (
    AlreadyExistsError,
    InvalidInputError,
    LimitError,
    NotFoundError,
    PreconditionError,
)
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.server.engine.cache import RUN_ID, RunCache, load_run
from lrpilot.server.engine.catalog import presence
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Append, Origin, StoredRun
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_PAGE


class Lifecycle:
    """Not thread-safe: it shares its store and cache with the stepper."""

    def __init__(self, store: Store, cache: RunCache, policies: PolicyLibrary) -> None:
        self._store = store
        self._cache = cache
        self._policies = policies

    def open(self, request: pb.OpenRunRequest) -> pb.OpenRunResponse:
        run_id = request.run_id or uuid.uuid4().hex
        if not all(RUN_ID.fullmatch(given) for given in (run_id, request.parent_id or run_id)):
            raise InvalidInputError(
                'a run id has 1 to 64 characters from A-Z, a-z, 0-9, "-" and "_"'
            )
        while True:
            stored = self._store.load(run_id)
            if self._catch_up(stored, request) if stored else self._create(run_id, request):
                break
        return self._cache.get_fresh(run_id).pilot.opening(run_id)

    def close(self, request: pb.CloseRunRequest) -> pb.CloseRunResponse:
        while True:
            origin, head, *_ = load_run(self._store, request.run_id)
            unused = head.step == origin.parent_step
            if (
                self._store.delete(head)
                if unused
                else self._store.update(head._replace(closed=True))
            ):
                self._cache.drop(origin.id)
                return pb.CloseRunResponse()

    def pin(self, request: pb.PinRunRequest) -> pb.PinRunResponse:
        rate = request.rate if request.HasField("rate") else None
        if rate is not None:
            self._cache.get(request.run_id).pilot.check_pin(rate)
        while True:
            head = load_run(self._store, request.run_id).head
            if head.closed:
                raise PreconditionError(f"run {request.run_id} is closed")
            if self._store.update(head._replace(pin=rate)):
                self._cache.get_fresh(request.run_id)
                return pb.PinRunResponse()

    def delete(self, request: pb.DeleteRunsRequest) -> pb.DeleteRunsResponse:
        if len(request.run_ids) > MAX_PAGE:
            raise LimitError(f"a request may delete at most {MAX_PAGE} runs")
        response = pb.DeleteRunsResponse()
        with self._store.transaction():
            for run_id in sorted(set(request.run_ids)):
                try:
                    head = load_run(self._store, run_id).head
                except NotFoundError:
                    continue
                # Losing the swap means that someone has just written to the run.
                if presence(head) != pb.PRESENCE_LIVE and self._store.delete(head):
                    self._cache.drop(run_id)
                    response.deleted_ids.append(run_id)
                else:
                    response.spared_ids.append(run_id)
        return response

    def _create(self, run_id: str, request: pb.OpenRunRequest) -> bool:
        pilot = Pilot(request.spec, self._policies, request.snapshot, request.steps)
        if request.parent_step > pilot.step:
            raise InvalidInputError("parent_step lies beyond the snapshot and steps that were sent")
        origin = Origin(
            run_id,
            pilot.spec.name,
            pilot.spec.controller,
            pilot.spec.SerializeToString(),
            request.spec.SerializeToString(),
            request.parent_id,
            request.parent_step,
            time.time(),
        )
        return self._store.create(origin, pilot.pin, _news(pilot, request, request.parent_step))

    def _catch_up(self, stored: StoredRun, request: pb.OpenRunRequest) -> bool:
        origin, head, *_ = stored
        spec = pb.RunSpec.FromString(origin.spec)
        if request.spec not in (spec, pb.RunSpec.FromString(origin.asked_spec)):
            raise AlreadyExistsError(f"run {origin.id} exists with other settings; use a new id")
        if head.closed:
            raise PreconditionError(f"run {origin.id} is closed")
        pilot = Pilot(spec, self._policies, request.snapshot, request.steps)
        if pilot.step <= head.step:
            return True
        news = _news(pilot, request, head.step)
        news.key, news.revision = head.key, head.revision
        return not self._store.append([news], time.time())


def _news(pilot: Pilot, request: pb.OpenRunRequest, after: int) -> Append:
    """The pilot's state and the request's steps past `after`, as a write to no run yet."""
    steps = []
    for past in request.steps:
        if past.observation.step > after:
            past.observation.ClearField("run_id")
            past.decision.ClearField("snapshot")
            observation, decision = past.observation, past.decision
            steps.append(
                (observation.step, observation.SerializeToString(), decision.SerializeToString())
            )
    return Append(0, 0, pilot.step, steps, (pilot.step, pilot.snapshot()))
