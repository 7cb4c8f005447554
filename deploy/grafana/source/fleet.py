"""Every run at a glance, and the service's own health."""

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana.source import parts
from deploy.grafana.source.parts import graph, number, properties, transformation
from deploy.grafana.source.queries import STATES, gauge, state


def fleet() -> Dashboard:
    counts = [
        number(name.capitalize(), f"count({state()} == {code}) or vector(0)", colour)
        for code, (name, colour) in STATES.items()
    ]
    decisions = "sum by (controller, reason) (rate(lrpilot_decisions_total[$__rate_interval]))"
    errors = {
        "{{code}}": "sum by (code) (rate(lrpilot_errors_total[$__rate_interval]))",
        "store": "sum(rate(lrpilot_store_errors_total[$__rate_interval]))",
    }
    panels = [
        *counts,
        number("Not shown", "sum(lrpilot_unreported_runs)", "orange").description(
            "Runs beyond the service's --max-run-series."
        ),
        number("Servers up", 'sum(up{job="lrpilot"})', "green"),
        number("Open streams", "sum(lrpilot_open_streams)"),
        number("Policies", "max(lrpilot_loaded_policies)"),
        _runs(),
        graph("Rates", {"{{run}} {{run_id}}": gauge("step_size")})
        .scale_distribution(parts.LOG_SCALE)
        .legend(options.VizLegendOptions().show_legend(False))
        .max_data_points(200),
        graph("Decisions", {"{{controller}}: {{reason}}": decisions}).unit("ops"),
        graph("Live runs", {"{{instance}}": "lrpilot_live_runs"}, 6).min(0),
        graph("Decision latency", _quantiles("decision"), 6).unit("s"),
        graph("Store latency", _quantiles("store_commit"), 6).unit("s"),
        graph("Errors", errors, 6).unit("ops").min(0),
    ]
    return parts.board("fleet", "fleet", panels)


def _runs() -> table.Panel:
    columns = {
        "State": state(),
        "Step": gauge("step"),
        "Rate": gauge("step_size"),
        "Advice": gauge("advice_ratio"),
        "Pinned": gauge("pinned"),
        "Return": gauge("episode_return"),
        "Silence": gauge("silence_seconds"),
    }
    names = {"run": "Run", "controller": "Controller"} | {f"Value #{c}": c for c in columns}
    order = {name: index for index, name in enumerate([*names, "run_id"])}
    tidy = transformation(
        "organize", excludeByName={"Time": True}, indexByName=order, renameByName=names
    )
    coloured = {"mappings": [parts.STATE_NAMES], "custom.cellOptions": {"type": "color-background"}}
    return (
        parts.grid("Runs", columns, 24, 12)
        .description("Silent and diverging runs come first. A name leads to the run's dashboard.")
        .transformations([transformation("merge"), tidy])
        .filterable(True)
        .sort_by([options.TableSortByFieldState().display_name("State").desc(True)])
        .override_by_name("Run", parts.LINK_TO_RUN)
        .override_by_name("State", properties(coloured))
        .override_by_name("Rate", properties({"unit": "sci", "decimals": 2}))
        .override_by_name(
            "Advice", properties({"unit": "suffix:× its rate", "mappings": [parts.CANNOT_TELL]})
        )
        .override_by_name("Pinned", properties({"mappings": [parts.YES_OR_NO]}))
        .override_by_name("Silence", properties({"unit": "s"}))
    )


def _quantiles(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le) (rate(lrpilot_{histogram}_duration_seconds_bucket[$__rate_interval]))"
    return {f"p{share}": f"histogram_quantile({share / 100}, {buckets})" for share in (50, 99)}
