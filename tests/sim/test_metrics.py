import subprocess
from http.client import HTTPConnection

import pytest

from lrpilot.sim.metrics import GAUGES, SimMetrics
from tests.support import program


def get(port, path="/metrics"):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    return connection.getresponse().read().decode()


def test_only_a_scrape_after_the_end_ends_the_wait():
    metrics = SimMetrics("td")
    with metrics.serve("127.0.0.1", 0) as port:
        get(port)
        metrics.set("Lake", "auto", neu=0.25)
        assert not metrics.wait_for_scrape(0.05)
        get(port, "/")  # A health check.
        assert not metrics.wait_for_scrape(0.05)
        assert 'lrpilot_sim_neu{experiment="td",rule="auto",task="Lake"} 0.25' in get(port)
        assert metrics.wait_for_scrape(30)


def test_promtool_accepts_every_gauge_whatever_the_names():
    metrics = SimMetrics("pg")
    metrics.set('a "task"\n', "règle\\", **dict.fromkeys(GAUGES, 1))
    with metrics.serve("127.0.0.1", 0) as port:
        text = get(port)
    assert text.count("} 1.0") == len(GAUGES)
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_a_port_in_use_is_named():
    with (
        SimMetrics("td").serve("127.0.0.1", 0) as port,
        pytest.raises(OSError, match=f"127.0.0.1:{port}: Address already in use"),
        SimMetrics("td").serve("127.0.0.1", port),
    ):
        pass
