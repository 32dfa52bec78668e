"""`postroom health`: whether the worker in this container was seen working lately."""

import os
import sys
import tempfile
import time
from pathlib import Path

_FRESH_SECONDS = 30


def health_file() -> Path:
    return Path(
        os.environ.get("POSTROOM_HEALTH_FILE") or Path(tempfile.gettempdir(), "postroom-worker-alive")
    )


def check_health() -> int:
    try:
        age = time.time() - health_file().stat().st_mtime
    except OSError:
        print(f"postroom: no worker has touched {health_file()}", file=sys.stderr)
        return 1
    if age > _FRESH_SECONDS:
        print(f"postroom: the worker was last seen working {age:.0f} s ago", file=sys.stderr)
        return 1
    return 0
