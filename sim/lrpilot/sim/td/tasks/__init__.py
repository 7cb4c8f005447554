"""The compiled tasks. To add one, write its file and list it here."""

from lrpilot.sim.td.task import Task
from lrpilot.sim.td.tasks import frozen_lake, mountain_car, pendulum

TASKS = {task.name: task for task in (mountain_car.TASK, pendulum.TASK, frozen_lake.TASK)}


def find_task(name: str) -> Task:
    """A compiled task by its name, or else a Gymnasium environment by its id."""
    if name in TASKS:
        return TASKS[name]
    from lrpilot.sim.td.tasks.any_gymnasium import gymnasium_task  # Slow to import.

    return gymnasium_task(name)
