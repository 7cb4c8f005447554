"""Turning StepSize requests into stored decisions, each observation applied exactly once."""

import logging
import time
from collections.abc import Sequence
from typing import Protocol

from google.protobuf.message import DecodeError

from lrpilot.core.errors import (
    BehindError,
    InvalidInputError,
    LimitError,
    LrpilotError,
    PreconditionError,
    UnavailableError,
)
from lrpilot.server.engine.cache import HeldRun, RunCache
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Append, StoreError
from lrpilot.v1.limits import MAX_BATCH
from lrpilot.v1.service_pb2 import Decision, Observation, StepSizeRequest, StepSizeResponse

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 8
Pair = tuple[Observation, Decision]


class Tally(Protocol):
    def stored(self, reasons: list[tuple[str, str]], seconds: float) -> None:
        """One commit: each decision's controller and reason, and how long the store took."""

    def refused(self, code: int) -> None: ...


class Stepper:
    """Not thread-safe. A call changes memory and store together, or drops what it touched."""

    def __init__(self, store: Store, cache: RunCache, tally: Tally) -> None:
        self._store = store
        self._cache = cache
        self._tally = tally
        self._pending: dict[str, tuple[HeldRun, Append, list[tuple[str, str]]]] = {}
        self.last_commit_seconds = 0.0

    def answer(self, requests: Sequence[bytes]) -> list[bytes | LrpilotError]:
        """A response or a refusal for each request, after one commit for them all."""
        responses: list[StepSizeResponse | LrpilotError] = []
        accepted, pairs = [], []
        for data in requests:
            try:
                observations = _parse(data)
            except LrpilotError as refusal:
                responses.append(refusal)
                continue
            response = StepSizeResponse()
            add = response.decisions.add
            pairs += [(observation, add()) for observation in observations]
            accepted.append(data)
            responses.append(response)
        if pairs:
            self._decide_all(pairs, accepted)
        elif accepted:
            self._store.check()
        return [r if isinstance(r, LrpilotError) else r.SerializeToString() for r in responses]

    def _decide_all(self, pairs: list[Pair], requests: list[bytes]) -> None:
        lost = self._attempt(pairs)
        attempts = 1
        while lost:  # Another replica wrote to these runs first. They start again from the store.
            if attempts == MAX_ATTEMPTS:
                raise UnavailableError("other servers keep writing to the same run; try again")
            attempts += 1
            as_sent = [observation for data in requests for observation in _parse(data)]
            again = [(o, d) for o, (_, d) in zip(as_sent, pairs, strict=True) if o.run_id in lost]
            for _, decision in again:
                decision.Clear()
            lost = self._attempt(again)

    def _attempt(self, pairs: list[Pair]) -> set[str]:
        """Decide and commit; return the runs that lost their compare-and-swap."""
        self._pending = {}
        pending = self._pending
        try:
            for observation, decision in pairs:
                try:
                    self._decide(observation, decision)
                except StoreError:
                    raise
                except LrpilotError as refusal:
                    decision.error.code, decision.error.message = refusal.code, str(refusal)
                    self._tally.refused(refusal.code)
            return self._commit() if pending else set()
        except BaseException:
            for run_id in pending:
                self._cache.drop(run_id)
            raise

    def _decide(self, observation: Observation, decision: Decision) -> None:
        run_id, step = observation.run_id, observation.step
        pending = self._pending.get(run_id)
        run = pending[0] if pending else self._cache.get(run_id)
        if step != run.pilot.step + 1 or run.closed:
            # Only a write is checked by the commit, so any other answer needs a fresh view.
            run = run if pending else self._cache.get_fresh(run_id)
            if step <= run.pilot.step:
                self._repeat(run, step, decision)
                return
            if run.closed:
                raise PreconditionError(f"run {run_id} is closed")
            if observation.consecutive and step > run.pilot.step + 1:
                raise BehindError(f"run {run_id} is stored only up to step {run.pilot.step}")

        pilot = run.pilot
        observation.ClearField("run_id")  # The store knows the run by its key.
        try:
            pilot.advance(observation, decision)
        except LrpilotError:
            raise
        except Exception as error:
            log.exception("the %s controller failed on run %s", run.controller, run_id)
            self._cache.drop(run_id)
            raise LrpilotError(f"the {run.controller} controller failed: {error}") from error
        run.note_signals(observation)
        if pending is None:
            pending = self._pending[run_id] = (run, Append(run.key, run.revision, step, []), [])
        _, append, reasons = pending
        append.step = step
        append.steps.append((step, pilot.observation, pilot.decision))
        reasons.append((run.controller, pilot.reason))
        if snapshot := decision.snapshot:
            append.snapshot = (step, snapshot)

    def _repeat(self, run: HeldRun, step: int, decision: Decision) -> None:
        if step == 0:
            raise InvalidInputError("step is missing; steps count from 1")
        if step == run.pilot.step:
            decision.ParseFromString(run.pilot.decision)
            return
        unstored = self._pending[run.id][1].steps if run.id in self._pending else []
        stored = [entry[:3] for entry in self._store.history(run.key, step - 1, step)]
        for past_step, _, past in unstored + stored:
            if past_step == step:
                decision.ParseFromString(past)
                return
        raise PreconditionError(f"step {step} comes too late: the run is at step {run.pilot.step}")

    def _commit(self) -> set[str]:
        now, started = time.time(), time.perf_counter()
        try:
            conflicts = self._store.append([entry[1] for entry in self._pending.values()], now)
        finally:
            self.last_commit_seconds = time.perf_counter() - started
        lost, stored = set(), []
        for run, _, reasons in self._pending.values():
            if run.key in conflicts:
                lost.add(run.id)
                self._cache.drop(run.id)
            else:
                run.revision += 1
                run.seen = now
                stored += reasons
        self._tally.stored(stored, self.last_commit_seconds)
        return lost


def _parse(data: bytes) -> Sequence[Observation]:
    try:
        observations = StepSizeRequest.FromString(data).observations
    except DecodeError:
        raise InvalidInputError("the request is not a StepSizeRequest") from None
    if len(observations) > MAX_BATCH:
        raise LimitError(f"a request may hold at most {MAX_BATCH} observations")
    return observations
