"""Saying which PostgreSQL database a command uses."""

from contextlib import suppress

from postroom.cli import output
from postroom.config import env
from postroom.errors import PostroomError
from postroom.ops.sql_schema import sql_store
from postroom.runtime import Runtime


def is_overridden() -> bool:
    """Whether the environment names a database, which then comes before a deployment's."""
    return bool(env.database_url())


def overriding_database(runtime: Runtime) -> str:
    """The name and the host of the database that the environment names, without the login."""
    return f"{sql_store(runtime).location()} (from {env.DATABASE_URL})"


def note_override(runtime: Runtime) -> None:
    """Say on standard error that a deployment's database is overridden, if it is."""
    if runtime.config.database and is_overridden():
        with suppress(PostroomError):  # A command that does connect reports the bad address itself.
            output.note(f"Using {overriding_database(runtime)}.")
