"""Running a unit's code, and noticing how it went."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from postroom.core.errors import Misconfigured
from postroom.core.telemetry import logger
from postroom.testing.errors import Died, SandboxError
from postroom.testing.identity import Identities
from postroom.testing.units import Unit


class Run(NamedTuple):
    failed: bool
    result: Any = None


class Runs(logging.Handler):
    """A log handler, because a host that meets `Misconfigured` hands the message back and only logs it."""

    def __init__(self, identities: Identities) -> None:
        super().__init__()
        self._identities = identities
        self.misconfigurations: list[str] = []
        self.last_error: Exception | None = None

    def survive(self, unit: Unit, code: Callable[[], Any]) -> Run:
        """As on AWS, an error or a death ends this invocation and nothing else."""
        with self._identities.invoking(unit) as invocation:
            try:
                run = Run(False, code())
            except SandboxError:
                raise
            except Misconfigured as error:
                invocation.misconfigurations.append(str(error))
                run = Run(True)
            except Died:
                run = Run(True)
            except Exception as error:
                logging.getLogger(__name__).warning("%s raised", unit.name, exc_info=True)
                self.last_error, run = error, Run(True)
        self.misconfigurations += [
            f"{unit.name!r} is misconfigured: {each}" for each in invocation.misconfigurations
        ]
        return Run(True) if invocation.died else run

    def emit(self, record: logging.LogRecord) -> None:
        invocation = self._identities.current()
        if invocation and getattr(record, "error_type", None) == Misconfigured.__name__:
            invocation.misconfigurations.append(getattr(record, "error_text", record.getMessage()))

    @contextmanager
    def listening(self) -> Iterator[None]:
        source = logging.getLogger(logger.name)
        source.addHandler(self)
        try:
            yield
        finally:
            source.removeHandler(self)
