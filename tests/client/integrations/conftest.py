import pytest

from lrpilot.admin import Admin
from tests.support.wire import history


@pytest.fixture(scope="session")
def admin(address):
    with Admin(address) as admin:
        yield admin


@pytest.fixture
def observations(address):
    """What the service has stored of a run."""

    def read(run_id):
        return [step.observation for step in history(address, run_id)]

    return read
