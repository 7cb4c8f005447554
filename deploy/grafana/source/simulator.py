"""The simulator's comparison of rules."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableOption

from deploy.grafana.source import parts
from deploy.grafana.source.parts import graph, transformation

LEGEND = "{{task}}: {{rule}}"


def simulator() -> Dashboard:
    progress = 'avg by (experiment, task) (lrpilot_sim_progress_ratio{task=~"$task"})'
    panels = [
        _latest("TD: NEU (lower is better)", "neu", "td").unit("sci").decimals(2),
        graph("TD: NEU", {LEGEND: _series("neu", "td")}).scale_distribution(parts.LOG_SCALE),
        _latest("Control: return (higher is better)", "episode_return", "pg|deep"),
        graph("Control: return", {LEGEND: _series("episode_return", "pg|deep")}),
        _latest("TD: diverged runs", "diverged_runs", "td"),
        graph("Step size", {LEGEND: _series("step_size", "td|pg|deep")}).scale_distribution(
            parts.LOG_SCALE
        ),
        graph("Progress", {"{{experiment}}: {{task}}": progress}, 24).unit("percentunit"),
    ]
    tasks = (
        parts.variable("task", "Task", "label_values(lrpilot_sim_progress_ratio, task)")
        .current(VariableOption(True, "All", "$__all"))
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )
    return parts.board("simulator", "simulator", panels, tasks)


def _series(name: str, experiments: str) -> str:
    return f'lrpilot_sim_{name}{{experiment=~"{experiments}", task=~"$task"}}'


def _latest(title: str, name: str, experiment: str) -> table.Panel:
    """A rule on each row and a task in each column."""
    query = f"max by (task, rule) (last_over_time({_series(name, experiment)}[7d]))"
    matrix = transformation(
        "groupingToMatrix", rowField="rule", columnField="task", valueField="Value"
    )
    return (
        parts.grid(title, {"A": query}, 12, 8)
        .description("The latest value. It stays for a week after the simulator has exited.")
        .with_transformation(matrix)
    )
