"""Judges policy files on contexts that neither training nor testing uses."""

from pathlib import Path

from lrpilot.sim.pg.served import MetaPolicy
from lrpilot.sim.pg.tasks import FAMILIES
from lrpilot.sim.pg.trainer import UPDATE_RULES, Cohort, Split


def validation_cohort(task: str | None, update_rule: str | None, seed: int) -> Cohort | None:
    """Fresh learners like those of explore runs with these labels, if the simulator made them."""
    family = next((family for family in FAMILIES.values() if family.env_id == task), None)
    rule = next((key for key, label in UPDATE_RULES.items() if label == update_rule), None)
    if family is None or rule is None:
        return None
    return Cohort(family.name, rule, seed, Split.VALIDATION, range(family.tuning_contexts))


def mean_return(policy_file: Path, cohort: Cohort) -> float:
    """Over the curve. The policy runs in this process, so LRPILOT_ADDRESS must not be set."""
    return float(MetaPolicy("validation", str(policy_file), None).train(cohort).mean.mean())
