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
    from lrpilot.core.meta.dataset import Dataset
    from lrpilot.core.meta.features import Kind
    from lrpilot.core.meta.policy import Policy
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
    type=click.Choice(["rich", "poster"]),
    default="rich",
    help="The observation and settings: the stable default, or the poster's own.",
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
    recipe: "Kind",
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
    from lrpilot.core.meta import policy_file, training

    with Admin(address) as admin:
        runs = _explore_runs(admin, name)
        task, labelled_rule = _shared_option(runs, "task"), _shared_option(runs, "update_rule")
        cohort = _validation(task, labelled_rule, chosen_settings["seed"]) if validate else None
        data = _read(admin, runs, recipe)
    overrides = {key: value for key, value in chosen_settings.items() if value is not None}
    settings = msgspec.structs.replace(training.default_settings(data), **overrides)
    created = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    provenance = {"run_name": name, "task": task, "created": created}
    rule = update_rule or labelled_rule or "unspecified"
    count = iterations or (VALIDATED_ITERATIONS if cohort else training.DEFAULT_ITERATION[recipe])
    policy = _choose(training.Problem(data).policies(settings, rule, provenance), count, cohort)

    content = policy_file.write(policy, out)
    facts = policy.metadata.provenance
    if as_json:
        file = {"file": str(out), "bytes": len(content), "digest": policy_file.digest(content)}
        print_json(file | msgspec.to_builtins(policy.metadata))
    else:
        console().print(
            f"Wrote {out} ({len(content) / 1e6:.1f} MB): iteration {facts['iteration']} of {count},"
            f" from {facts['transitions']:,} transitions of {facts['runs']:,} runs."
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


def _read(admin: "Admin", runs: Sequence["RunInfo"], recipe: "Kind") -> "Dataset":
    from lrpilot.core.meta import dataset

    total = sum(run.latest.decision.step - run.parent_step for run in runs)
    with progress("Reading runs", total) as advance:

        def history() -> Iterator["ReadHistoryResponse"]:
            for chunk in admin.history(run.run_id for run in runs):
                advance(len(chunk.steps))
                yield chunk

        return dataset.read(runs, history(), recipe)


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
