"""The on-policy recipe: from `explore` runs that scaled `auto` to a problem for FQI.

An action's reward is the run's final rank among runs of its task and length, less what its ranks
before the action foretold. A lower rate lifts the next returns at once, by quieting the policy,
whether or not it helps in the end. So no earlier return is a reward, and nothing is bootstrapped.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import rankdata

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.features import Layout
from lrpilot.core.meta.fitting import Array, Settings, Transitions
from lrpilot.core.meta.stretches import EXPLORING, FACTORS, FEATURES, LAST_STRETCH, Course
from lrpilot.core.meta.training import Problem, fence_around
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import ReadHistoryResponse, RunInfo, Step

MIN_RUNS = 30
FINAL_STRETCHES = 2
LEAF_PER_ROOT = 2  # Of the number of actions. One action's effect is small beside a run's luck.
LEAST_MARGIN = math.log(2)  # So runs of one length serve those of half to twice that.
ROUNDING = 0.01  # Of a rate, as in bfloat16.


class Record:
    """What training needs of one run, gathered as its steps stream in."""

    def __init__(self, run: RunInfo) -> None:
        self.horizon = run.spec.horizon
        self.task = run.spec.options.get("task")
        self.states = np.full((LAST_STRETCH, FEATURES), np.nan)  # At the start of each stretch.
        self.factors = np.ones(LAST_STRETCH)
        self._returns = np.full(LAST_STRETCH + 1, np.nan)
        self._course = Course()
        self._decided = 0.0
        self._blown_up = False
        self._flaw = "was resumed" if run.parent_step else None

    def add(self, step: Step) -> None:
        seen, decision, course = (
            Observation.from_wire(step.observation),
            step.decision,
            self._course,
        )
        if step.observation.HasField("horizon") and step.observation.horizon != self.horizon:
            self._flaw = "changed its horizon" if self.horizon else self._flaw
            self.horizon = step.observation.horizon
        if self._flaw or not self.horizon or seen.step > self.horizon:
            return
        obeyed = math.isclose(seen.applied_rate, self._decided, rel_tol=ROUNDING)
        if decision.pinned or (self._decided and not obeyed):
            self._flaw = "did not apply its rates"
        self._decided, self._blown_up = decision.rate, not math.isfinite(seen.kl or 0)
        stretch = course.stretch
        if (features := course.add(seen, self.horizon)) and course.stretch < LAST_STRETCH:
            self.states[course.stretch] = features
        self._returns[stretch:] = course.mean_return()
        if decision.reason.startswith(EXPLORING):
            course.factor = self.factors[course.stretch] = decision.diagnostic

    def returns(self) -> Array:
        """Each stretch's mean. A run that ended in a blow-up is the worst from there on."""
        returns = self._returns.copy()
        if self._blown_up:
            returns[self._course.stretch :] = -np.inf
        return returns

    def flaw(self) -> str | None:
        if self._flaw:
            return self._flaw
        if self._course.stretch < LAST_STRETCH and not self._blown_up:
            return "did not reach its horizon"
        usable = np.isfinite(self.states).all(axis=1).any()
        return None if usable else "lacked kl or episode_return"


def read(runs: Sequence[RunInfo], history: Iterable[ReadHistoryResponse]) -> Problem:
    records = {run.run_id: Record(run) for run in runs}
    for chunk in history:
        for step in chunk.steps:
            records[chunk.run_id].add(step)
    whole = _whole(list(records.values()))
    states = np.array([record.states for record in whole], np.float32)
    known = np.isfinite(states).all(axis=2)
    factors = np.array([record.factors for record in whole])
    rewards = _rewards(_ranks(whole))[known]
    if (factors == factors[0]).all():
        raise InvalidInputError(
            "every run applied the same factors, so there is nothing to compare: give each"
            " explore run a seed of its own, or none"
        )
    if np.allclose(rewards, 0):
        raise InvalidInputError(
            "no run ended better than another of its task and length, so no rate is better than"
            " another. Runs are compared only if they share their task option"
        )
    states = states[known]
    places = np.interp(factors[known], FACTORS, np.arange(len(FACTORS)))
    leaf = round(LEAF_PER_ROOT * math.sqrt(len(states)))
    return Problem(
        layout=Layout("on-policy", 0, 0, 0, max(record.horizon for record in whole)),
        runs=len(whole),
        steps=list(FACTORS),
        cautious_step=1.0,
        transitions=Transitions(states, places, rewards, np.zeros(len(states), bool), states[:0]),
        fence=fence_around(states, LEAST_MARGIN),
        settings=Settings(discount=0.0, min_samples_leaf=leaf, baseline_leaf=leaf),
        iterations=1,
    )


def _whole(records: list[Record]) -> list[Record]:
    whole = [record for record in records if not record.flaw()]
    if len(whole) < MIN_RUNS:
        flaws = Counter(filter(None, map(Record.flaw, records)))
        left_out = "".join(f"; {count} left out as each {flaw}" for flaw, count in flaws.items())
        raise InvalidInputError(
            f"too few runs: training needs at least {MIN_RUNS} whole ones, better some hundreds,"
            f" and there are {len(whole)}{left_out}"
        )
    return whole


def _ranks(records: list[Record]) -> Array:
    """From −0.5 to 0.5, for each run and stretch. It is 0 before any episode has ended."""
    peers = defaultdict(list)
    for index, record in enumerate(records):
        peers[record.task, round(math.log2(record.horizon))].append(index)
    ranks = np.array([record.returns() for record in records])
    for rows in peers.values():
        places = rankdata(ranks[rows], axis=0, nan_policy="omit")
        ranks[rows] = (places - 0.5) / np.isfinite(places).sum(axis=0).clip(1) - 0.5
    return np.nan_to_num(ranks)


def _rewards(ranks: Array) -> Array:
    """For each run, and each stretch but the last."""
    final = ranks[:, -FINAL_STRETCHES:].mean(axis=1)
    pasts = (ranks[:, :stretch] for stretch in range(LAST_STRETCH))
    return np.column_stack([final - p @ np.linalg.lstsq(p, final, rcond=None)[0] for p in pasts])
