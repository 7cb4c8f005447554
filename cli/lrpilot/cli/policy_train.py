"""`lrpilot policy train`: from a service's explore runs to a policy file."""

import datetime
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from lrpilot.cli.common import (
    address_options,
    console,
    json_option,
    needs_extra,
    print_json,
    progress,
)

if TYPE_CHECKING:
    from lrpilot.admin import Admin
    from lrpilot.core.meta.features import Kind
    from lrpilot.core.meta.policy import Policy
    from lrpilot.core.meta.training import Problem
    from lrpilot.sim.pg.trainer import Cohort
    from lrpilot.v1.service_pb2 import ReadHistoryResponse, RunInfo

VALIDATED_ITERATIONS = 5
SIMULATED = "lrpilot/"  # How the task label of the simulator's runs begins.


def _writable_policy_file(_: click.Context, __: click.Parameter, out: Path) -> Path:
    """Checked before the work, so that none is lost."""
    if out.suffix != ".npz" or out.name.startswith("."):
        raise click.BadParameter("a policy file is named NAME.npz")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise click.BadParameter(f"cannot write to {out.parent}")
    return out


out_option = click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_writable_policy_file,
    help="The .npz file to write. A service with its folder as --policies serves it at once.",
)


@click.command()
@click.option("--runs", "name", required=True, help="Learn from the explore runs of this name.")
@out_option
@click.option(
    "--recipe",
    type=click.Choice(["rich", "poster", "on-policy"]),
    help="The observation and settings.  [default: rich, or on-policy if the runs had no range]",
)
@click.option(
    "--iterations",
    type=click.IntRange(1, 100),
    help="Of FQI.  [default: the best of 5 if validated; otherwise 3, or 1 for the poster]",
)
@click.option("--discount", type=click.FloatRange(0, 1), help="[default: 0.7; poster: 1]")
@click.option("--trees", type=click.IntRange(1, 200), help="In each forest.  [default: 30]")
@click.option(
    "--validate/--no-validate",
    default=True,
    help="If the simulator made the runs, keep the iteration that does best on fresh contexts.",
)
@click.option(
    "--update-rule",
    help="What your trainer does with a step size, to be recorded.  [default: the runs' option]",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="Of the forests.")
@address_options
@json_option
def train(
    name: str,
    out: Path,
    recipe: "Kind | None",
    iterations: int | None,
    validate: bool,
    update_rule: str | None,
    address: str | None,
    as_json: bool,
    **chosen_settings: Any,
) -> None:
    """Learn a meta-policy from stored runs, by double clipped fitted Q-iteration."""
    if math.isnan(chosen_settings["discount"] or 0):
        raise click.BadParameter("it must be from 0 to 1", param_hint="--discount")
    needs_extra("fqi")
    from lrpilot.admin import Admin
    from lrpilot.core.meta import policy_file

    with Admin(address) as admin:
        runs = _explore_runs(admin, name)
        recipe, labelled_rule = _recipe(runs, recipe), _shared_option(runs, "update_rule")
        if recipe == "on-policy" and (iterations or chosen_settings["discount"]):
            raise click.UsageError(
                "the on-policy recipe rewards the end of a run, and has no iterations or discount"
            )
        task = None if recipe == "on-policy" else _shared_option(runs, "task")
        cohort = _validation(task, labelled_rule, chosen_settings["seed"]) if validate else None
        problem = _read(admin, runs, recipe)
    overrides = {key: value for key, value in chosen_settings.items() if value is not None}
    problem.settings = msgspec.structs.replace(problem.settings, **overrides)
    created = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    provenance = {"run_name": name, "task": task, "created": created}
    rule = update_rule or labelled_rule or "unspecified"
    count = iterations or (VALIDATED_ITERATIONS if cohort else problem.iterations)
    policy = _choose(problem.policies(rule, provenance), count, cohort)

    content = policy_file.write(policy, out)
    facts = policy.metadata.provenance
    if as_json:
        file = {"file": str(out), "bytes": len(content), "digest": policy_file.digest(content)}
        print_json(file | msgspec.to_builtins(policy.metadata))
    else:
        console().print(
            f"Wrote {out} ({len(content) / 1e3:,.0f} kB): iteration {facts['iteration']}"
            f" of {count}, from {facts['transitions']:,} transitions of {facts['runs']:,} runs."
        )


