import pytest

from lrpilot.admin import Admin


@pytest.fixture(scope="session")
def admin(address):
    with Admin(address) as admin:
        yield admin


@pytest.fixture
def observations(admin):
    """What the service has stored of a run."""

    def read(run_id):
        return [step.observation for chunk in admin.history([run_id]) for step in chunk.steps]

    return read
