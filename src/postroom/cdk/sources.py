"""Finding the AWS resource behind each handler's declared source, for one stage."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import urlsplit

from aws_cdk import Stack, Token
from aws_cdk import aws_events as events
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from postroom.cdk.brokers import KafkaCluster, MqBroker, MskCluster
from postroom.cdk.lookup import ServiceLookup
from postroom.cdk.settings import require_known
from postroom.errors import DeclarationError
from postroom.service import options
from postroom.service.dead_lettered import DeadLettered, announced_handlers
from postroom.service.handlers import Declaration, Handler
from postroom.service.sources import EventBridge, S3Bucket, ServiceEvents, SnsTopic, SqsQueue
from postroom.util.text import digest

# For each kind of forwarded source: the test of a binding, and how to write one.
_MQ = (lambda bound: isinstance(bound, MqBroker), "MqBroker(broker_arn, secret=secret)")
_BINDINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kafka": (
        lambda bound: isinstance(bound, MskCluster | KafkaCluster),
        "MskCluster(cluster_arn) or KafkaCluster(bootstrap_servers, secret=secret)",
    ),
    "kinesis": (
        lambda bound: hasattr(bound, "stream_arn") and hasattr(bound, "node"),
        "a CDK Kinesis stream",
    ),
    "dynamodb": (lambda bound: hasattr(bound, "table_stream_arn"), "a CDK table that has a stream"),
    "rabbitmq": _MQ,
    "activemq": _MQ,
}


@dataclass(frozen=True)
class DeployedService:
    """The addresses of a postroom service that is deployed elsewhere, for `Messaging(sources=)`.

    In the same account and region, `DeployedService.lookup` finds them.

    Args:
        topic_arn: The ARN of its topic, which ends in ".fifo". Its stack's outputs have it.
        bucket_name: The name of its payload bucket, from the same outputs.
        encryption_key: The KMS key that it was deployed with, if it was given one.
    """

    _: KW_ONLY
    topic_arn: str
    bucket_name: str
    encryption_key: kms.IKey | None = None

    def __post_init__(self) -> None:
        if not Token.is_unresolved(self.topic_arn) and not SnsTopic(self.topic_arn).keeps_order:
            raise DeclarationError(
                f"a postroom service's topic_arn ends in .fifo, and {self.topic_arn!r} doesn't"
            )

    @staticmethod
    def lookup(service: str, *, stage: str) -> ServiceLookup:
        """Find a service of the same account and region by name, for `Messaging(sources=)`.

        CloudFormation reads its addresses from Parameter Store at each deploy, so synth needs no credentials.

        Args:
            service: The other service's name.
            stage: The `Messaging(stage=)` that it is deployed with.
        """
        with options.error_prefix("DeployedService.lookup"):
            return ServiceLookup(options.name(service), checked_stage(stage))


def checked_stage(stage: str) -> str:
    if not (isinstance(stage, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", stage)):
        raise ValueError(
            f'stage is up to 64 ASCII letters, digits, "_", "." and "-", as in "prod", not {stage!r}'
        )
    return stage


def looked_up(scope: Construct, name: str, lookup: ServiceLookup) -> DeployedService:
    if lookup.service != name:
        raise ValueError(f"sources[{name!r}] looks up {lookup.service!r}: use that service's name as the key")
    stack = Stack.of(scope)
    return DeployedService(
        topic_arn=lookup.address(stack, "topic"),
        bucket_name=lookup.address(stack, "bucket"),
        encryption_key=lookup.key(scope),
    )


class Sources:
    """The resolver of each handler's source, from `Messaging(sources=)` or else its declared address."""

    def __init__(
        self, scope: Construct, declaration: Declaration, own: DeployedService, bound: Mapping[str, Any]
    ) -> None:
        keys = {
            key: None
            for each in declaration.handlers.values()
            for key in each.type_names_by_service or [each.name]
        }
        keys.pop(declaration.name, None)
        require_known(bound, keys, "sources", "another service or a handler with a foreign source")
        self._stack, self._declaration = Stack.of(scope), declaration
        self._name, self._own, self._bound = declaration.name, own, bound

    def with_payloads_for(self, handler: Handler) -> list[DeployedService]:
        """The services whose large payloads a handler reads: its sources', and those of its dead letters."""
        handlers = self._declaration.handlers
        for route in (each for each in handler.routes if DeadLettered in each.event_types):
            recorded = [name for name, each in handlers.items() if each.has_inbox]
            if route.service == self._name and (
                unknown := set(route.where.get("handler", ())) - set(recorded)
            ):
                raise ValueError(
                    f"its where= names {min(unknown)!r}, which is no handler with an inbox, so it would "
                    f"never run: use one of {', '.join(recorded)}"
                )
        letters = announced_handlers(self._declaration) if DeadLettered in handler.event_types else []
        readers = [handler, *(handlers[name] for name in letters)]
        names = dict.fromkeys(name for each in readers for name in each.type_names_by_service)
        return [self.service(ServiceEvents(name)) for name in names]

    def service(self, source: ServiceEvents) -> DeployedService:
        if source.name == self._name:
            return self._own
        bound = self._bound.get(source.name)
        if not isinstance(bound, DeployedService):
            raise ValueError(
                f"it handles the events of service {source.name!r}: pass sources={{{source.name!r}: ...}} "
                "with that service's Messaging, a DeployedService.lookup(name, stage=), "
                "or a DeployedService(topic_arn=, bucket_name=)"
            )
        return bound

    def queue(self, scope: Construct, handler: Handler, source: SqsQueue) -> sqs.IQueue:
        queue: sqs.IQueue | None = self._bound_to(handler, source.url_or_arn, "queue")
        if queue is None:
            # An ARN made from a URL holds a token, and CDK then can't tell its kind from its name.
            arn = self._queue_arn(str(source.url_or_arn))
            queue = sqs.Queue.from_queue_attributes(scope, "Source", queue_arn=arn, fifo=source.keeps_order)
        _check_order(handler, queue.fifo, "queue")
        return queue

    def topic_arn(self, handler: Handler, source: SnsTopic) -> str:
        topic: sns.ITopic | None = self._bound_to(handler, source.arn, "topic")
        if topic is None:
            return str(source.arn)
        # CDK can't tell the kind of a topic that is imported by a token.
        if isinstance(topic, sns.Topic) or not Token.is_unresolved(topic.topic_arn):
            _check_order(handler, bool(topic.fifo), "topic")
        return topic.topic_arn

    def bucket(self, handler: Handler, source: S3Bucket) -> s3.IBucket:
        bucket: s3.IBucket | None = self._bound_to(handler, source.name, "bucket")
        if bucket is not None and Stack.of(bucket).node.addr == self._stack.node.addr:
            return bucket
        # The bucket is imported into our stack, so that the stacks don't refer to each other. It is imported
        # only once, since two notification resources of one stack would overwrite each other.
        name = str(source.name) if bucket is None else bucket.bucket_name
        identity = bucket.node.path if bucket is not None and Token.is_unresolved(name) else name
        id = f"PostroomBucket{digest(identity)[:8]}"
        found: Any = self._stack.node.try_find_child(id)
        return found or s3.Bucket.from_bucket_name(self._stack, id, name)

    def bus(self, handler: Handler, source: EventBridge) -> str | None:
        bus: events.IEventBus | None = self._bound_to(handler, source.bus or "default", "event_bus")
        return source.bus if bus is None else bus.event_bus_name

    def forwarded(self, handler: Handler) -> object:
        """The stream, table, cluster or broker that the handler's forwarder reads."""
        bound, (fits, example) = self._bound.get(handler.name), _BINDINGS[handler.source.kind]
        if not fits(bound):
            problem = "is not bound" if bound is None else f"can't be read from a {type(bound).__name__}"
            raise ValueError(
                f"its {type(handler.source).__name__} {problem}: pass sources={{{handler.name!r}: {example}}}"
            )
        return bound

    def _bound_to(self, handler: Handler, declared: str | None, kind: str) -> Any:
        bound, noun = self._bound.get(handler.name), kind.replace("_", " ")
        if bound is None and declared is None:
            raise ValueError(f"its source has no address: pass sources={{{handler.name!r}: a CDK {noun}}}")
        if bound is not None and not (hasattr(bound, f"{kind}_arn") and hasattr(bound, "node")):
            raise ValueError(f"sources[{handler.name!r}] must be a CDK {noun}, not {bound!r}")
        return bound

    def _queue_arn(self, address: str) -> str:
        if address.startswith("arn:"):
            return address
        url = urlsplit(address)
        *_, account, name = url.path.split("/")
        match (url.hostname or "").split("."):
            case ["sqs" | "sqs-fips", region, "amazonaws" | "api", *_] | [region, "queue", "amazonaws", *_]:
                pass
            case _:
                region = self._stack.region
        return self._stack.format_arn(service="sqs", region=region, account=account, resource=name)


def _check_order(handler: Handler, fifo: bool, noun: str) -> None:
    declared = handler.source.keeps_order
    if fifo == (handler.ordered if declared is None else declared):
        return
    if fifo:
        fix = "set ordered=True" if declared is None else f"declare a FIFO {noun}"
        raise ValueError(f"it is unordered, and sources= binds it to a FIFO {noun}: {fix}, or bind another")
    raise ValueError(
        f"it is declared for a FIFO {noun}, and sources= binds a standard one: bind a FIFO {noun}"
    )
