"""Checks `auto` and the test bed on Stable-Baselines3, for docs/results/deep-rl.md.

Run it as `python -m benchmarks.deep.sb3 [STUDY]...`. It needs stable-baselines3, and the deep and
mujoco extras. Finished runs are kept in OUT/deep, so a second call goes on where the first stopped.
"""

from pathlib import Path

import click
import numpy as np

from benchmarks.auto.jobs import Jobs, markdown
from benchmarks.deep.sb3.training import FIFTHS, Setup, stable_baselines
from benchmarks.deep.scores import FIRST_TEST_SEED, deep_rl, version_of
from lrpilot.cli import sim_options
from lrpilot.sim.deep.tasks import TASKS
from lrpilot.sim.deep.trials import Case, Rule, Trial

FUSED = {"optimizer_kwargs": {"eps": 1e-5, "fused": True}}  # PPO's own Adam, but faster.
WIDE_PPO = {"n_steps": 256, "batch_size": 256, "policy_kwargs": FUSED}
MUJOCO = [
    Setup("PPO", env_id, 1_000_000, copies=8, normalise=True, settings=WIDE_PPO)
    for env_id in ("HalfCheetah-v5", "Hopper-v5")
]
STOPPING = Setup("PPO", "Pendulum-v1", 100_000, copies=8, settings={**WIDE_PPO, "target_kl": 0.01})
DQN = Setup("DQN", "Acrobot-v1", 40_000, settings={"target_update_interval": 250})
SAC = [Setup("SAC", "Pendulum-v1", timesteps) for timesteps in (5000, 10_000)]
SAC_RULES = Rule("constant", 3e-4), Rule("auto", 3e-4), Rule("auto", 1e-5)

# Each test bed case, and Stable-Baselines3 with the same settings.
SCALE = TASKS["pendulum"].reward_scale
LIKE_PPO = {"n_steps": 32, "batch_size": 128, "n_epochs": 4}
LIKE_SAC = {"batch_size": 64, "ent_coef": f"auto_{SCALE}", "policy_kwargs": {"net_arch": [64, 64]}}
TWINS = {
    Case("ppo", "pendulum", 250, 512, 64): Setup(
        "PPO", "Pendulum-v1", 250 * 512, copies=16, reward_scale=SCALE, settings=LIKE_PPO
    ),
    Case("sac", "pendulum", 5000, 64, 64): Setup(
        "SAC", "Pendulum-v1", 5000, reward_scale=SCALE, settings=LIKE_SAC
    ),
}
TWIN_RULE = Rule("constant", 1e-3)

STUDIES = {
    "mujoco": [(setup, Rule(name, 3e-4)) for setup in MUJOCO for name in ("linear", "auto")],
    "early-stop": [(STOPPING, Rule(name, 3e-4)) for name in ("constant", "auto")],
    "dqn": [(DQN, Rule("constant", 1e-4)), *((DQN, Rule("auto", rate)) for rate in (1e-4, 3e-2))],
    "sac": [(setup, rule) for setup in SAC for rule in SAC_RULES],
    "test-bed": [(setup, TWIN_RULE) for setup in TWINS.values()],
}


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(list(STUDIES)), nargs=-1)
@click.option("--seeds", "count", type=click.IntRange(min=1), default=2)
@sim_options.out_option
@sim_options.worker_options
def main(
    names: tuple[str, ...], count: int, out: Path, workers: int | None, ray: str | None
) -> None:
    jobs = Jobs(out / "deep", sim_options.make_workers(workers, ray))
    seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + count)
    for name in names or STUDIES:
        arms = STUDIES[name]
        runs = [(setup, rule, seed, version_of(rule)) for setup, rule in arms for seed in seeds]
        curves = np.reshape(jobs.map(stable_baselines, runs), (len(arms), count, FIFTHS))
        rows = [
            _row(f"{setup.algorithm}, {setup.env_id}, {setup.timesteps:,} steps", rule, its_curves)
            for (setup, rule), its_curves in zip(arms, curves, strict=True)
        ]
        for case in TWINS if name == "test-bed" else ():
            done = jobs.map(deep_rl, [(Trial(case, TWIN_RULE, seed), "") for seed in seeds])
            returns = np.array([run.returns for run in done], float).reshape(count, FIFTHS, -1)
            rows.append(_row(f"Test bed, {case.algorithm}", TWIN_RULE, np.nanmean(returns, 2)))
        header = ["Learner", "Rule", "Return in each fifth", "The last, by seed"]
        click.echo(f"### {name}\n\n{markdown(header, rows)}")


def _row(learner: str, rule: Rule, curves: np.ndarray) -> list[str]:
    fifths, last = (", ".join(f"{v:.0f}" for v in part) for part in (curves.mean(0), curves[:, -1]))
    return [learner, f"`{rule}`", fifths, last]


if __name__ == "__main__":
    main()
