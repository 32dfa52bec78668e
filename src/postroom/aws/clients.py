"""boto3 clients, with one retry policy and one reading of AWS's errors."""

import os
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from postroom.aws import lean_client
from postroom.aws.lean_client import LeanClient
from postroom.errors import Misconfigured, Unavailable
from postroom.util.backoff import jittered
from postroom.util.stopwatch import count_answered_call, uncounted

Json = dict[str, Any]
AwsError = exceptions.ClientError  # AWS answered with an error that no retry would cure.

_TRIES = 8
_RETRY_SECONDS = 8.0
# Short enough that a dead connection leaves time to extend a lease over another.
_READ_SECONDS = {"sqs": 4, "dynamodb": 6, "sns": 10}
_LONG_POLL_SECONDS = 30

# AWS did not act on the request.
_REFUSED_FOR_NOW = frozenset(
    {
        "KMSThrottling",
        "KmsThrottled",
        "KMS.ThrottlingException",
        "OverLimit",
        "ProvisionedThroughputExceededException",
        "RequestLimitExceeded",
        "RequestThrottled",
        "SlowDown",
        "Throttled",
        "ThrottledException",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
        "TransactionConflictException",
    }
)
# AWS may have acted, or may be acting still.
_UNDECIDED = frozenset({"RequestTimeout", "RequestTimeoutException", "TransactionInProgressException"})
_MISSING = frozenset(
    {
        "AWS.SimpleQueueService.NonExistentQueue",
        "NoSuchBucket",
        "NotFound",
        "QueueDoesNotExist",
        "ResourceNotFoundException",
    }
)
_DENIED = frozenset(
    {
        "AccessDenied",
        "AccessDeniedException",
        "AuthorizationError",
        "InvalidAccessKeyId",
        "InvalidClientTokenId",
        "InvalidSecurity",
        "InvalidSignatureException",
        "KMS.AccessDeniedException",
        "KMSAccessDenied",
        "KmsAccessDenied",
        "SignatureDoesNotMatch",
        "UnrecognizedClientException",
    }
)
# botocore renews credentials and signs afresh, so the next try may be accepted.
_EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "RequestExpired", "RequestTimeTooSkewed"})
_NO_REPLY = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.ChecksumError,
    exceptions.CredentialRetrievalError,
)
_NOT_SET_UP = (exceptions.NoCredentialsError, exceptions.NoRegionError, exceptions.PartialCredentialsError)


FOLLOWS_LOST_REPLY = "FollowsLostReply"  # in a ClientError's response


class NoReply(Unavailable):
    """AWS was unavailable, and at least one try got no reply, so the request may have been applied."""


def error_code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


