import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from lrpilot.remote.sender import flush_all
from tests.support.postgres import Postgres
from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

for name in [name for name in os.environ if name.startswith("LRPILOT_")]:
    del os.environ[name]  # A developer's own service stays out of the tests.
os.environ["LRPILOT_TIMEOUT"] = "60"  # A busy machine is no outage, also in programs under test.


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    server.kill()


@pytest.fixture(scope="session")
def address(shared_server):
    return shared_server.address


@pytest.fixture(params=["in-process", "remote"])
def anywhere(request):
    """An `address` argument for each of the two modes."""
    return request.getfixturevalue("address") if request.param == "remote" else None


@pytest.fixture
def serve(tmp_path_factory):
    """Starts servers of the test's own, with these `lrpilot serve` arguments."""
    servers = []

    def start(*arguments, **options):
        servers.append(Server(tmp_path_factory.mktemp("server"), *arguments, **options))
        return servers[-1]

    yield start
    flush_all()  # Or a run that was left open would report an outage during the next test.
    for server in servers:
        server.kill()


@pytest.fixture(scope="session")
def postgres():
    cluster = Postgres()
    yield cluster
    cluster.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """An empty store of each kind, as `--store` takes it."""
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return request.getfixturevalue("postgres").new_database()
