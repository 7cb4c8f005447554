"""`start`, and the `Run` that it returns."""

import contextlib
import logging
import os
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from lrpilot.arguments import amend, declare, horizon_steps, make_route, make_spec
from lrpilot.checkpoint import Checkpoint
from lrpilot.core.advice import summary
from lrpilot.core.errors import LrpilotError, ServiceError
from lrpilot.core.signals import Learner
from lrpilot.link import Link, open_here
from lrpilot.observer import Observer
from lrpilot.overrun import OVERRUN_WARNING, new_horizon
from lrpilot.remote.endpoint import Endpoint
from lrpilot.remote.route import OnOutage, Route
from lrpilot.v1.service_pb2 import Decision, Observation, OpenRunRequest, RunSpec

log = logging.getLogger("lrpilot")

LOCK_POLL_SECONDS = 0.1
_runs: "weakref.WeakSet[Run]" = weakref.WeakSet()


def start(
    name: str | None = None,
    *,
    rate: float,
    learner: Learner | None = None,
    controller: str = "auto",
    options: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    params: Any = None,
    min_rate: float | None = None,
    max_rate: float | None = None,
    average: bool = False,
    advise: bool | None = None,
    labels: Mapping[str, Any] | None = None,
    resume: Mapping[str, Any] | None = None,
    address: str | Endpoint | None = None,
    on_outage: OnOutage = "continue",
    timeout: float | None = None,
) -> "Run":
    """Start a run. Train at `run.rate`, and report with `run.step`.

    Args:
        name: Runs that share one are an experiment's seeds. Every run has an id of its own.
        rate: The start rate.
        learner: What is being trained, which picks the rule that `auto` steers by.
        controller: The rule that picks the rates, and `options` its settings.
        horizon: The planned number of `step` calls.
        params: The first anchor. Without it, the first reported parameters are.
        min_rate: No rate is below this, nor above `max_rate`.
        average: Keep `Run.average`, at the cost of one copy of the parameters.
        advise: The trainer keeps its own rate, and `Run.advice` is the controller's. A resumed
            run goes on as it was, unless this is True or False.
        labels: Short names and values, such as a seed, to store with the run as text.
        resume: A `state_dict()` to go on from, as a new branch of that run.
        address: HOST:PORT of a service, by default LRPILOT_ADDRESS. With neither, the run
            is decided in this process.
        on_outage: With "continue", a step does not depend on the service: this process works
            out the same rate. With "wait" or "raise", each rate is stored before it is returned,
            and an outage makes the step wait, or raise `UnavailableError`.
        timeout: Seconds without an answer that make an outage.
    """
    spec = make_spec(name, rate, controller, options, horizon, min_rate, max_rate, average, labels)
    observer = Observer(average=spec.average, first_params=params)
    declare(spec, learner, may_be_linear=observer.may_be_linear())
    return Run(spec, make_route(address, on_outage, timeout), observer, resume, advise)


