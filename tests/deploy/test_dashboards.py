import json
import math
import re
import subprocess
import time

import pytest
import yaml

import lrpilot
from tests.deploy.stack import SCRAPE_SECONDS, Stack, compose
from tests.support import ROOT, eventually, library, program

GRAFANA = ROOT / "deploy/grafana"
BOARDS = {path.stem: json.loads(path.read_text()) for path in GRAFANA.glob("dashboards/*.json")}
TOKEN = "a-long-enough-token"
HOSTILE_NAME = 'a"} 1 b\n$task ${run_id} <b>名前</b> \\ .*|'


def panel_query(board, title, key="A"):
    panel = next(panel for panel in BOARDS[board]["panels"] if panel["title"] == title)
    return next(target["expr"] for target in panel["targets"] if target["refId"] == key)


def test_the_files_are_what_grafanas_sdk_builds():
    built = library("deploy.grafana.source").files()
    assert {path.stem for path in built} == set(BOARDS) == {"fleet", "run", "simulator"}
    for path, text in built.items():
        assert path.read_text() == text, "run `python -m deploy.grafana.source`"


@pytest.mark.parametrize("board", sorted(BOARDS))
def test_panels_use_the_provisioned_source_and_do_not_overlap(board):
    provisioned = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())
    cells = []
    for panel in BOARDS[board]["panels"]:
        assert panel["datasource"]["uid"] == provisioned["datasources"][0]["uid"]
        h, w, x, y = (panel["gridPos"][side] for side in "hwxy")
        cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
    assert len(set(cells)) == len(cells) and max(cells)[0] == 23


def test_the_run_dashboard_stays_on_the_run_that_it_was_linked_to():
    """Grafana resets a variable with a list of choices when its value leaves that list."""
    [variable] = BOARDS["run"]["templating"]["list"]
    assert (variable["name"], variable["type"]) == ("run_id", "textbox")


def test_a_run_in_two_replicas_counts_once_and_shows_its_fresher_values(tmp_path):
    runs = {  # By id and replica: silence, phase, rate.
        ("moved", "old"): (9, 3, 0.5),
        ("moved", "new"): (1, 2, 0.25),
        ("namesake", "old"): (2, 1, 0.125),
        ("gone", "new"): (700, 1, 1),
    }
    labels = '{{run="x", controller="auto", run_id="{}"{}}}'.format
    series = [
        {"series": f"lrpilot_run_{name}{labels(run, f', instance={at!r}')}", "values": str(value)}
        for (run, at), values in runs.items()
        for name, value in zip(("silence_seconds", "phase", "step_size"), values, strict=True)
    ]
    counts = {"Learning": 1, "Settled": 1, "Diverging": 0, "Silent": 1}
    expected = {panel_query("fleet", title): {"{}": count} for title, count in counts.items()}
    rates = {"moved": 0.25, "namesake": 0.125, "gone": 1}
    expected[panel_query("fleet", "Runs", "Rate")] = {labels(r, ""): v for r, v in rates.items()}
    checks = [
        {"expr": query, "exp_samples": [{"labels": k, "value": v} for k, v in samples.items()]}
        for query, samples in expected.items()
    ]
    path = tmp_path / "queries.yml"
    path.write_text(
        yaml.dump(
            {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]}
        )
    )
    subprocess.run([program("promtool"), "test", "rules", path], check=True)


@pytest.mark.timeout(600)
def test_every_query_returns_data_under_the_compose_files_own_commands(tmp_path):
    library("gymnasium")
    small = {"SIM_RUNS": "1", "SIM_EPISODES": "2000", "SIM_CONTEXTS": "8"}
    with Stack(compose(LRPILOT_TOKEN=TOKEN, **small)["services"], tmp_path) as stack:
        stack.start_lrpilot("lrpilot")
        stack.start_prometheus()
        stack.wait_until_healthy("lrpilot")
        eventually(lambda: instant(stack, "lrpilot_live_runs"))
        started = time.time()
        with pytest.raises(lrpilot.LrpilotError, match="token"):
            lrpilot.start(rate=0.1, address=stack.published("lrpilot"))
        endpoint = lrpilot.Endpoint(stack.published("lrpilot"), TOKEN)
        advised = lrpilot.start(HOSTILE_NAME, rate=1e-4, advise=True, address=endpoint)
        advised.step(kl=1e-3)
        eventually(lambda: instant(stack, "lrpilot_run_advice_ratio > 0"))
        for name in ("sim-td", "sim-pg"):
            stack.start_lrpilot(name)
            stack.wait_until_healthy(name)
        for name in ("sim-td", "sim-pg"):
            assert stack.processes[name].wait() == 0, stack.log(name)
        eventually(lambda: not instant(stack, "lrpilot_sim_progress_ratio"))  # Both have gone.

        assert panels_without_data(stack, started, advised.id) == []
        progress = instant(stack, "last_over_time(lrpilot_sim_progress_ratio[1h])")
        assert {series["value"][1] for series in progress} == {"1"}
        rules = [rule for group in stack.prometheus("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}

        assert run_choices(stack)[advised.id] == HOSTILE_NAME
        advised.close()


def instant(stack, query, **when):
    return (stack.prometheus("query", query=query, **when) or {}).get("result")


def panels_without_data(stack, started, advised_id):
    """Instant queries about runs are made at a moment when the chosen run was live."""
    window = f"{math.ceil(time.time() - started)}s"
    watched = instant(stack, f"lrpilot_run_diagnostic{{controller='slope'}}[{window}]")
    chosen = max(watched, key=lambda series: len(series["values"]))
    run_id, while_live = chosen["metric"]["run_id"], chosen["values"][-1][0]
    assert run_id in run_choices(stack)
    variables = {
        "$run_id": f"{run_id}|{advised_id}",
        "$task": ".*",
        "$__range": "1h",
        "$__rate_interval": "5s",
    }
    empty = []
    for name, board in BOARDS.items():
        for panel in board["panels"]:
            for target in panel["targets"]:
                query = re.sub(r"\$[a-z_]+", lambda found: variables[found[0]], target["expr"])
                if target["instant"]:
                    moment = time.time() if name == "simulator" else while_live
                    points = [series["value"] for series in instant(stack, query, time=moment)]
                else:
                    span = {"start": started, "end": time.time(), "step": SCRAPE_SECONDS}
                    result = stack.prometheus("query_range", query=query, **span)["result"]
                    points = [point for series in result for point in series["values"]]
                if not any(math.isfinite(float(value)) for _, value in points):
                    empty.append((name, panel["title"], target["refId"]))
    return empty


def run_choices(stack):
    """The names by id in the table that leads from one run's dashboard to another's."""
    query = panel_query("run", "Runs in this time range").replace("$__range", "1h")
    return {row["metric"]["run_id"]: row["metric"].get("run") for row in instant(stack, query)}
