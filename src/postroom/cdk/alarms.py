"""A service's alarms. docs/runbook.md has a section for each."""

import math
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from aws_cdk import Aws, Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from constructs import Construct

from postroom.cdk.handler_queues import HandlerQueues
from postroom.cdk.hosts import Host, Lag, relays_among
from postroom.cdk.metrics import emitted
from postroom.cdk.policy import for_aws_service
from postroom.cdk.resources import Resources
from postroom.config.service_config import ServiceConfig
from postroom.limits import DAY, MINUTE, QUEUE_RETENTION
from postroom.service.active_hours import ActiveHours
from postroom.service.handlers import Handler, Worker
from postroom.storage.records import dependency_inbox
from postroom.telemetry.metrics import PUBLISHER, RELAY, Metric
from postroom.util.backoff import backoff

_LAG = 5 * MINUTE
_BACKLOG_AGE = 15 * MINUTE


class _Watch(NamedTuple):
    """Raised when `breaches` of the last three five-minute periods reach `threshold`."""

    name: str
    meaning: str
    metric: cloudwatch.Metric | cloudwatch.MathExpression
    threshold: float = 1
    breaches: int = 1
    is_heartbeat: bool = False  # raised below the threshold, and by silence


def make_alarms(
    scope: Construct, resources: Resources, hosts: Mapping[str, Host], topic: sns.ITopic | None
) -> dict[str, cloudwatch.Alarm]:
    watches = [*_of_outbox(resources.config, relays_among(hosts)), _of_topic(resources.topic)]
    for host in hosts.values():
        if host.queues:
            watches += _of_handler(resources.config, host.queues, host.function)
        if host.lag and host.function:
            watches += _of_forwarder(host.forwards_to, host.lag, host.function)
    used = (each for host in hosts.values() if host.queues for each in host.queues.handler.dependencies)
    watches += [_of_dependency(resources.config, each.name) for each in dict.fromkeys(used)]
    alarms = {watch.name: _alarm(scope, resources.config.service, watch) for watch in watches}
    if topic is not None:
        _let_cloudwatch_publish(topic)
        for alarm in alarms.values():
            alarm.add_alarm_action(actions.SnsAction(topic))
            alarm.add_ok_action(actions.SnsAction(topic))
    return alarms