class Run:
    """One training run, made by `start`. Safe to share between threads."""

    def __init__(
        self,
        spec: RunSpec,
        route: Route | None,
        observer: Observer,
        resume: Mapping[str, Any] | None,
        advise: bool | None,
    ) -> None:
        self._asked, self._route, self._advise = spec, route, advise
        self._lock = threading.RLock()  # A signal handler may save a checkpoint mid-step.
        self._closed = False
        self._observed_step = 0  # Until the observer has kept that step.
        self._warnings: set[str] = set()
        if resume is None:
            self._observer, spec.advise = observer, bool(advise)
            request = OpenRunRequest(run_id=uuid.uuid4().hex, spec=spec)
            self._link = _open_link(request, route, at_start=True)
            if spec.advise and not self._link.decision.advice_basis:
                self._link.close()
                raise ServiceError("the service is too old to advise; upgrade it")
            self._vectors: tuple[str, ...] | None = None  # Those that the observer reports.
            self._note(self._link.decision)
            self._horizon, self._horizon_moved = spec.horizon, False
        else:
            self._branch(resume, at_start=True)
        _runs.add(self)

    @property
    def id(self) -> str:
        return self._link.journal.run_id

    @property
    def rate(self) -> float:
        return self._link.decision.rate

    @property
    def advice(self) -> float | None:
        """In an advised or pinned run, the controller's rate. None if it cannot tell."""
        return self._link.decision.advice or None

    @property
    def reason(self) -> str:
        return self._link.decision.reason

    @property
    def anchor(self) -> int:
        """When this goes up, measure `distance` from the current parameters."""
        return self._link.decision.anchor

    @property
    def decision(self) -> Decision:
        """The latest decision whole, with its step, phase, diagnostic and threshold."""
        return Decision.FromString(self._link.decision.SerializeToString())

    @property
    def horizon(self) -> int | None:
        return self._horizon or None

    @horizon.setter
    def horizon(self, horizon: int | None) -> None:
        with self._lock:
            self._horizon, self._horizon_moved = horizon_steps(horizon), True

    @property
    def average(self) -> Any:
        """The mean of the settled parameters, as NumPy arrays nested like `params`."""
        with self._lock:
            if self._observer.average is None:
                raise LrpilotError("this run keeps no average; start it with average=True")
            return self._observer.average.value()

    def step(self, **signals: Any) -> float:
        """Report one observation, and return the next rate. Every keyword is optional.

        Keyword Args:
            params: The parameters now: an array, a tensor, or a list, dict or generator of them.
            distance: In place of `params`, their distance from the anchor, or their norm.
            gradient: The gradient at `params`, which the coming update follows.
            episode_return: The latest return; NaN if no episode has ended.
            loss: The latest training loss.
            eval_loss: The loss on held-out data, at the steps that have one.
            kl: The KL divergence that the last update caused.
            stopped_early: True if that update was cut short because its KL was too high.
            q_step: The RMS change that one update made to Q, over the RMS TD error.
            context: Numbers that describe the task, for a meta-policy.
            applied_rate: The rate used since the last step, if it was not `Run.rate`.
        """
        observation = Observation()
        with self._lock:
            if self._observe(observation, signals):
                self._observer.tracker.measure(observation)
            return self._adopt(self._link.decide(observation))

    def forget_params(self) -> None:
        """Call after reshaping the model. Distances and the average start again from it."""
        with self._lock:
            self._complete_step()
            self._observer.forget_params()

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint of built-in types. It needs no service, and holds no credentials."""
        while True:
            with self._between_steps() as locked:
                if locked:
                    self._complete_step()
                link, observer = self._link, self._observer
                run = link.journal.open_request().SerializeToString()
                state = observer.checkpoint(run, link.decision.step, self._horizon).to_dict()
                if locked or link.waiting:  # Otherwise the step went through meanwhile.
                    return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint, as a new branch with a new id. The run so far is closed."""
        with self._lock:
            self._check_open()
            old = self._link
            self._branch(state, at_start=False)
            old.close()

    def close(self) -> None:
        """End the run, once its last steps are stored or `timeout` has passed. Never raises."""
        with self._between_steps():
            link = self._link
            if link.journal.spec.advise and not self._closed:
                _log_advice(link.journal.spec, link.decision)
            self._closed = True
            self._route, self._link = None, link.detached()
            link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        name, step = self._link.journal.spec.name, self._link.decision.step
        return f"<Run {name!r} {self.id[:8]} at step {step}, rate {self.rate:.3g}>"

    def __reduce__(self) -> Any:
        raise LrpilotError("a Run cannot be pickled or copied; save run.state_dict() instead")

    def _observe(self, observation: Observation, signals: dict[str, Any]) -> bool:
        """True if the tracker has parameters to measure."""
        self._check_open()
        if self._observed_step:
            self._complete_step()
        journal, last = self._link.journal, self._link.decision
        step = last.step
        observation.run_id = journal.run_id
        observation.step = self._observed_step = step + 1
        observation.consecutive = step == journal.last_step
        if step > self._horizon > 0:
            self._run_over(step + 1)
        if self._horizon_moved:  # Sent with every step from then on, so it cannot get lost.
            observation.horizon = self._horizon
        return self._observer.describe(observation, last, signals)

    def _adopt(self, decision: Decision) -> float:
        self._observer.keep(decision)
        self._observed_step = 0
        if decision.warning or self._link.vectors is not self._vectors:
            self._note(decision)
        return decision.rate

    def _note(self, decision: Decision) -> None:
        vectors = self._link.vectors
        if vectors not in (None, self._vectors):
            self._observer.serve(self._link.journal.spec, vectors or ())
        self._vectors = vectors
        self._warn(decision.warning)

    def _warn(self, warning: str) -> None:
        if warning and warning not in self._warnings:
            self._warnings.add(warning)
            log.warning("lrpilot: %s.", warning)

    def _run_over(self, step: int) -> None:
        if not self._link.journal.spec.advise:
            self._warn(OVERRUN_WARNING)
        if longer := new_horizon(step, self._horizon, self._link.journal.spec.controller):
            self.horizon = longer

    def _complete_step(self) -> None:
        """A signal or an exception may have come between a step's decision and its end."""
        if self._observed_step and (latest := self._link.latest()).step == self._observed_step:
            self._adopt(latest)

    def _branch(self, state: Mapping[str, Any], *, at_start: bool) -> None:
        saved = Checkpoint.from_dict(state)
        request = OpenRunRequest.FromString(saved.run)
        step = request.steps[-1].decision.step if request.steps else 0
        if step > request.parent_step or not request.parent_id:  # A stepless branch is not kept.
            request.parent_id, request.parent_step = request.run_id, step
        request.run_id = uuid.uuid4().hex
        amend(request.spec, self._asked, self._advise)
        request.pin.SetInParent()  # Also from an old checkpoint, the branch takes a later pin.
        link = _open_link(request, self._route, at_start=at_start)
        link.decision.step = saved.step  # Ahead of the journal if the rate was being held.
        observer, horizon = Observer.restore(saved, request.spec), saved.horizon
        if self._asked.horizon not in (0, request.spec.horizon):  # Asked anew, so it is meant.
            horizon = self._asked.horizon
        self._observed_step, self._horizon_moved, self._vectors = 0, True, saved.vectors
        self._link, self._observer, self._horizon = link, observer, horizon
        self._note(Decision())

    @contextlib.contextmanager
    def _between_steps(self) -> Iterator[bool]:
        """Take the lock and yield True, unless its holder is a step that waits out an outage."""
        while not self._lock.acquire(timeout=LOCK_POLL_SECONDS):
            if self._link.waiting:
                yield False
                return
        try:
            yield True
        finally:
            self._lock.release()

    def _check_open(self) -> None:
        if self._closed:
            raise LrpilotError("the run is closed")


def _open_link(request: OpenRunRequest, route: Route | None, *, at_start: bool) -> Link:
    if route is None:
        return Link(request, *open_here(request))
    # These load gRPC, which the in-process mode is spared.
    from lrpilot.remote.ahead import AheadLink
    from lrpilot.remote.blocking import BlockingLink

    if route.on_outage == "continue":
        return AheadLink(request, route, at_start=at_start)
    return BlockingLink(request, route)


def _log_advice(spec: RunSpec, decision: Decision) -> None:
    """As a warning, which is the least that Python shows unless logging is set up."""
    log.warning("lrpilot: %s%s.", spec.name and f"{spec.name!r}: ", summary(spec, decision))


def _unlock_runs() -> None:
    """A thread of the parent may have held a run's lock at the fork."""
    for run in _runs:
        run._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_runs)
