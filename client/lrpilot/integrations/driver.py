"""What every integration shares: starting, resuming and closing a run, across ranks."""

import _thread
import atexit
import dataclasses
import inspect
import logging
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from lrpilot.arguments import UNDECLARED
from lrpilot.core.errors import InvalidInputError, LrpilotError
from lrpilot.core.signals import Learner
from lrpilot.remote.endpoint import Endpoint
from lrpilot.run import Run, start

log = logging.getLogger("lrpilot")

_open_runs: set[Run] = set()


class StartArguments(dict[str, Any]):
    """The user's keywords for `lrpilot.start`. A pickle of them holds no token."""

    @classmethod
    def checked(cls, **keywords: Any) -> Self:
        inspect.signature(start).bind_partial(**keywords)  # A misspelt keyword fails here.
        if not isinstance(options := keywords.get("options"), Mapping | None):
            raise InvalidInputError(f"options must be a dict, not {type(options).__name__}")
        return cls(keywords)

    @property
    def options(self) -> dict[str, Any]:
        given = self.get("options") or {}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def learner(self) -> str | None:
        learner: str | None = self.get("learner") or self.options.get("learner")
        return learner

    @property
    def controller(self) -> str:
        return self.get("controller") or "auto"

    @property
    def advising(self) -> bool:
        """If so, the trainer's own rate must be left as it is."""
        return bool(self.get("advise"))

    def __deepcopy__(self, _: Any) -> Self:
        return type(self)(self)

    def __reduce__(self) -> Any:
        if not isinstance(endpoint := self.get("address"), Endpoint):
            return type(self), (dict(self),)
        fields = dataclasses.asdict(endpoint)
        del fields["token"]  # The process that unpickles it takes its own LRPILOT_TOKEN.
        return _with_endpoint, (self | {"address": None}, fields)


def _with_endpoint(keywords: dict[str, Any], fields: dict[str, Any]) -> StartArguments:
    return StartArguments(keywords, address=Endpoint(**fields))


class Status(NamedTuple):
    """What every rank knows of the run."""

    rate: float
    reason: str
    step: int = 0
    pinned: bool = False
    advice: float | None = None


Share = Callable[[Callable[[], Status | None]], Status | None]


class Driver:
    """One run for an integration, closed at the latest when this is collected, or at exit.

    Args:
        share: Does some work on the rank that holds the run, and gives every rank its result.
    """

    def __init__(self, arguments: StartArguments, share: Share = lambda work: work()) -> None:
        self.arguments = arguments
        self.run: Run | None = None  # Only the leading rank has one.
        self.status = Status(0.0, "not started")
        self._share = share
        self._warned: set[str] = set()
        self._finalizer: weakref.finalize[Any, Any] | None = None

    def start(self, **worked_out: Any) -> None:
        """Takes the keywords of `open`. Every rank must call it."""
        self._update(lambda: self.open(**worked_out))

    def open(
        self,
        *,
        rate: float,
        horizon: int | None = None,
        learner: Learner | None = None,
        options: Mapping[str, Any] | None = None,
        resume: Mapping[str, Any] | None = None,
        forced: Mapping[str, Any] | None = None,
    ) -> bool:
        """Start on this rank alone, from what the integration has worked out.

        The user's keywords win over all but `resume` and `forced`. `options` are for `auto` only.
        """
        given = self.arguments
        keywords: dict[str, Any] = {"rate": rate, "horizon": horizon, **given, **(forced or {})}
        keywords["resume"] = resume or given.get("resume")
        keywords["advise"] = given.advising  # Also on resuming, whatever the checkpoint says.
        defaults = options if options and given.controller == "auto" else {}
        keywords["options"] = {**defaults, **given.options}
        if (declared := given.learner or learner) in (None, *UNDECLARED):
            declared = "network"  # It is not linear, so it needs no cautious opening.
            keywords["options"].pop("learner", None)
        keywords["learner"] = declared
        run = start(**keywords)
        if resume and "horizon" not in given:  # It would keep the one that it had.
            run.horizon = horizon
        self.close()
        self.run = run
        _open_runs.add(run)
        # In a thread, because the collector may interrupt code that holds gRPC's locks.
        self._finalizer = weakref.finalize(self, _thread.start_new_thread, _close, (run,))
        self._finalizer.atexit = False
        return True

    def advance(self, step: Callable[[Run], bool]) -> bool:
        """Call `step` on the leading rank, and tell every rank whether it stepped the run."""

        def on_leader() -> bool:
            if self.run is None:
                raise LrpilotError("the process group that this run was started in has ended")
            return step(self.run)

        return self._update(on_leader)

    def metrics(self, applied_rate: float) -> dict[str, float]:
        """For the framework's logger."""
        advice = self.status.advice
        return {"lrpilot/rate": applied_rate} | ({"lrpilot/advice": advice} if advice else {})

    def warn(self, fault: str, message: str) -> None:
        """Once for each fault, and on one rank."""
        if self.run and fault not in self._warned:
            self._warned.add(fault)
            log.warning("lrpilot: %s.", message)

    def close(self) -> None:
        if self.run and self._finalizer:
            self._finalizer.detach()
            _close(self.run)

    def _update(self, work: Callable[[], bool]) -> bool:
        def on_leader() -> Status | None:
            if not (work() and self.run):
                return None
            decision = self.run.decision
            return Status(
                decision.rate, decision.reason, decision.step, decision.pinned, self.run.advice
            )

        if status := self._share(on_leader):
            self.status = status
        return status is not None


def _close(run: Run) -> None:
    run.close()
    _open_runs.discard(run)


@atexit.register
def _close_all() -> None:
    for run in _open_runs.copy():
        _close(run)
