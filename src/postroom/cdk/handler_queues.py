"""The way from a handler's source to its queue, and on to its dead-letter queue."""

import json
from typing import Any

import jsii
from aws_cdk import CfnResource, Stack, Token
from aws_cdk import aws_events as events
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from postroom.cdk.policy import acknowledge, for_aws_service
from postroom.cdk.queues import make_dead_letter_queue, make_queue, visibility_timeout
from postroom.cdk.resources import Resources
from postroom.cdk.sources import Sources
from postroom.service.forwarded_sources import ForwardedSource
from postroom.service.handlers import Consumer, Handler
from postroom.service.saga_definition import saga_of
from postroom.service.sources import EventBridge, S3Bucket, ServiceEvents, SnsTopic, SqsQueue
from postroom.service.where import filter_policy

_S3_EVENTS = {"created": s3.EventType.OBJECT_CREATED, "removed": s3.EventType.OBJECT_REMOVED}


class HandlerQueues:
    """A handler's queue and dead-letter queue, with the subscription, rule or notification that feeds it."""

    queue: sqs.IQueue
    dead_letters: sqs.IQueue
    topic_arn = ""
    bucket_path = ""  # the construct of a bucket that is the source
    own_subscription: CfnResource | None = None  # to its own service's topic
    forwarded_from: object = None  # the stream, table, cluster or broker, if a forwarder reads the source

    def __init__(self, scope: Construct, resources: Resources, handler: Handler, sources: Sources) -> None:
        self._scope, self._resources, self.handler = scope, resources, handler
        self.service_topics: dict[str, str] = {}  # the topic of each service that feeds the queue
        self.publishers = sources.with_payloads_for(handler)
        # These are the other subscriptions, or the rule or mapping, that fill the queue.
        self.feeds: list[CfnResource] = []
        source = handler.source
        if isinstance(source, SqsQueue):
            self.queue = sources.queue(scope, handler, source)
            self.dead_letters = make_dead_letter_queue(scope, resources, handler, self.queue.fifo)
            self._check_visibility()
            return
        self.dead_letters = make_dead_letter_queue(scope, resources, handler, handler.ordered)
        self.queue = make_queue(scope, resources, handler, self.dead_letters)
        match source:
            case ServiceEvents():
                self._subscribe_to_services(sources)
            case SnsTopic():
                # Delivery is not raw, because SNS's wrapper carries the message id by which a duplicate is
                # recognised.
                self.feeds.append(self._subscribe(sources.topic_arn(handler, source), raw=False))
            case EventBridge():
                self._match(source, sources.bus(handler, source))
            case S3Bucket():
                self._watch(source, sources.bucket(handler, source))
            case ForwardedSource():
                self.forwarded_from = sources.forwarded(handler)

    def _check_visibility(self) -> None:
        resource = self.queue.node.default_child
        if isinstance(self.handler, Consumer) and isinstance(resource, sqs.CfnQueue):
            visibility = 30 if resource.visibility_timeout is None else resource.visibility_timeout
            if not Token.is_unresolved(visibility) and visibility < self.handler.invocation_timeout:
                raise ValueError(
                    f"Lambda refuses {self.queue.node.path}, whose visibility timeout of {visibility} s is "
                    f"below the function's timeout: set it to {visibility_timeout(self.handler)} s"
                )

    def _subscribe_to_services(self, sources: Sources) -> None:
        """Subscribe to the handler's source, or for a saga to the source of each step."""
        handler, saga = self.handler, saga_of(self.handler)
        if saga:
            saga._require_a_starter()
        for service, names in handler.type_names_by_service.items():
            suffix = f"-{service}" if saga and service != handler.service else ""
            subscription = self._subscribe(
                sources.service(ServiceEvents(service)).topic_arn, raw=True, suffix=suffix
            )
            self.service_topics[service] = subscription.topic_arn
            # Only a `where` needs this scope. But CloudFormation changes the scope before the policy, and SNS
            # refuses a nested policy in the other scope, so a subscription could never lose its `where`.
            subscription.filter_policy_scope = "MessageBody"
            _set_json(subscription, "FilterPolicy", filter_policy(names, handler.where))
            if service == handler.service:
                self.own_subscription = subscription
            else:
                self.feeds.append(subscription)

    def _subscribe(self, topic_arn: str, *, raw: bool, suffix: str = "") -> sns.CfnSubscription:
        self._check_region(topic_arn)
        subscription = sns.CfnSubscription(
            self._scope,
            ("FifoSubscription" if self.handler.ordered else "Subscription") + suffix,
            topic_arn=topic_arn,
            protocol="sqs",
            endpoint=self.queue.queue_arn,
            raw_message_delivery=raw,
            redrive_policy={"deadLetterTargetArn": self.dead_letters.queue_arn},
        )
        # SNS doesn't retry a delivery that a policy refused.
        for policy in self._admit("sns", topic_arn):
            subscription.node.add_dependency(policy)
        self.topic_arn = topic_arn
        return subscription

    def _check_region(self, topic_arn: str) -> None:
        here = Stack.of(self._scope).region
        if not Token.is_unresolved(topic_arn + here) and (there := topic_arn.split(":")[3]) != here:
            raise ValueError(
                f"its topic is in {there} and the stack in {here}, and SNS can't dead-letter across regions: "
                f"deploy to {there}, or subscribe a queue yourself and read it with SqsQueue"
            )

    def _match(self, source: EventBridge, bus: str | None) -> None:
        target = events.CfnRule.TargetProperty(
            id="queue",
            arn=self.queue.queue_arn,
            dead_letter_config=events.CfnRule.DeadLetterConfigProperty(arn=self.dead_letters.queue_arn),
        )
        rule = events.CfnRule(self._scope, "Rule", event_bus_name=bus, state="ENABLED", targets=[target])
        _set_json(rule, "EventPattern", source.pattern)
        self._admit("events", rule.attr_arn)
        self.feeds.append(rule)

    def _watch(self, source: S3Bucket, bucket: s3.IBucket) -> None:
        self.bucket_path = bucket.node.path
        narrowed = s3.NotificationKeyFilter(prefix=source.prefix or None, suffix=source.suffix or None)
        filters = [narrowed] if source.prefix or source.suffix else []
        if self._resources.data_key:
            self._resources.admit("s3")
        destination = _QueueDestination(self.queue, _let_send(self.queue, "s3", bucket.bucket_arn))
        for event in dict.fromkeys(source.events):
            bucket.add_event_notification(_S3_EVENTS[event], destination, *filters)
        for child in Stack.of(bucket).node.children:
            if child.node.id.startswith("BucketNotificationsHandler"):
                acknowledge(
                    child,
                    "IAM4[Policy::arn:<AWS::Partition>:iam::aws:policy/service-role/"
                    "AWSLambdaBasicExecutionRole]",
                    "CDK's own function for setting a bucket's notifications.",
                )

    def _admit(self, aws_service: str, source_arn: str) -> list[Any]:
        """Let one topic or rule send to both queues. Returns the policies that say so."""
        self._resources.admit(aws_service)
        return [_let_send(queue, aws_service, source_arn) for queue in (self.queue, self.dead_letters)]