def _let_cloudwatch_publish(topic: sns.ITopic) -> None:
    """Let alarms notify the topic. Otherwise that fails, and only the alarm's own history shows it."""
    # A topic's default policy allows it. Any other policy, such as enforce_ssl's, replaces the default.
    if topic.node.try_find_child("Policy"):
        ours = {"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}}
        topic.add_to_resource_policy(for_aws_service("cloudwatch", ["sns:Publish"], topic.topic_arn, ours))
    if topic.master_key:
        cloudwatch_itself = iam.ServicePrincipal("cloudwatch.amazonaws.com")
        topic.master_key.grant(cloudwatch_itself, "kms:Decrypt", "kms:GenerateDataKey*")


def _of_outbox(config: ServiceConfig, relays: Mapping[str, lambda_.Function]) -> Iterator[_Watch]:
    yield _Watch(
        "outbox-lag",
        "a committed event has waited five minutes to be published",
        emitted(config, Metric.OUTBOX_LAG, PUBLISHER),
        _LAG,
    )
    effect = (
        "no event is published" if config.database else "nothing repairs the stream or sends delayed events"
    )
    yield _Watch(
        "publisher-not-running",
        f"the polling publisher has stopped, so {effect}",
        emitted(config, Metric.PUBLISHER_RUNS, PUBLISHER),
        breaches=3,
        is_heartbeat=True,
    )
    errors = [emitted(config, Metric.RELAY_ERRORS, name) for name in relays]
    crashes = [function.metric_errors() for function in relays.values()]
    yield _Watch("relay-errors", "publishing keeps failing", _total(*errors, *crashes), breaches=2)
    yield _Watch(
        "unpublishable-rows",
        "AWS refuses an outbox row, which holds up its key",
        _total(*(emitted(config, Metric.UNPUBLISHABLE_ROWS, name) for name in relays)),
    )
    if RELAY in relays:
        yield _Watch(
            "stream-iterator-age",
            "the stream relay is five minutes behind the outbox",
            relays[RELAY].metric("IteratorAge", statistic="Maximum"),
            _LAG * 1000,
        )


def _of_topic(topic: sns.ITopic) -> _Watch:
    outcomes = ("Failed", "RedrivenToDlq", "FailedToRedriveToDlq")
    return _Watch(
        "refused-deliveries",
        "SNS could not put an event on a subscriber's queue",
        _total(*(topic.metric(f"NumberOfNotifications{each}", statistic="Sum") for each in outcomes)),
    )


def _of_dependency(config: ServiceConfig, name: str) -> _Watch:
    return _Watch(
        f"circuit-breaker:{name}",
        "a dependency is down, and the messages of its handlers are waiting",
        emitted(config, Metric.BREAKER_OPEN, dependency_inbox(name)),
    )


def _of_handler(
    config: ServiceConfig, queues: HandlerQueues, function: lambda_.Function | None
) -> Iterator[_Watch]:
    handler = queues.handler
    # The queue's depth keeps it raised while dead letters wait. Our own count raises it at once, where
    # the metrics of a queue that has been idle take a quarter of an hour to resume.
    yield _Watch(
        f"dead-letters:{handler.name}",
        "messages are waiting as dead letters",
        _total(
            queues.dead_letters.metric_approximate_number_of_messages_visible(),
            emitted(config, Metric.DEAD_LETTERS, handler.name),
        ),
    )
    # A standard queue's own figure leaves out every message that has been received three times, so the
    # hosts report the age of what they nacked. A Lambda that fails outright reports nothing, so its
    # error counts as the threshold. These share one alarm because a large service's stack has no room.
    threshold = _tolerable_age(handler)
    metrics = {
        "queued": queues.queue.metric_approximate_age_of_oldest_message(),
        "returned": emitted(config, Metric.HANDED_BACK_AGE, handler.name),
    }
    ages = [f"FILL({name}, 0)" for name in metrics]
    meaning = "a message has been on the queue for longer than its retries explain"
    if function is not None:
        metrics["errors"] = function.metric_errors()
        ages.append(f"IF(FILL(errors, 0) > 0, {threshold}, 0)")
        meaning += ", or its Lambda fails"
    oldest = _combined(f"MAX([{', '.join(ages)}])", metrics)
    # One period is enough, since a message that is nacked may not be seen again in the next two.
    yield _Watch(f"oldest-message:{handler.name}", meaning, oldest, threshold)


def _of_forwarder(handler: str, lag: Lag, function: lambda_.Function) -> Iterator[_Watch]:
    meaning = f"its forwarder is {lag.in_words} behind the source"
    yield _Watch(f"source-lag:{handler}", meaning, lag.metric, lag.threshold, lag.breaches)
    # A quiet source can be stuck for a long time before its lag counts.
    errors = function.metric_errors()
    yield _Watch(f"forwarder-errors:{handler}", "its forwarder keeps failing", errors, breaches=2)


def _tolerable_age(handler: Handler) -> int:
    first, longest = handler.backoff
    age = (
        _BACKLOG_AGE
        + handler.timeout
        + sum(backoff(tries, first, longest, jitter=0) for tries in range(1, handler.max_attempts))
    )
    if isinstance(handler, Worker) and handler.active_hours:
        age += _longest_break(handler.active_hours)
    # However patient the handler, somebody must hear of it before SQS drops the message.
    return math.ceil(min(age, QUEUE_RETENTION - 4 * DAY))


def _longest_break(hours: ActiveHours) -> int:
    # Any fortnight shows the weekly pattern, and a fixed one keeps the template the same.
    step, start = 5 * MINUTE, 1_700_000_000
    runs = groupby(hours.includes(moment) for moment in range(start, start + 14 * DAY, step))
    return step * max((len(list(run)) for active, run in runs if not active), default=0)


def _total(*metrics: cloudwatch.Metric) -> cloudwatch.MathExpression:
    """A count that is only emitted when it isn't zero would otherwise blank the whole sum."""
    named = {f"m{number}": metric for number, metric in enumerate(metrics)}
    return _combined(" + ".join(f"FILL({name}, 0)" for name in named), named)


def _combined(expression: str, metrics: Mapping[str, cloudwatch.Metric]) -> cloudwatch.MathExpression:
    return cloudwatch.MathExpression(expression=expression, using_metrics=metrics, period=Duration.minutes(5))


def _alarm(scope: Construct, service: str, watch: _Watch) -> cloudwatch.Alarm:
    compare, missing = cloudwatch.ComparisonOperator, cloudwatch.TreatMissingData
    return cloudwatch.Alarm(
        scope,
        watch.name,
        alarm_description=f"{watch.name} in postroom service {service}: {watch.meaning}.",
        metric=watch.metric,
        threshold=watch.threshold,
        comparison_operator=(
            compare.LESS_THAN_THRESHOLD if watch.is_heartbeat else compare.GREATER_THAN_OR_EQUAL_TO_THRESHOLD
        ),
        evaluation_periods=3,
        datapoints_to_alarm=watch.breaches,
        treat_missing_data=missing.BREACHING if watch.is_heartbeat else missing.NOT_BREACHING,
    )
