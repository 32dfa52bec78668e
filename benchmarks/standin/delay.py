"""Holding every reply back for the same time, and measuring how much later than that it left."""

import asyncio
import math
import time
from collections import deque

DELAY = 0.010


class DelayLine:
    """Replies fall due in the order in which they came, so one timer serves them all."""

    def __init__(self) -> None:
        self._replies: deque[tuple[float, asyncio.Transport, bytes]] = deque()
        self.sent = 0
        self.overshoot = 0.0  # in seconds, over all that were sent

    def add(self, transport: asyncio.Transport, reply: bytes, since: float) -> None:
        self._replies.append((since + DELAY, transport, reply))
        if len(self._replies) == 1:
            self._send_due()

    def _send_due(self) -> None:
        # The loop's timers count whole milliseconds and can fire early, so the clock decides.
        while self._replies:
            due, transport, reply = self._replies[0]
            if (wait := due - time.monotonic()) > 0:
                asyncio.get_running_loop().call_later(math.ceil(wait * 1000) / 1000, self._send_due)
                return
            self._replies.popleft()
            self.sent += 1
            self.overshoot -= wait
            if not transport.is_closing():
                transport.write(reply)
