import pytest


@pytest.fixture
def one_thread_per_relay(monkeypatch):
    """A relay's parallel calls take turns, since an actor stops at one call at a time."""
    for module in ("storage.dynamodb.relay_pass", "storage.dynamodb.pending", "relay.pass_sender"):
        monkeypatch.setattr(
            f"postroom.{module}.parallel_map", lambda call, inputs, *_: list(map(call, inputs))
        )
