"""One run. Only its id enters a query, since a name can hold anything."""

from grafana_foundation_sdk.builders import dashboard, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana.source import parts
from deploy.grafana.source.parts import graph, number, properties
from deploy.grafana.source.queries import freshest, gauge, state
from lrpilot.core.signals import REPORTED

MATCHER = 'run_id=~"$run_id"'
THIS = f"{{{MATCHER}}}"


def run() -> Dashboard:
    def now(title: str, name: str):
        return number(title, gauge(name, THIS), width=4)

    progress = f"{gauge('step', THIS)} / {gauge('horizon', THIS)}"
    watched = {name: gauge(name, THIS) for name in ("diagnostic", "threshold")}
    rates = {"rate": gauge("step_size", THIS), "advice": gauge("advice", THIS)}
    panels = [
        number("State", state(THIS), width=4).mappings([parts.STATE_NAMES]).no_value("not live"),
        now("Step", "step"),
        number("Progress", progress, width=4).unit("percentunit").no_value("-"),
        now("Rate", "step_size").unit("sci").decimals(2),
        now("Pinned", "pinned").mappings([parts.YES_OR_NO]),
        now("Silence", "silence_seconds").unit("s"),
        _name(),
        _advice(),
        graph("Rate", rates).scale_distribution(parts.LOG_SCALE),
        graph("Diagnostic and threshold", watched)
        .description("What the controller watches. Schedules have neither.")
        .span_nulls(True),
        _signals(),
        graph("Step", {"step": gauge("step", THIS)}),
        _chooser(),
    ]
    # Not a query variable: Grafana resets one whose value is no longer among its results.
    run_id = dashboard.TextBoxVariable("run_id").label("Run id")
    return parts.board("run", "one run", panels, run_id)


def _name() -> stat.Panel:
    return (
        number("Run", _seen(THIS), width=12, legend="{{run}} {{run_id}}")
        .text_mode(common.BigValueTextMode.NAME)
        .no_value("not in this time range: widen it, or pick a run at the foot of the page")
    )


def _advice() -> stat.Panel:
    ratio = f"max by (basis) ({freshest(f'lrpilot_run_advice_ratio{THIS}', THIS)})"
    return (
        number("Advice", ratio, width=12, legend="{{basis}}")
        .description("What the advice rests on, and what it suggests.")
        .text_mode(common.BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(parts.LAST_EVEN_IF_NAN)
        .unit("suffix:× your rate")
        .mappings([parts.CANNOT_TELL])
        .no_value("only for a live run that is advised or pinned")
    )


def _chooser() -> table.Panel:
    hidden = {"Time": True, "Value": True}
    tidy = parts.transformation("organize", excludeByName=hidden, renameByName={"run": "Run"})
    return (
        parts.grid("Runs in this time range", {"A": _seen()}, 24, 8)
        .transformations([tidy])
        .filterable(True)
        .override_by_name("Run", parts.LINK_TO_RUN)
        .override_by_name("run_id", parts.LINK_TO_RUN)
    )


def _seen(selector: str = "") -> str:
    return f"group by (run, run_id) (last_over_time(lrpilot_run_step{selector}[$__range]))"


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
