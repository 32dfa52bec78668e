"""The states of the keys in one receive, read together, so that an ordered claim can be a plain write.

A claim that also checks its key is a transaction of two items, which on DynamoDB costs four times as much.
While a host has a FIFO group's messages, no other host gets any, so what was read stays true until one of
these messages changes it. Order doesn't rest on that, since the commit checks the key in any case. A state
that has gone stale only lets a handler start whose commit is then refused.
"""

import threading
from collections.abc import Iterable

from postroom.errors import Misconfigured
from postroom.storage.interface import Inbox
from postroom.storage.records import KeyState


class KeyPrefetch:
    """Shared by the deliveries of one receive, whose FIFO groups are `groups`. Any thread may use it."""

    def __init__(self, groups: Iterable[str | None]) -> None:
        self._unread = {each for each in groups if each}  # As a rule, a group is its key.
        self._states: dict[str, KeyState] = {}
        self._lock = threading.Lock()

    def take(self, inbox: Inbox, key: str) -> KeyState | None:
        """The key's state, or None if the claim has to check the key. The first call reads every group's.

        The caller may go on to change the state, so it is read again for the key's next message unless the
        caller gives it back.
        """
        with self._lock:
            if self._unread:
                keys, self._unread = [key, *self._unread], set()
                self._states = _read(inbox, keys)
                return self._states.pop(key, None)
            known = self._states.pop(key, None)
        return known or _read(inbox, [key]).get(key)

    def give_back(self, key: str, state: KeyState) -> None:
        """Keep the state that a message's commit has left, for the key's next message."""
        with self._lock:
            self._states[key] = state

    def forget(self, key: str) -> None:
        """Drop what is known of a key that a message from another group may be about to change."""
        with self._lock:
            self._unread.discard(key)
            self._states.pop(key, None)


def _read(inbox: Inbox, keys: list[str]) -> dict[str, KeyState]:
    try:
        return inbox.prefetch_key_states(keys)
    except Misconfigured:
        # A role that is older than this code lacks the permission. Anything worse will fail the claim too.
        return {}
