"""The worker host: long polling, leases and shutdown around the shared pipeline."""

from postroom.consume.worker.host import WorkerFailed, run_worker
from postroom.consume.worker.settings import WorkerReport, WorkerSettings

__all__ = ["WorkerFailed", "WorkerReport", "WorkerSettings", "run_worker"]
