"""Turns what a trainer reports into an Observation. Its parameters stay here."""

import math
from typing import Any

from lrpilot.averaging import Average
from lrpilot.checkpoint import Checkpoint
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.signals import REPORTED, VECTORS
from lrpilot.gradients import Gradients, Sample, gradients_for
from lrpilot.tracking import Tracker
from lrpilot.v1.limits import MAX_VECTOR
from lrpilot.v1.service_pb2 import Decision, Observation, RunSpec
from lrpilot.values import Layout, arrays_of, fetch, flatten, is_number_tensor, scalar

KEYWORDS = (*VECTORS, "distance", *REPORTED, "applied_rate")  # Of `Run.step`.
_NUMBERS = frozenset(KEYWORDS) - frozenset(VECTORS)


class Observer:
    def __init__(self, *, average: bool, first_params: Any = None) -> None:
        self.tracker = Tracker()
        self.average = Average() if average else None
        self.gradients: Gradients | None = None  # Only a supervised run reads them.
        self._estimated = False  # Between `describe` and `keep`.
        self._vectors: tuple[str, ...] = ()  # Those that the controller reads.
        # Between `describe` and `keep`: the parameters, and the average that they will join.
        self._params: tuple[list[Any], Layout, Average | None] | None = None
        self._first = Observation()
        if first_params is not None:
            self._params = (*arrays_of(first_params, "params"), self.average)
            self.tracker.take(self._params[0])
            self.tracker.measure(self._first)
            self.keep(Decision())

    def may_be_linear(self) -> bool:
        """False if the first parameters rule that out."""
        first = self._first
        return not first.HasField("distance") or (
            first.HasField("start_spread") and not first.start_spread
        )

    def serve(self, spec: RunSpec, vectors: tuple[str, ...]) -> None:
        """From now on, report what this run's controller reads."""
        self._vectors = vectors
        if spec.options.get("learner") == "supervised":
            self.gradients = Gradients()

    @staticmethod
    def restore(saved: Checkpoint, spec: RunSpec) -> "Observer":
        observer = Observer(average=spec.average)
        observer.serve(spec, saved.vectors)
        observer.tracker = Tracker(saved.tracker)
        observer.average = saved.average or observer.average
        if saved.gradients:
            observer.gradients = Gradients(saved.gradients)
        return observer

    def checkpoint(self, run: bytes, step: int, horizon: int) -> Checkpoint:
        tracker, gradients = self.tracker.state(), self.gradients.state if self.gradients else None
        return Checkpoint(run, step, horizon, self._vectors, tracker, self.average, gradients)

    def describe(self, observation: Observation, last: Decision, signals: dict[str, Any]) -> bool:
        """Fill in all but what the tracker measures; True if it has parameters to.

        Nothing is remembered until `keep`.
        """
        self._params, self._estimated = None, False
        observation.applied_rate = last.rate
        unread: dict[str, list[Any]] = {}  # Tensors, which travel with the parameters' sample.
        for name, value in signals.items():
            if name in _NUMBERS:
                if type(value) is float:
                    setattr(observation, name, value)
                elif is_number_tensor(value):
                    unread[name] = [value]
                elif value is not None:
                    setattr(observation, name, scalar(value, name))
            elif name not in VECTORS:
                raise TypeError(f"unknown signal {name!r}; choose from {', '.join(KEYWORDS)}")
        params, gradient = signals.get("params"), signals.get("gradient")
        if signals.get("distance") is not None:
            if params is not None:
                raise InvalidInputError("give params or distance, not both")
            observation.anchor = last.anchor
        elif params is not None:
            self._params = (*arrays_of(params, "params"), self.average)
        if unread or gradient is not None:
            self._read_together(observation, unread, params, gradient)
        elif self._params:
            self.tracker.take(self._params[0])
        for name in self._vectors:
            given = self._params[0] if self._params and name == "params" else signals.get(name)
            if given is not None:
                getattr(observation, name).extend(_vector(given, name))
        return self._params is not None

    def forget_params(self) -> None:
        self.tracker.forget()
        if self.gradients:
            self.gradients = Gradients()
        if self.average:
            self.average.settled_since = 0  # The next parameters begin a new mean.

    def keep(self, decision: Decision) -> None:
        """Remember the step. A signal handler that saves a checkpoint may interrupt this and call
        it again, so it, and all that it calls, must assign new state and never accumulate in place.
        """
        if taken := self._params:
            arrays, layout, average = taken
            if self.tracker.keep(decision.anchor) and average:
                self.average = average.including(arrays, layout, decision.settled_since)
            self._params = None
        if self.gradients and self._estimated:
            self.gradients.keep()

    def _read_together(
        self, observation: Observation, unread: dict[str, list[Any]], params: Any, gradient: Any
    ) -> None:
        """The parameters, the gradient and numbers in tensors, with one read from each device."""
        sample = None if gradient is None else self._sample(params, gradient)
        along = [*unread.values()]
        if sample:
            along += sample.params.parts, sample.gradient.parts
            if not self.average:  # Nothing else needs them, and distances would double the cost.
                self._params = None
        if self._params:
            self.tracker.take(self._params[0], *along, has_gradient=gradient is not None)
        elif along:
            fetch(*along)
        for name, (value,) in unread.items():
            setattr(observation, name, scalar(value, name))
        if sample and self.gradients:
            observation.rate_estimate = self.gradients.estimate(sample, observation.applied_rate)
            self._estimated = True

    def _sample(self, params: Any, gradient: Any) -> Sample | None:
        if isinstance(gradient, Sample):
            return gradient
        if not (self.gradients and self._params):
            return None
        arrays, layout, _ = self._params
        return self.gradients.sample(arrays, gradients_for(params, arrays, layout, gradient))


def _vector(value: Any, name: str) -> list[float]:
    arrays, _ = arrays_of(value, name)
    size = sum(math.prod(array.shape) for array in arrays)
    if size > MAX_VECTOR:
        raise InvalidInputError(
            f"{name} has {size} values; a meta-policy takes at most {MAX_VECTOR}"
        )
    values: list[float] = flatten(arrays).tolist()
    return values
