"""What is trained, and under which rule."""

from dataclasses import dataclass

from lrpilot import InvalidInputError
from lrpilot.sim.deep.learners import LEARNERS
from lrpilot.sim.deep.tasks import TASKS


@dataclass(frozen=True)
class Case:
    algorithm: str
    task: str
    length: int  # Rollouts, or updates if off-policy.
    batch: int
    width: int

    def __post_init__(self) -> None:
        learner, suited = LEARNERS[self.algorithm], tasks_for(self.algorithm)
        if self.task not in suited:
            raise InvalidInputError(
                f"{self.algorithm} has no task {self.task!r}; choose from {', '.join(suited)}"
            )
        for name, multiple in (
            ("length", learner.length_multiple),
            ("batch", learner.batch_multiple),
        ):
            if getattr(self, name) % multiple:
                raise InvalidInputError(
                    f"{self.algorithm}'s {name} must be a multiple of {multiple}"
                )

    @property
    def decisions(self) -> int:
        return self.length // LEARNERS[self.algorithm].length_multiple


@dataclass(frozen=True)
class Rule:
    controller: str
    rate: float
    options: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def parse(text: str, default_rate: float) -> "Rule":
        """From CONTROLLER, or CONTROLLER:rate=R,OPTION=VALUE."""
        controller, _, settings = text.partition(":")
        try:
            options = dict(setting.split("=") for setting in settings.split(",") if setting)
            rate = float(options.pop("rate", default_rate))
        except ValueError:
            raise InvalidInputError(
                f"the rule {text!r} is not written like auto or kl:rate=1e-3,target=0.02"
            ) from None
        return Rule(controller, rate, tuple(options.items()))

    def __str__(self) -> str:
        options = "".join(f",{name}={value}" for name, value in self.options)
        return f"{self.controller}:rate={self.rate:g}{options}"


@dataclass(frozen=True)
class Trial:
    case: Case
    rule: Rule
    seed: int  # Rules that share one start from the same network.


def tasks_for(algorithm: str) -> list[str]:
    continuous = LEARNERS[algorithm].continuous
    return [name for name, task in TASKS.items() if continuous in (None, task.continuous)]
