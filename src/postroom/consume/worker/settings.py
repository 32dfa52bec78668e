"""What differs from one run of a worker to another, and what a run reports."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    lease: int = 30  # how long a dead worker's messages stay hidden
    poll_wait: int = 20
    stop_timeout: float = 25
    max_messages: int | None = None
    until_empty: bool = False  # stop once the queue has nothing left, retries included
    stop_when_idle: bool = False  # stop once a poll is empty and nothing is held
    health_file: Path | None = None


@dataclass(frozen=True)
class WorkerReport:
    received: int
    most_held: int
