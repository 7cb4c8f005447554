"""One run. Only its id enters a query, since a name can hold anything."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana.source import parts
from deploy.grafana.source.parts import graph, number, properties
from deploy.grafana.source.queries import freshest, gauge, state
from lrpilot.core.signals import REPORTED

MATCHER = 'run_id=~"$run_id"'
THIS = f"{{{MATCHER}}}"
# Grafana prints each result as {title="NAME ID"}, unescaped, so the id is the last word.
TITLES = (
    "query_result(group by (title) (label_join("
    'last_over_time(lrpilot_run_step[$__range]), "title", " ", "run", "run_id")))'
)
TEXT_AND_ID = r'/^\{title="(?<text>[\s\S]* (?<value>[\w-]+))"\}/'


def run() -> Dashboard:
    def now(title: str, name: str):
        return number(title, gauge(name, THIS), width=4)

    progress = f"{gauge('step', THIS)} / {gauge('horizon', THIS)}"
    watched = {name: gauge(name, THIS) for name in ("diagnostic", "threshold")}
    panels = [
        number("State", state(THIS), width=4).mappings([parts.STATE_NAMES]).no_value("not live"),
        now("Step", "step"),
        number("Progress", progress, width=4).unit("percentunit").no_value("-"),
        now("Rate", "step_size").unit("sci").decimals(2),
        now("Pinned", "pinned").mappings([parts.YES_OR_NO]),
        now("Silence", "silence_seconds").unit("s"),
        graph("Rate", {"rate": gauge("step_size", THIS)}).scale_distribution(parts.LOG_SCALE),
        graph("Diagnostic and threshold", watched)
        .description("What the controller watches. Schedules have neither.")
        .span_nulls(True),
        _signals(),
        graph("Step", {"step": gauge("step", THIS)}),
    ]
    chooser = parts.variable("run_id", "Run", TITLES).regex(TEXT_AND_ID)
    return parts.board("run", "one run", panels, chooser)


def _signals() -> timeseries.Panel:
    """Whichever signals the trainer reports, each on an axis of its own."""
    series = f'{{__name__=~"lrpilot_run_({"|".join(REPORTED)})", {MATCHER}}}'
    named = f'label_replace({series}, "signal", "$1", "__name__", "lrpilot_run_(.*)")'
    panel = graph(
        "Return, loss and KL", {"{{signal}}": f"max by (signal) ({freshest(named, THIS)})"}
    )
    for signal in REPORTED:
        panel.override_by_name(signal, properties({"custom.axisLabel": signal}))
    return panel
