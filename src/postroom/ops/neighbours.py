"""Reading the stores of other services, which an operator may be unable to reach."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from postroom.config import env
from postroom.errors import Misconfigured, Unavailable
from postroom.ops.deployment import Deployment
from postroom.storage.interface import Store

T = TypeVar("T")

WRONG_TUNNEL = f"{env.DATABASE_URL} may lead to another database than its own"


def tunnel_may_miss(own: Deployment, other: Deployment) -> bool:
    """Whether POSTROOM_DATABASE_URL stands in for the other service's database, and may lead elsewhere.

    The variable holds one address, which is taken to be that of the operator's own service.
    """
    theirs = _address(other)
    return bool(env.database_url()) and theirs is not None and theirs != _address(own)


def _address(deployment: Deployment) -> tuple[str | None, ...] | None:
    database = deployment.manifest.config.database
    return tuple(map(database.get, ("host", "port", "name"))) if database else None


class Connected(NamedTuple):
    """Some services that exchange events, and a warning if there may be more."""

    deployments: list[Deployment]
    warnings: list[str]


def connected(start: Sequence[Deployment]) -> Connected:
    """These services, then every other that exchanges events with one of them, however indirectly."""
    found = list(start)
    try:
        others = start[0].neighbours()
    except Misconfigured as error:  # The operator may be allowed one stack only.
        return Connected(found, [f"other services are left out, since their stacks can't be listed: {error}"])
    for member in found:
        known = {each.manifest.config.topic for each in found}
        found += [
            each
            for each in others
            if each.manifest.config.topic not in known and (feeds(each, member) or feeds(member, each))
        ]
    return Connected(found, [])


def feeds(publisher: Deployment, subscriber: Deployment) -> bool:
    routes = (route for each in subscriber.manifest.handlers.values() for route in each.by_route())
    return any(route.source_topic == publisher.manifest.config.topic for route in routes)


class StoreReader:
    """A reader of one service's store and its neighbours', to which only its own store's failure is fatal."""

    def __init__(self, own: Deployment) -> None:
        self._own = own
        self._failures: dict[tuple[str, str], str] = {}  # by stack and service
        self._has_answered: dict[tuple[str, str], bool] = {}  # for those behind a doubtful tunnel

    def read(self, home: Deployment, query: Callable[[Store], T]) -> T | None:
        """The query's result, or None if `home` is a neighbour that can't be read."""
        if home is self._own:
            return query(home.runtime.store)
        name = (home.stack, home.service)
        if name in self._failures:
            return None  # Each try can take as long as a connection's timeout.
        try:
            found = query(store := home.runtime.store)
            if tunnel_may_miss(self._own, home) and not self._has_answered.get(name):
                # A database that has any record or row of the service is its own, whatever the query found.
                self._has_answered[name] = (
                    bool(found) or any(store.scan_inboxes()) or any(store.outbox.sample(1))
                )
        except (Misconfigured, Unavailable) as error:
            self._failures[name] = str(error)
            return None
        return found

    def is_unsure_of(self, home: Deployment) -> bool:
        """Whether finding nothing in that service's store proved nothing."""
        return (home.stack, home.service) in self._doubts()

    def warnings(self) -> list[str]:
        return [
            f"service {service} in stack {stack} may know more: {why}"
            for (stack, service), why in self._doubts().items()
        ]

    def _doubts(self) -> dict[tuple[str, str], str]:
        silent = [name for name, has_answered in self._has_answered.items() if not has_answered]
        return dict.fromkeys(silent, WRONG_TUNNEL) | self._failures
