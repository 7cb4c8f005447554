import pytest

from lrpilot.remote import ahead


@pytest.fixture
def slow_trainer(monkeypatch):
    """As if each step came hours after the last, so that its answer is always in time."""
    monkeypatch.setattr(ahead, "MIN_GAP", -1.0)
    monkeypatch.setattr(type(ahead.BUDGET), "allowance", lambda self, since: 60.0)
    monkeypatch.setattr(type(ahead.BUDGET), "spend", lambda self, since, seconds: None)