def _let_send(queue: sqs.IQueue, aws_service: str, source_arn: str) -> Any:
    from_source = {"ArnEquals": {"aws:SourceArn": source_arn}}
    statement = for_aws_service(aws_service, ["sqs:SendMessage"], queue.queue_arn, from_source)
    return queue.add_to_resource_policy(statement).policy_dependable


@jsii.implements(s3.IBucketNotificationDestination)
class _QueueDestination:
    """A queue as the destination of a bucket's notifications.

    CDK's own names the bucket in the key's policy, which is a cycle when the bucket uses that key.
    """

    def __init__(self, queue: sqs.IQueue, policy: Any) -> None:
        self._queue, self._policy = queue, policy

    def bind(self, scope: Construct, bucket: Any) -> s3.BucketNotificationDestinationConfig:
        return s3.BucketNotificationDestinationConfig(
            arn=self._queue.queue_arn,
            type=s3.BucketNotificationDestinationType.QUEUE,
            dependencies=[self._policy],
        )


def _set_json(resource: CfnResource, name: str, document: object) -> None:
    text = json.dumps(document, separators=(",", ":"), default=dict)
    # CDK drops a null from a list and CloudFormation refuses one, but both take the document as text.
    resource.add_property_override(name, text if "null" in text else json.loads(text))