class Clients:
    """A session's clients, made on first use and shared between threads."""

    def __init__(self, session: boto3.Session) -> None:
        self.session = session
        self._is_lean = False
        self._start_afresh()

    def use_lean_client(self) -> None:
        """Make the busiest calls without botocore. Only a host or a relay may ask, never a user's process."""
        self._is_lean = not lean_client.is_switched_off()

    def _start_afresh(self) -> None:
        self._clients: dict[tuple[str, int], Any] = {}
        self._lean_clients: dict[Any, LeanClient] = {}  # by the client that each stands in front of
        self._lock = threading.Lock()
        self._process = os.getpid()

    def client(self, service: str, operation: str = "") -> Any:
        if self._process != os.getpid():
            # A forked child that used its parent's sockets could read the replies meant for another process.
            self._start_afresh()
        timeout = _LONG_POLL_SECONDS if operation == "receive_message" else _READ_SECONDS.get(service, 30)
        key = (service, timeout)
        if key not in self._clients:
            with self._lock:
                if key not in self._clients:
                    self._clients[key] = self._create(*key)
        return self._clients[key]

    def _method(self, service: str, operation: str) -> Callable[..., Any]:
        client = self.client(service, operation)
        lean = self._lean_clients.get(client) if self._is_lean else None
        return (lean and lean.method(operation)) or getattr(client, operation)

    def _create(self, service: str, read_timeout: int) -> Any:
        config = Config(
            # `call` retries instead, because it has to know whether a reply was ever lost.
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=3,
            read_timeout=read_timeout,
            max_pool_connections=1024,
            tcp_keepalive=True,
            parameter_validation=False,  # AWS validates too, and this walk costs CPU on every call
        )
        try:
            client = self.session.client(service, config=config)  # type: ignore[call-overload]
        except exceptions.BotoCoreError as error:
            raise Misconfigured(f"can't reach AWS: {error}") from error
        if service in lean_client.OPERATIONS:
            self._lean_clients[client] = LeanClient(self.session, client)
        return client

    def call(self, service: str, operation: str, *, tries: int = _TRIES, **parameters: Any) -> Json:
        """Call AWS, repeating the same request through throttles and lost replies.

        Raises Unavailable when that doesn't help, and Misconfigured for a missing resource or
        permission. Any other ClientError is the caller's to interpret.
        """
        with uncounted():
            return self._call(service, operation, tries, parameters)

    def _call(self, service: str, operation: str, tries: int, parameters: Json) -> Json:
        method = self._method(service, operation)
        give_up_at = time.monotonic() + _RETRY_SECONDS
        failure = Unavailable
        for tried in count(1):
            began, expired = time.monotonic(), False
            try:
                reply: Json = method(**parameters)
                count_answered_call(began)
                return reply
            except _NOT_SET_UP as error:
                raise Misconfigured(f"can't reach AWS: {error}") from error
            except _NO_REPLY as error:
                failure, last = NoReply, str(error)
            except exceptions.ClientError as error:
                code, expired = error_code(error), _has_expired(error)
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
                is_hopeless = tried >= _TRIES if expired else code in _MISSING or code in _DENIED
                if is_hopeless:
                    kind = NoReply if failure is NoReply else Misconfigured
                    raise kind(_explain(service, operation, parameters, error)) from error
                if code in _UNDECIDED or status >= 500:
                    failure = NoReply
                elif not expired and code not in _REFUSED_FOR_NOW:
                    count_answered_call(began)
                    error.response[FOLLOWS_LOST_REPLY] = failure is NoReply  # type: ignore[literal-required]
                    raise
                last = code
            # Expired credentials get every try, since giving up on them stops a worker.
            if not expired and (tried >= tries or time.monotonic() > give_up_at):
                break
            time.sleep(jittered(tried, 0.025, 1.0))
        raise failure(f"{service} {operation} failed {tried} times, the last with: {last}")


def _has_expired(error: exceptions.ClientError) -> bool:
    """Whether AWS refused the request's credentials or its signature only for their age."""
    message = error.response.get("Error", {}).get("Message") or ""
    return error_code(error) in _EXPIRED or message.startswith("Signature expired")


def _explain(service: str, operation: str, parameters: Json, error: exceptions.ClientError) -> str:
    names = ("QueueUrl", "TableName", "TopicArn", "Bucket")
    target = next((f" on {parameters[name]}" for name in names if name in parameters), "")
    if error_code(error) in _MISSING:
        fix = "it does not exist; check its name, the region and the account"
    elif _has_expired(error):
        fix = "the credentials have expired; renew them, and check this machine's clock"
    else:
        fix = "access was denied; check the credentials and the role's policy"
    detail = error.response.get("Error", {}).get("Message", "")
    return f"{service} {operation}{target}: {fix} ({error_code(error)}: {detail})"


_session_lock = threading.Lock()
_clients_of = lru_cache(maxsize=4)(Clients)


def default_clients() -> Clients:
    """The clients of boto3's default session, so that `boto3.setup_default_session()` is honoured."""
    # The lock is taken only to make the session, since a fork copies a lock that another thread holds.
    if boto3.DEFAULT_SESSION is None:
        with _session_lock:
            if boto3.DEFAULT_SESSION is None:
                boto3.setup_default_session()
    return _clients_of(boto3.DEFAULT_SESSION)
