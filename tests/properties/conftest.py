import pytest


@pytest.fixture
def one_thread_per_relay(monkeypatch):
    """A relay's parallel calls take turns, since an actor stops at one call at a time."""
    monkeypatch.setattr("postroom.relay.routine.side_by_side", lambda call, inputs: list(map(call, inputs)))
