"""Reaching the store that has a schema to migrate and check."""

from typing import Protocol, runtime_checkable

from postroom.errors import OutdatedSchema
from postroom.ops.deployment import Refused
from postroom.runtime import Runtime


@runtime_checkable
class SqlStore(Protocol):
    """What a store in a SQL database adds to `Store`: a schema with a version."""

    def migrate(self) -> tuple[int, int]:
        """Bring the schema up to this release's, and return its version before and after."""

    def check(self) -> int:
        """The schema's version. Raises `OutdatedSchema` if this release can't use it."""

    def location(self) -> str:
        """The database's name and host, for a person to read. It never holds a password."""


def sql_store(runtime: Runtime) -> SqlStore:
    """The service's store. Raises `Refused` for a DynamoDB service."""
    if not isinstance(store := runtime.store, SqlStore):
        raise Refused(
            f"service {runtime.config.service!r} keeps its outbox in DynamoDB, which has no schema: "
            "choose a PostgreSQL service with --stack and --service"
        )
    return store


def schema_problem(runtime: Runtime) -> str | None:
    """What is wrong, if the store's schema is missing or older. Any other failure is raised."""
    if isinstance(store := runtime.store, SqlStore):
        try:
            store.check()
        except OutdatedSchema as error:
            return str(error)
    return None
