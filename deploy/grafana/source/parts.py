"""The kinds of panel that the dashboards share. Widths are out of 24."""

from typing import Any

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.grafana.source.queries import STATES

PROMETHEUS = common.DataSourceRef("prometheus", "prometheus")
LOG_SCALE = options.ScaleDistributionConfig().type(common.ScaleDistribution.LOG).log(10)
STATE_NAMES = model.ValueMap(
    {str(code): model.ValueMappingResult(*look) for code, look in STATES.items()}
)
YES_OR_NO = model.ValueMap(
    {"0": model.ValueMappingResult("no"), "1": model.ValueMappingResult("yes", "purple")}
)
CANNOT_TELL = model.SpecialValueMap(
    model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NA_N, model.ValueMappingResult("cannot tell")
    )
)
LAST_EVEN_IF_NAN = options.ReduceDataOptions().calcs(["last"])
RUN_URL = "/d/lrpilot-run?var-run_id=${__data.fields.run_id}&${__url_time_range}"
LINK_TO_RUN = [model.DynamicConfigValue("links", [{"title": "Open", "url": RUN_URL}])]


def board(name: str, title: str, panels: list[Any], *variables: Any) -> model.Dashboard:
    others = dashboard.DashboardLink("").type(model.DashboardLinkType.DASHBOARDS).tags(["lrpilot"])
    others.build().placement = None  # In sight. The SDK's default hides links in a menu.
    builder = (
        dashboard.Dashboard(f"lrpilot: {title}")
        .uid(f"lrpilot-{name}")
        .tags(["lrpilot"])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .variables(list(variables))
    )
    for number, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(number).datasource(PROMETHEUS))
    return builder.build()


def variable(name: str, label: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(PROMETHEUS)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def number(
    title: str, query: str, colour: str = "text", width: int = 3, legend: str = ""
) -> stat.Panel:
    """One value as it is now, in `colour` unless it is 0."""
    target = _query(query, "A").instant()
    steps = [model.Threshold(None, "text"), model.Threshold(1, colour)]
    return (
        stat.Panel()
        .title(title)
        .span(width)
        .height(4)
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(target.legend_format(legend) if legend else target)
    )


def graph(title: str, queries: dict[str, str], width: int = 12) -> timeseries.Panel:
    """`queries` maps each legend to its query."""
    legend = (
        options.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.LIST)
        .placement(common.LegendPlacement.BOTTOM)
    )
    targets = [
        _query(query, chr(ord("A") + index)).legend_format(label).range()
        for index, (label, query) in enumerate(queries.items())
    ]
    return timeseries.Panel().title(title).span(width).height(8).legend(legend).targets(targets)


def grid(title: str, queries: dict[str, str], width: int, height: int) -> table.Panel:
    """Values as they are now. With several queries, each gives a column `Value #KEY`."""
    targets = [
        _query(query, key).instant().format(PromQueryFormat.TABLE) for key, query in queries.items()
    ]
    return table.Panel().title(title).span(width).height(height).targets(targets)


def transformation(kind: str, **settings: Any) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(kind, options=settings)


def properties(values: dict[str, Any]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in values.items()]


def _query(query: str, key: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).expr(query).ref_id(key)
