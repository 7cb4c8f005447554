"""Which runs make up each study."""

from dataclasses import dataclass

from benchmarks.ppo.training import Trial

SWEEP = (3e-5, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
FIRST_SEED = 100  # `auto` was tuned on lower ones.


@dataclass(frozen=True)
class Study:
    rollouts: dict[str, int]  # For each task.
    starts: tuple[float, ...]
    seeds: int
    shape: str = "wide"
    sweep: tuple[float, ...] = SWEEP

    def arms(self) -> list[tuple[str, float]]:
        adaptive = [(controller, rate) for controller in ("kl", "auto") for rate in self.starts]
        return [("constant", rate) for rate in self.sweep] + adaptive

    def trials(self, task: str, controller: str, rate: float) -> list[Trial]:
        seeds = range(FIRST_SEED, FIRST_SEED + self.seeds)
        return [Trial(task, self.rollouts[task], controller, rate, s, self.shape) for s in seeds]


STUDIES = {
    "tuned": Study({"Pendulum-v1": 40, "Acrobot-v1": 25}, (3e-5, 3e-4, 3e-3, 3e-2), seeds=5),
    "tuned-mujoco": Study(
        {"HalfCheetah-v5": 80, "Hopper-v5": 50, "InvertedDoublePendulum-v5": 40},
        (3e-5, 3e-4, 3e-2),
        seeds=3,
    ),
    "unseen": Study({"Walker2d-v5": 80, "Pusher-v5": 30}, (3e-5, 3e-4, 3e-2), seeds=5),
    "defaults": Study(
        {"Pendulum-v1": 40},
        (3e-5, 3e-2),
        seeds=3,
        shape="default",
        sweep=(1e-3, 3e-3, 1e-2),
    ),
}