def _explore_runs(admin: "Admin", name: str) -> list["RunInfo"]:
    """Ordered by seed, so that the same runs give the same policy however they were stored."""
    runs = sorted(
        admin.runs(name=name, controller="explore"),
        key=lambda run: (run.spec.options["seed"], run.created),
    )
    if not runs:
        raise click.ClickException(
            f"the service has no explore runs named {name!r}: make them with"
            ' lrpilot.start(name, controller="explore", ...) or `lrpilot policy collect`'
        )
    return runs


def _recipe(runs: Sequence["RunInfo"], asked: "Kind | None") -> "Kind":
    ranged = sum("high" in run.spec.options for run in runs)
    if 0 < ranged < len(runs):
        raise click.ClickException(
            f"the runs are mixed: {ranged} of {len(runs)} had the options low and high."
            " Give each kind its own name"
        )
    if asked and (asked == "on-policy") == bool(ranged):
        raise click.ClickException(
            f"the {asked} recipe needs runs that explored {'without' if ranged else 'with'}"
            " the options low and high"
        )
    return asked or ("rich" if ranged else "on-policy")


def _shared_option(runs: Sequence["RunInfo"], option: str) -> str | None:
    values = sorted({run.spec.options.get(option) for run in runs}, key=str)
    if len(values) > 1:
        raise click.ClickException(
            f"the runs are mixed: their {option} options include {values[0]!r} and {values[1]!r}."
            " A policy needs runs of one shape, task and update rule: give each kind its own name"
        )
    return values[0]


def _validation(task: str | None, update_rule: str | None, seed: int) -> "Cohort | None":
    if not (task and task.startswith(SIMULATED)):
        return None
    needs_extra("sim")
    from lrpilot.sim.pg.validation import validation_cohort

    if cohort := validation_cohort(task, update_rule, seed):
        needs_extra(cohort.family.extra)
    return cohort


def _read(admin: "Admin", runs: Sequence["RunInfo"], recipe: "Kind") -> "Problem":
    from lrpilot.core.meta import dataset, step_recipe, stretch_recipe

    total = sum(run.latest.decision.step - run.parent_step for run in runs)
    with progress("Reading runs", total) as advance:

        def history() -> Iterator["ReadHistoryResponse"]:
            for chunk in admin.history(run.run_id for run in runs):
                advance(len(chunk.steps))
                yield chunk

        if recipe == "on-policy":
            return stretch_recipe.read(runs, history())
        return step_recipe.pose(dataset.read(runs, history(), recipe))


def _choose(policies: Iterator["Policy"], count: int, cohort: "Cohort | None") -> "Policy":
    """The best of the first `count` on the cohort, or without one the last."""
    fitted, returns = [], []
    with progress("Fitting", count) as advance:
        for policy in itertools.islice(policies, count):
            fitted.append(policy)
            if cohort:
                returns.append(_validate(policy, cohort))
            advance(1)
    if not cohort:
        return fitted[-1]
    best = fitted[returns.index(max(returns))]
    best.metadata.provenance["validation"] = {
        "contexts": len(cohort.learners),
        "mean_return_by_iteration": returns,
    }
    return best


def _validate(policy: "Policy", cohort: "Cohort") -> float:
    from lrpilot.core.meta import policy_file
    from lrpilot.sim.pg.validation import mean_return

    os.environ.pop("LRPILOT_ADDRESS", None)  # The runs are read; trials stay out of the service.
    with tempfile.TemporaryDirectory(prefix="lrpilot-") as folder:
        path = Path(folder, "candidate.npz")
        policy_file.write(policy, path)
        return mean_return(path, cohort)
