"""Small networks under a warm-up and linear decay whose peak is a share of the best one."""

from itertools import product

import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, markdown
from benchmarks.auto.mlp import OPTIMIZERS, Network
from benchmarks.auto.networks import SEEDS, Case, best_schedules, warm_linear
from benchmarks.auto.problems import PROBLEMS
from benchmarks.auto.supervised import TUNED_ON

CASES = [
    Case(*pair)
    for pair in product([name for name in PROBLEMS if name not in TUNED_ON], ("Adam", "SGD"))
]
SHARES = (0.01, 0.1, 0.3, 1.0, 4.0)


def report(jobs: Jobs) -> str:
    rates, _ = best_schedules(jobs, CASES)
    rows = [
        [str(case.name), case.optimizer, *(f"{advice(case, s * best) / best:.2f}" for s in SHARES)]
        for case, (best,) in zip(CASES, rates.tolist(), strict=True)
    ]
    table = markdown(["Problem", "Optimizer", *(f"At {share:g}×" for share in SHARES)], rows)
    return f"The last advice over the best peak:\n\n{table}"


@np.errstate(all="ignore")
def advice(case: Case, peak: float) -> float:
    rng, problem = np.random.default_rng(SEEDS[0]), case.problem()
    x, y = problem.draw(rng, case.updates * problem.batch)
    y += rng.normal(0, problem.noise, y.shape)
    network = Network((x.shape[1], *[problem.width] * problem.depth, y.shape[1]), rng, problem.tanh)
    update, applied = OPTIMIZERS[case.optimizer](network), 0.0
    batches = (np.split(column.astype(np.float32), case.updates) for column in (x, y))
    with lrpilot.start(rate=peak, learner="supervised", horizon=case.updates, advise=True) as run:
        for share, inputs, targets in zip(warm_linear(case.updates), *batches, strict=True):
            network.backward(problem.loss(network(inputs), targets)[1])
            run.step(params=network.params, gradient=network.gradient, applied_rate=applied)
            update(applied := peak * share)
    return run.advice or np.nan
