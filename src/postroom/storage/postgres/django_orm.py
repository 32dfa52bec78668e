"""Django: connecting as one of its databases does, and running its ORM in postroom's transaction."""

import secrets
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from weakref import WeakSet

import psycopg

from postroom.config import env
from postroom.config.postgres import DJANGO_ENGINE
from postroom.errors import Misconfigured, TransactionRefused, Unavailable
from postroom.storage.postgres.errors import first_line
from postroom.storage.postgres.login import NETWORK_OPTIONS, Login, connection_failure, location
from postroom.storage.postgres.pool import Pool
from postroom.storage.postgres.statements import Connection
from postroom.telemetry.logs import error_fields, logger

try:
    from django.core.exceptions import ImproperlyConfigured
    from django.db import Error, connections, transaction
except ImportError:
    raise Misconfigured("Postgres(django=) needs Django: add it to the project's dependencies") from None

# Django's name for each of libpq's options that is not kept under OPTIONS.
ADDRESS_SETTINGS = {"dbname": "NAME", "user": "USER", "password": "PASSWORD", "host": "HOST", "port": "PORT"}

pools: WeakSet[Pool] = WeakSet()  # those of this process that connect as Django does


def close_pools() -> None:
    """Close postroom's idle connections to Django's databases, so that a test runner can drop its own."""
    for pool in list(pools):
        pool.close()


def _settings_of(alias: str) -> dict[str, Any]:
    try:
        settings: dict[str, Any] | None = connections.settings.get(alias)
    except ImproperlyConfigured:
        raise Misconfigured(
            "Django is not set up: call django.setup() in the module that makes the Service"
        ) from None
    if settings is None:
        raise Misconfigured(f"Django's DATABASES has no alias {alias!r}: correct Postgres(django=)")
    return settings


def _new_wrapper(alias: str) -> Any:
    """One of Django's connection objects, not yet connected. It stays out of Django's own pool."""
    settings = _settings_of(alias)
    wrapper = connections.create_connection(alias)
    if wrapper.vendor != "postgresql":
        raise Misconfigured(f"Django's database {alias!r} is {wrapper.display_name}: use a PostgreSQL one")
    options = NETWORK_OPTIONS | {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
    wrapper.settings_dict = settings | {"OPTIONS": options, "AUTOCOMMIT": True}
    return wrapper


class DjangoLogin(Login):
    """Has Django connect, so that the connection has the time zone, role and types that its ORM expects.

    `publishers` is the login of a deployed service's publisher. Events in any other database would never be
    sent, so a connection that leads elsewhere is refused.
    """

    def __init__(self, alias: str, publishers: Login | None) -> None:
        self._alias = alias
        self._publishers = publishers
        self._compared: Hashable = None  # the address that was last found to be the publisher's database

    def address(self) -> Hashable:
        settings = _settings_of(self._alias)
        url = env.database_url()
        return settings["HOST"], settings["PORT"], settings["NAME"], settings["USER"], url

    def options(self) -> dict[str, Any]:
        return dict(_new_wrapper(self._alias).get_connection_params())

    def connect(self) -> Connection:
        connection = self._connect()
        try:
            if self._publishers and self._compared != (address := self.address()):
                self._require_database_of(self._publishers, connection)
                self._compared = address
        except BaseException:
            connection.close()
            raise
        return connection

    def _require_database_of(self, publishers: Login, connection: Connection) -> None:
        ours, theirs = location(self.options()), location(publishers.options())
        if ours != theirs and not _lead_to_one_database(connection, publishers):
            raise Misconfigured(
                f"Django's DATABASES[{self._alias!r}] is {ours}, but the publisher sends only the events in "
                f'{theirs}: give that entry the ENGINE "{DJANGO_ENGINE}" and this service as its SERVICE'
            )

    def _connect(self) -> Connection:
        wrapper = _new_wrapper(self._alias)
        try:
            wrapper.ensure_connection()
        except (Error, psycopg.Error, ImproperlyConfigured) as error:
            password = wrapper.settings_dict["PASSWORD"]
            failure = connection_failure(error, password, f"Django's DATABASES[{self._alias!r}]")
        else:
            connection: Connection = wrapper.connection
            return connection
        raise failure


def _lead_to_one_database(connection: Connection, login: Login) -> bool:
    """A pooler or a DNS alias gives a database a second address, so this asks whether they share a lock."""
    lock, key = "SELECT pg_try_advisory_xact_lock(%s::bigint)", [secrets.randbits(63)]
    try:
        with closing(login.connect()) as other, connection.transaction():
            connection.execute(lock, key)
            return other.execute(lock, key).fetchall() == [(False,)]
    except psycopg.OperationalError as error:
        raise Unavailable(f"PostgreSQL is unavailable: {first_line(error)}") from error


class DjangoBinding:
    """Puts postroom's transaction in the place of this thread's Django connection, as an open `atomic()`."""

    def __init__(self, alias: str, connection: Callable[[], Connection]) -> None:
        self._alias = alias
        self._wrapper = wrapper = _new_wrapper(alias)
        if any(getattr(block, "_from_testcase", False) for block in connections[alias].atomic_blocks):
            raise TransactionRefused(
                "this transaction would really commit, and Django's test would not roll it back: use the "
                "`box` fixture, django_db(transaction=True) or TransactionTestCase"
            )

        def ensure_connection() -> None:
            wrapper.connection = connection()

        # Django calls this before every use, so the transaction still begins only when it is needed.
        wrapper.ensure_connection = ensure_connection
        # Inside an atomic block, Django makes savepoints of inner ones, and refuses to commit or roll back.
        wrapper.in_atomic_block = True
        wrapper.atomic_blocks = [transaction.atomic(alias)]

    @contextmanager
    def bound(self) -> Iterator[None]:
        own = connections[self._alias]
        connections[self._alias] = self._wrapper
        try:
            yield
        finally:
            connections[self._alias] = own
            self._wrapper.connection = None
        if self._wrapper.needs_rollback:
            raise TransactionRefused(
                "Django has marked the transaction for rollback, so nothing was applied: let the error "
                "through, or catch it outside an inner atomic() block"
            )

    @property
    def has_commit_hooks(self) -> bool:
        return bool(self._wrapper.run_on_commit)

    def run_commit_hooks(self) -> None:
        """Call what was given to `on_commit`. The commit stands, so an error of theirs is only logged."""
        own = connections[self._alias]
        was_closed = own.connection is None
        for _, hook, _ in self._wrapper.run_on_commit:
            try:
                hook()
            except Exception as error:
                logger.error("A function given to on_commit failed", **error_fields(error))
        # Outside a request, nothing else would ever close or renew a connection that a hook has opened.
        if was_closed:
            own.close()
