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
    PinChangedError,
    PreconditionError,
    UnavailableError,
)
from lrpilot.server.engine.cache import HeldRun, RunCache
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Append, DamageError, StoreError
from lrpilot.v1.limits import MAX_BATCH
from lrpilot.v1.service_pb2 import (
    TIMING_DECIDED,
    TIMING_DECIDING,
    Decision,
    Observation,
    StepSizeRequest,
    StepSizeResponse,
)

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 8
Job = tuple[Observation, int, Decision]  # With its request's timing, and the answer to fill in.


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
        accepted = []
        jobs: list[Job] = []
        for data in requests:
            try:
                request = _parse(data)
            except LrpilotError as refusal:
                responses.append(refusal)
                continue
            response = StepSizeResponse()
            add, timing = response.decisions.add, request.timing
            jobs += [(observation, timing, add()) for observation in request.observations]
            accepted.append(data)
            responses.append(response)
        if jobs:
            self._decide_all(jobs, accepted)
        elif accepted:
            self._store.check()
        return [r if isinstance(r, LrpilotError) else r.SerializeToString() for r in responses]

    def _decide_all(self, jobs: list[Job], requests: list[bytes]) -> None:
        damaged: dict[str, DamageError] = {}
        lost = self._attempt(jobs, damaged)
        attempts = 1
        while lost:  # These runs' steps were not stored. They start again from the store.
            if attempts == MAX_ATTEMPTS:
                raise UnavailableError("other servers keep writing to the same run; try again")
            attempts += 1
            as_sent = [
                observation for data in requests for observation in _parse(data).observations
            ]
            again = [
                (observation, timing, decision)
                for observation, (_, timing, decision) in zip(as_sent, jobs, strict=True)
                if observation.run_id in lost
            ]
            for *_, decision in again:
                decision.Clear()
            lost = self._attempt(again, damaged)

    def _attempt(self, jobs: list[Job], damaged: dict[str, DamageError]) -> set[str]:
        """Decide and commit; return the runs whose steps were not stored."""
        self._pending = {}
        pending = self._pending
        try:
            for observation, timing, decision in jobs:
                try:
                    if damaged and observation.run_id in damaged:
                        raise damaged[observation.run_id].with_traceback(None)
                    self._decide(observation, timing, decision)
                except DamageError as damage:
                    self._refuse(decision, damaged.setdefault(observation.run_id, damage))
                except StoreError:
                    raise
                except LrpilotError as refusal:
                    self._refuse(decision, refusal)
            return self._commit(damaged) if pending else set()
        except BaseException:
            for run_id in pending:
                self._cache.drop(run_id)
            raise

    def _refuse(self, decision: Decision, refusal: LrpilotError) -> None:
        decision.error.code, decision.error.message = refusal.code, str(refusal)
        if not isinstance(refusal, PinChangedError):  # That one is routine.
            self._tally.refused(refusal.code)

    def _decide(self, observation: Observation, timing: int, decision: Decision) -> None:
        run_id, step = observation.run_id, observation.step
        pending = self._pending.get(run_id)
        run = pending[0] if pending else self._cache.get(run_id)
        known = observation.pin.time if observation.HasField("pin") else None
        if step != run.pilot.step + 1 or run.closed or (known and _lacks_pin(run, known)):
            # Only a write is checked by the commit, so any other answer needs a fresh view.
            run = run if pending else self._cache.get_fresh(run_id)
            if step <= run.pilot.step:
                self._repeat(run, step, decision)
                _tell_pin(run, known, decision)
                return
            if run.closed:
                raise PreconditionError(f"run {run_id} is closed")
            if observation.consecutive and step > run.pilot.step + 1:
                raise BehindError(f"run {run_id} is stored only up to step {run.pilot.step}")
            if known and _lacks_pin(run, known):
                raise BehindError(f"the store lacks the pin of run {run_id}")

        pilot = run.pilot
        observation.ClearField("run_id")  # The store knows the run by its key.
        try:
            if run.pin is None and known is None:
                pilot.advance(observation, decision)
            else:
                _advance_with_pins(run, observation, timing, decision)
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
            self._cache.weigh(run, snapshot)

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
                try:
                    decision.ParseFromString(past)
                except DecodeError:
                    raise DamageError(f"step {step} of run {run.id} is unreadable") from None
                return
        raise PreconditionError(f"step {step} comes too late: the run is at step {run.pilot.step}")

    def _commit(self, damaged: dict[str, DamageError]) -> set[str]:
        now, started = time.time(), time.perf_counter()
        try:
            conflicts = self._store.append([entry[1] for entry in self._pending.values()], now)
        except DamageError:
            conflicts = self._commit_apart(now, damaged)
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

    def _commit_apart(self, now: float, damaged: dict[str, DamageError]) -> set[int]:
        """Find the runs that write to a damaged page, and store the others."""
        unstored = set()
        for run, append, _ in self._pending.values():
            try:
                unstored |= self._store.append([append], now)
            except DamageError as damage:
                damaged[run.id] = damage
                unstored.add(run.key)
        return unstored


def _lacks_pin(run: HeldRun, known: float) -> bool:
    return run.pin is None or known > run.pin.time


def _tell_pin(run: HeldRun, known: float | None, decision: Decision) -> None:
    if run.pin and run.pin.time > (known or 0.0):
        decision.pin.CopyFrom(run.pin)


def _advance_with_pins(
    run: HeldRun, observation: Observation, timing: int, decision: Decision
) -> None:
    """The stored decision is the one that the trainer uses, also before it has heard of a pin."""
    pilot, pin = run.pilot, run.pilot.pin
    known_rate, known = observation.pin.rate, observation.pin.time
    observation.ClearField("pin")
    try:
        if timing == TIMING_DECIDED:
            pilot.set_pin(known_rate)
        elif timing == TIMING_DECIDING and known_rate != (pin or 0.0):
            raise PinChangedError(f"run {run.id} has another pin")
        pilot.advance(observation, decision)
    finally:
        pilot.pin = pin
        _tell_pin(run, known, decision)


def _parse(data: bytes) -> StepSizeRequest:
    try:
        request = StepSizeRequest.FromString(data)
    except DecodeError:
        raise InvalidInputError("the request is not a StepSizeRequest") from None
    if len(request.observations) > MAX_BATCH:
        raise LimitError(f"a request may hold at most {MAX_BATCH} observations")
    return request
