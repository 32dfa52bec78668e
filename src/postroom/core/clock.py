"""Wall-clock time as it is stored."""

import time


def now_ms() -> int:
    return int(time.time() * 1000)
