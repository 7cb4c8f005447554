"""Proxies and distance between a trainer and its service."""

import os
import subprocess
import sys

import pytest

import lrpilot
from tests.support import answered, eventually, free_port
from tests.support.logs import warnings
from tests.support.network import behind_nginx, distant
from tests.support.wire import catch_up, stored_rates

HARMONIC = {"rate": 1.0, "controller": "backoff", "options": {"beta": 1}}
EXPLORING = {"rate": 1.0, "controller": "explore", "options": {"low": 0.1, "high": 0.2}}


@pytest.mark.parametrize("on_outage", ["continue", "wait", "raise"])
def test_streams_that_nginx_resets_cost_nothing(address, caplog, on_outage):
    vector = [1.0] * 1000  # So that 1 MB, at which nginx resets a stream, is 65 steps.
    with (
        behind_nginx(address) as (front, log),
        lrpilot.start(**EXPLORING, address=front, on_outage=on_outage) as run,
    ):
        rates = [run.step(params=vector, gradient=vector, episode_return=0) for _ in range(400)]
        catch_up(address, run)
        assert "too large" in log.read_text()
    assert stored_rates(address, run.id) == rates
    assert warnings(caplog) == []


@pytest.mark.parametrize("on_outage", ["continue", "raise"])
def test_a_stream_that_nginx_ends_for_idling_costs_nothing(serve, caplog, on_outage):
    server = serve()
    with (
        behind_nginx(server.address, "grpc_read_timeout 3s;") as (front, _),
        lrpilot.start(**HARMONIC, address=front, on_outage=on_outage) as run,
    ):
        run.step()
        catch_up(server.address, run)
        eventually(lambda: server.samples("lrpilot_open_streams")[0].value == 0)
        run.step()
    assert stored_rates(server.address, run.id) == [1 / 2, 1 / 3]
    assert warnings(caplog) == []


@pytest.mark.parametrize("on_outage", ["continue", "raise"])
def test_a_trainer_on_a_long_link_rejoins_after_a_blip(serve, on_outage):
    """A new connection's first answer takes longer than the timeout."""
    server = serve()
    with distant(server.address, round_trip=0.45) as far:
        remote = {"address": far, "on_outage": on_outage, "timeout": 1.0}
        run = answered(lambda: lrpilot.start(**HARMONIC, **remote))
        rates = [answered(run.step)]
        server.restart()
        rates += [answered(run.step) for _ in range(3)]
        catch_up(server.address, run)
    assert stored_rates(server.address, run.id) == rates == [1 / 2, 1 / 3, 1 / 4, 1 / 5]


def test_a_dead_proxy_is_named_without_its_password():
    proxy = f"127.0.0.1:{free_port()}"  # Only this is dialled: a proxy looks up the name.
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name}
    script = "import lrpilot; lrpilot.start(rate=0.1, address='pilot.invalid:50051').close()"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env={**environment, "http_proxy": f"http://me:hunter2@{proxy}"},
        capture_output=True,
        text=True,
    )
    assert f"http_proxy names the proxy {proxy}" in done.stderr
    assert "add pilot.invalid to no_proxy" in done.stderr
    assert "hunter2" not in done.stderr and "lrpilot serve" not in done.stderr
