"""The states of the keys in one receive, read together, so that an ordered claim can be a plain write.

A claim that also checks its key is a transaction of two items, which on DynamoDB costs four times as much.
While a host has a FIFO group's messages, no other host gets any, so what was read stays true until one of
these messages changes it. Order doesn't rest on that, since the commit checks the key in any case. A state
that has gone stale only lets a handler start whose commit is then refused.
"""

import threading
from collections.abc import Iterable

from postroom.storage.interface import Inbox
from postroom.storage.records import KeyState


class KeyPrefetch:
    """Shared by the deliveries of one receive, whose FIFO groups are `groups`. Any thread may use it."""

    def __init__(self, groups: Iterable[str | None]) -> None:
        self._groups = groups
        self._states: dict[str, KeyState] = {}
        self._lock = threading.Lock()

    def take(self, inbox: Inbox, key: str) -> KeyState | None:
        """The key's state, or None if the store would rather check it in the claim.

        The caller may go on to change the state, so it is read again for the key's next message unless the
        caller gives it back. The first call reads every group's, since as a rule a group is its key.
        """
        with self._lock:
            if groups := [each for each in self._groups if each]:
                self._groups = ()
                self._states = inbox.prefetch_key_states([key, *groups])
                return self._states.pop(key, None)
        return self._states.pop(key, None) or inbox.prefetch_key_states([key]).get(key)

    def give_back(self, key: str, state: KeyState) -> None:
        """Keep the state that a message's commit has left, for the key's next message."""
        self._states[key] = state
