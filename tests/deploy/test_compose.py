import re
import signal
import socket
import urllib.parse

import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.cli.serve import serve
from lrpilot.server.settings import Settings
from tests.deploy.stack import Stack, compose
from tests.support import ROOT, eventually

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    return compose("replicas")["services"]


def test_the_profile_adds_postgresql_and_replicas_to_a_whole_default_stack(services):
    default = set(compose()["services"])
    assert default == {"lrpilot", "sim-td", "sim-pg", "prometheus", "grafana"}
    assert set(services) - default == {"postgres", "replica-1", "replica-2", "haproxy"}


def test_every_image_is_pinned_to_a_release(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    for image in [*images, *re.findall(r"^FROM (\S+)", DOCKERFILE, re.M)]:
        assert re.search(r":v?\d+\.\d+\.\d+|^postgres:\d+\.\d+", image), image


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_every_service_has_a_health_check(services):
    assert [name for name, service in services.items() if "healthcheck" not in service] == []


def test_data_is_in_named_volumes_and_the_checkout_is_mounted_read_only(services):
    for service in services.values():
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                assert volume["read_only"] and (ROOT / volume["source"]).exists()
            else:
                assert volume["source"]


def test_the_image_does_not_run_as_root():
    assert int(re.findall(r"^USER (\d+)$", DOCKERFILE, re.M)[-1]) > 0


def test_no_secret_is_baked_in(services):
    for service in services.values():
        for key, value in service.get("environment", {}).items():
            assert not (key.endswith(("TOKEN", "PASSWORD")) and "ALLOW" not in key and value)
            assert not urllib.parse.urlsplit(value).password


@pytest.mark.parametrize("token", ["", "a-long-enough-token"])
def test_the_addresses_in_the_file_are_accepted_with_and_without_a_token(token, monkeypatch):
    """The native runs use loopback, where neither side needs its opt-out."""
    services = compose(LRPILOT_TOKEN=token)["services"]
    for key, value in (
        services["lrpilot"]["environment"] | services["sim-td"]["environment"]
    ).items():
        monkeypatch.setenv(key, value)
    options = serve.make_context("serve", ["--policies", "."]).params
    settings = Settings(**{field: options[field] for field in Settings.__annotations__})
    endpoint = lrpilot.Endpoint(services["sim-td"]["environment"]["LRPILOT_ADDRESS"])
    assert settings.listen == "0.0.0.0:50051"
    assert settings.token == endpoint.token == (token or None)


@pytest.fixture
def dead_proxy(monkeypatch):
    """The variables that Docker sets from its proxy settings, and their port, which refuses."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name, value in (("http_proxy", proxy), ("https_proxy", proxy), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        yield closed.getsockname()[1]


def test_health_checks_go_around_a_proxy(services, shared_server, dead_proxy, tmp_path):
    stack = Stack(services, tmp_path)
    grpc_port, http_port = (
        int(address.split(":")[1]) for address in (shared_server.address, shared_server.metrics)
    )
    checked = {
        ("lrpilot", 50051): grpc_port,
        ("sim-td", 9465): http_port,
        ("prometheus", 9090): http_port,
        ("grafana", 3000): http_port,
    }
    stack.ports.update(dict.fromkeys(checked, dead_proxy))
    assert [name for name, _ in checked if stack.is_healthy(name)] == []
    stack.ports.update(checked)
    assert [name for name, _ in checked if not stack.is_healthy(name)] == []


def test_the_replicas_share_runs_and_the_proxy_routes_around_a_frozen_one(postgres, tmp_path):
    database = urllib.parse.urlsplit(postgres.new_database())
    services = compose("replicas", POSTGRES_PASSWORD=database.password)["services"]
    with Stack(services, tmp_path) as stack:
        stack.ports["postgres", 5432] = database.port
        for name in ("replica-1", "replica-2"):
            environment = services[name]["environment"]
            environment["LRPILOT_STORE"] += f"?dbname={database.path[1:]}"
            stack.start_lrpilot(name)
        stack.wait_until_healthy("replica-1")
        stack.wait_until_healthy("replica-2")
        with lrpilot.start("shared", rate=0.1, address=stack.local("replica-1:50051")) as run:
            run.step(loss=1.0)

        stack.processes["replica-1"].send_signal(signal.SIGSTOP)
        try:
            stack.start_haproxy()
            eventually(lambda: "replica-1 is DOWN" in stack.log("haproxy"))
            for _ in range(3):
                with Admin(stack.published("haproxy")) as admin:
                    assert admin.find("shared").run_id == run.id
        finally:
            stack.processes["replica-1"].send_signal(signal.SIGCONT)
        eventually(lambda: "replica-1 is UP" in stack.log("haproxy"))

        stack.processes["replica-2"].terminate()
        stack.processes["replica-2"].wait(30)
        assert not stack.is_healthy("replica-2")
