"""A run that goes on past its horizon is told so, and does not stay cooled down."""

GRACE = 0.05  # Of the horizon. An overrun this short is a miscount, and must not undo the cooldown.
OVERRUN_WARNING = (
    "this run has passed its horizon, so it has cooled down too early. Give the number of step"
    " calls as the horizon: was it counted in rollouts or epochs, with step called more often?"
)


def new_horizon(step: int, horizon: int, controller: str) -> int | None:
    """`auto` gets a leg as long as the run so far. Other controllers define their own end."""
    if controller in ("", "auto") and step > horizon * (1 + GRACE):
        return 2 * step
    return None
