"""Turns what a trainer reports into an Observation. Its parameters stay here."""

import math
from typing import Any

from lrpilot.averaging import Average
from lrpilot.checkpoint import Checkpoint
from lrpilot.errors import InvalidInputError
from lrpilot.tracking import Tracker
from lrpilot.v1.limits import MAX_VECTOR
from lrpilot.v1.service_pb2 import Decision, Observation
from lrpilot.values import Layout, arrays_of, flatten, scalar


class Observer:
    def __init__(self, *, average: bool, first_params: Any = None) -> None:
        self.vectors: tuple[str, ...] = ()  # Those that the controller reads.
        self.tracker = Tracker()
        self.average = Average() if average else None
        self._params: tuple[list[Any], Layout] | None = None  # Between `describe` and `keep`.
        if first_params is not None:
            self._params = arrays_of(first_params, "params")
            self.tracker.take(self._params[0])
            self.tracker.measure(Observation())
            self.keep(Decision())

    @staticmethod
    def restore(saved: Checkpoint, *, average: bool) -> "Observer":
        observer = Observer(average=average)
        observer.vectors, observer.tracker = saved.vectors, Tracker(saved.tracker)
        observer.average = saved.average or observer.average
        return observer

    def describe(
        self,
        observation: Observation,
        last: Decision,
        params: Any,
        distance: Any,
        gradient: Any,
        episode_return: Any,
        loss: Any,
        kl: Any,
        context: Any,
        applied_rate: Any,
    ) -> None:
        """Fill in all but what the tracker measures. Nothing is remembered until `keep`."""
        self._params = None
        if params is not None:
            if distance is not None:
                raise InvalidInputError("give params or distance, not both")
            self._params = arrays_of(params, "params")
            self.tracker.take(self._params[0])
        elif distance is not None:
            observation.distance = scalar(distance, "distance")
            observation.anchor = last.anchor
        if episode_return is not None:
            observation.episode_return = scalar(episode_return, "episode_return")
        if loss is not None:
            observation.loss = scalar(loss, "loss")
        if kl is not None:
            observation.kl = scalar(kl, "kl")
        observation.applied_rate = (
            last.rate if applied_rate is None else scalar(applied_rate, "applied_rate")
        )
        if self.vectors:
            arrays = self._params[0] if self._params else None
            given = {"params": arrays, "gradient": gradient, "context": context}
            for name in self.vectors:
                if given[name] is not None:
                    getattr(observation, name).extend(_vector(given[name], name))

    def forget_params(self) -> None:
        self.tracker.forget()
        if self.average:
            self.average.settled_since = 0  # The next parameters begin a new mean.

    def keep(self, decision: Decision) -> None:
        params, self._params = self._params, None
        if params and self.tracker.keep(decision.anchor) and self.average:
            self.average.add(*params, decision.settled_since)


def _vector(value: Any, name: str) -> list[float]:
    arrays, _ = arrays_of(value, name)
    size = sum(math.prod(array.shape) for array in arrays)
    if size > MAX_VECTOR:
        raise InvalidInputError(
            f"{name} has {size} values; a meta-policy takes at most {MAX_VECTOR}"
        )
    values: list[float] = flatten(arrays).tolist()
    return values
