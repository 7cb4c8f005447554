"""Opening, pinning, closing and deleting runs. Each retries until its compare-and-swap wins."""

import contextlib
import math
import time
import uuid

from lrpilot.core.errors import (
    AlreadyExistsError,
    InvalidInputError,
    LimitError,
    PreconditionError,
)
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.server.engine.cache import RUN_ID, RunCache, load_run, pin_of
from lrpilot.server.engine.catalog import presence
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Append, DamageError, Origin, StoredRun
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_PAGE

MAX_PIN_TIME = 1e12  # Any time below this has a later one.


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
        if not 0 <= request.pin.time < MAX_PIN_TIME:
            raise InvalidInputError(f"a pin's time cannot be {request.pin.time}")
        while True:
            stored = self._store.load(run_id)
            if self._catch_up(stored, request) if stored else self._create(run_id, request):
                break
        run = self._cache.get_fresh(run_id)
        response = run.pilot.opening(run_id)
        if run.pin:
            response.pin.CopyFrom(run.pin)
        return response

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
        if rate is not None:  # By the spec alone, so that a damaged run can be pinned.
            spec = pb.RunSpec.FromString(load_run(self._store, request.run_id).origin.spec)
            Pilot(spec, self._policies).check_pin(rate)
        while True:
            head = load_run(self._store, request.run_id).head
            if head.closed:
                raise PreconditionError(f"run {request.run_id} is closed")
            later = max(time.time(), math.nextafter(head.pin_time, math.inf))  # Clocks differ.
            if self._store.update(head._replace(pin=rate, pin_time=later)):
                with contextlib.suppress(DamageError):
                    self._cache.get_fresh(request.run_id)
                return pb.PinRunResponse()

    def delete(self, request: pb.DeleteRunsRequest) -> pb.DeleteRunsResponse:
        if len(request.run_ids) > MAX_PAGE:
            raise LimitError(f"a request may delete at most {MAX_PAGE} runs")
        heads = self._store.heads(list(filter(RUN_ID.fullmatch, request.run_ids)))
        deleted = self._store.delete(
            *(h for h in heads.values() if presence(h) != pb.PRESENCE_LIVE)
        )
        response = pb.DeleteRunsResponse()
        for run_id in sorted(heads):
            if heads[run_id].key in deleted:
                self._cache.drop(run_id)
                response.deleted_ids.append(run_id)
            else:  # It is live, or someone has just written to it.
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
        pin = self._first_pin(request)
        if pin.time:
            pilot.set_pin(pin.rate)
        news = _news(pilot, request, request.parent_step)
        return self._store.create(origin, pilot.pin, news, pin.time)

    def _first_pin(self, request: pb.OpenRunRequest) -> pb.Pin:
        """A branch of an open run takes its place, so a word given since the checkpoint holds."""
        inherits = request.parent_id and request.HasField("pin")
        parent = self._store.load(request.parent_id) if inherits else None
        pin = pin_of(parent.head) if parent and not parent.head.closed else None
        return pin if pin and pin.time > request.pin.time else request.pin

    def _catch_up(self, stored: StoredRun, request: pb.OpenRunRequest) -> bool:
        origin, head, *_ = stored
        spec = pb.RunSpec.FromString(origin.spec)
        if request.spec not in (spec, pb.RunSpec.FromString(origin.asked_spec)):
            raise AlreadyExistsError(f"run {origin.id} exists with other settings; use a new id")
        if head.closed:
            raise PreconditionError(f"run {origin.id} is closed")
        pilot = Pilot(spec, self._policies, request.snapshot, request.steps)
        if request.pin.time > head.pin_time:
            pilot.set_pin(request.pin.rate)
            self._store.update(head._replace(pin=pilot.pin, pin_time=request.pin.time))
            return False  # Won or lost, the rest needs the new revision.
        if pilot.step <= head.step and self._is_readable(origin.id):
            return True
        news = _news(pilot, request, head.step)
        news.key, news.revision, news.step = head.key, head.revision, max(news.step, head.step)
        return not self._store.append([news], time.time())

    def _is_readable(self, run_id: str) -> bool:
        try:
            self._cache.get_fresh(run_id)
        except DamageError:
            return False
        return True


def _news(pilot: Pilot, request: pb.OpenRunRequest, after: int) -> Append:
    """The pilot's state and the request's steps past `after`, as a write to no run yet."""
    steps = []
    for past in request.steps:
        if past.observation.step > after:
            past.observation.ClearField("run_id")
            past.observation.ClearField("pin")
            past.decision.ClearField("snapshot")
            past.decision.ClearField("pin")
            observation, decision = past.observation, past.decision
            steps.append(
                (observation.step, observation.SerializeToString(), decision.SerializeToString())
            )
    return Append(0, 0, pilot.step, steps, (pilot.step, pilot.snapshot()))
