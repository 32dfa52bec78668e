"""Opening a connection: where the database is, and how to log in to it.

`POSTROOM_DATABASE_URL` comes before the deployment's address. If that URL names no user, the deployment's
secret or IAM user still gives the login, which is what an operator's tunnel needs. No error from here holds a
password, or has a cause that might.
"""

import json
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, Protocol

import psycopg
from botocore.httpsession import get_cert_path
from psycopg.conninfo import conninfo_to_dict

from postroom.aws.clients import AwsError, Clients, error_code
from postroom.config import env
from postroom.errors import Misconfigured, Unavailable
from postroom.storage.postgres.errors import first_line
from postroom.storage.postgres.statements import Connection

_RDS_CERTIFICATES = Path(__file__).with_name("rds-ca-bundle.pem")
# With these, a server that has vanished in a failover is noticed within half a minute, and not after hours.
NETWORK_OPTIONS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "postroom",
}
_LOOPBACK = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::1": "::1"}
_URL_FORM = "write postgresql://user:password@host:5432/name, with any of @ / ? # % in the password %-encoded"
_REFUSALS = ("authentication failed", "does not exist", "no password supplied", "pg_hba.conf", "certificate")


class LoginRefused(Unavailable):
    """The server was reached, but did not accept the login. That can pass, while a password is rotated."""


class Login(Protocol):
    """A way to connect to one service's database."""

    def address(self) -> Hashable:
        """A value that changes if connections would now go elsewhere, as between two tests."""

    def connect(self) -> Connection:
        """A new connection in autocommit. Raises Unavailable or Misconfigured."""

    def options(self) -> dict[str, Any]:
        """What a connection would be made with now, by libpq's names. It may hold a password."""


class DeployedLogin(Login):
    """The login that the environment and the service configuration describe."""

    def __init__(self, service: str, deployed: Mapping[str, str], clients: Clients) -> None:
        self._service = service
        self._deployed = deployed
        self._clients = clients
        self._secret: dict[str, Any] | None = None

    def address(self) -> str:
        return env.database_url()

    def connect(self) -> Connection:
        options = self.options()
        try:
            return psycopg.connect(**NETWORK_OPTIONS | options, autocommit=True, prepare_threshold=None)
        except (psycopg.Error, UnicodeError) as error:
            failure = connection_failure(error, options.get("password"), self._where_to_look())
            self.forget_secret_after(error)
        raise failure

    def forget_secret_after(self, error: BaseException) -> bool:
        """After a refused login, have the next one fetch the secret again, which may have been rotated."""
        if forgotten := self._secret is not None and _is_refusal(error):
            self._secret = None
        return forgotten

    def _where_to_look(self) -> str:
        return env.DATABASE_URL if self.address() else "the stack's Database, and the network between"

    def options(self) -> dict[str, Any]:
        given = _parsed(url) if (url := self.address()) else {}
        if not (url or self._deployed.get("host")):
            raise Misconfigured(
                f"service {self._service!r} is on PostgreSQL, and nothing says where: "
                f"set {env.DATABASE_URL}. In a test, run inside postroom.testing.sandbox(app)"
            )
        fixed = {"client_encoding": "UTF8"}
        if "user" in given or not self._deployed.get("host"):
            return given | fixed
        options = self._deployed_options()
        if address := _LOOPBACK.get(given.get("host", "")):
            # This is a tunnel's end, and the certificate must still name the database at its other end.
            given |= {"host": options["host"], "hostaddr": address}
        return options | given | fixed

    def _deployed_options(self) -> dict[str, Any]:
        deployed = self._deployed
        host, port = deployed["host"], deployed.get("port", "5432")
        # A proxy's certificate comes from a public authority, and a database's from one of RDS's own.
        authorities = get_cert_path(True) if deployed.get("proxy") else _RDS_CERTIFICATES
        options = {"host": host, "port": port, "dbname": deployed.get("name"), "sslmode": "verify-full"}
        options["sslrootcert"] = os.environ.get("PGSSLROOTCERT") or str(authorities)
        if user := deployed.get("iam_user"):
            # The token is signed locally, and is checked only while connecting.
            token = self._clients.client("rds").generate_db_auth_token(host, int(port), user)
            return options | {"user": user, "password": token, "dbname": options["dbname"] or "postgres"}
        secret = self._secret = self._secret or self._fetch_secret()
        name = options["dbname"] or secret.get("dbname") or "postgres"
        return options | {"user": secret["username"], "password": secret["password"], "dbname": name}

    def _fetch_secret(self) -> dict[str, Any]:
        arn = self._deployed.get("secret", "")
        try:
            reply = self._clients.call("secretsmanager", "get_secret_value", SecretId=arn)
        except AwsError as error:
            raise Misconfigured(
                f"the database's secret {arn} can't be read ({error_code(error)}): check it, and its KMS key"
            ) from None
        try:
            secret: dict[str, Any] = json.loads(reply["SecretString"])
            if secret["username"] and secret["password"]:
                return secret
        except (ValueError, KeyError, TypeError):
            pass  # The error below is raised outside, so that it carries no trace of the secret's text.
        raise Misconfigured(f'the secret {arn} must be JSON with a "username" and a "password": correct it')


def _parsed(url: str) -> dict[str, Any]:
    """The options in a URL. SQLAlchemy's spelling, with a driver after the scheme, is accepted too."""
    scheme, separator, rest = url.partition("://")
    # libpq would take part of such a password for the host or the database, and then quote it in an error.
    login, at, _ = rest.rpartition("@")
    ambiguous = at and ":" in login and any(each in login for each in "@/")
    try:
        if not ambiguous:
            return conninfo_to_dict(f"{scheme.partition('+')[0]}://{rest}" if separator else url)
    except (psycopg.Error, UnicodeError):
        pass  # Its message quotes the URL.
    raise Misconfigured(f"{env.DATABASE_URL} is not a PostgreSQL URL: {_URL_FORM}")


def location(options: Mapping[str, Any]) -> str:
    """The database that these options lead to, in words and without the login."""
    name = options.get("dbname") or os.environ.get("PGDATABASE") or options.get("user")
    host = options.get("hostaddr") or options.get("host") or os.environ.get("PGHOST") or "the local socket"
    port = options.get("port") or os.environ.get("PGPORT") or 5432
    return f"{f'database {name!r}' if name else 'the default database'} at {host}:{port}"


def _is_refusal(error: BaseException) -> bool:
    return any(each in str(error) for each in _REFUSALS)


def connection_failure(error: BaseException, password: object, where_to_look: str) -> Exception:
    """A failure to connect, as one line with no password in it. libpq gives such errors no code."""
    text = first_line(error).removeprefix("connection failed: ").removeprefix("connection is bad: ")
    if password:
        text = text.replace(str(password), "***")
    refused = _is_refusal(error)
    kind = Misconfigured if isinstance(error, UnicodeError) else LoginRefused if refused else Unavailable
    return kind(f"can't connect to PostgreSQL ({text}): check {where_to_look}")
