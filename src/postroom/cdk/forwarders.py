"""Deploying a forwarder: the Lambda and the mapping that fill a handler's queue from a stream or a broker."""

from dataclasses import replace

from aws_cdk import aws_lambda as lambda_

from postroom.cdk.grants import grant_forwarding
from postroom.cdk.handler_queues import HandlerQueues
from postroom.cdk.hosts import Host
from postroom.cdk.lambdas import Site, make_function
from postroom.cdk.source_mappings import source_mapping
from postroom.config import env
from postroom.config.service_config import ServiceConfig

_TIMEOUT = 300
_MEMORY = 1024


def make_forwarder(site: Site, queues: HandlerQueues) -> Host:
    """Make a handler's own forwarder. None is shared, since an event doesn't name its mapping."""
    handler, config = queues.handler, site.resources.config
    function, role = make_function(
        replace(site, uses_store=False),
        entry="postroom.forwarding.entry.forward",
        description=f"postroom forwarder to {handler.name} of service {config.service}",
        timeout=_TIMEOUT,
        memory=_MEMORY,
        environment={
            **ServiceConfig(config.service, config.stack, bucket=config.bucket).environment(),
            env.SERVICE: config.service,
            env.FORWARDS_TO: handler.name,
            env.SOURCE: handler.source.kind,
            env.QUEUE_URL: queues.queue.queue_url,
        },
    )
    grant_forwarding(role, site.resources, queues)
    properties, lag = source_mapping(handler.source, queues.forwarded_from, function, role)
    mapping = lambda_.CfnEventSourceMapping(
        site.scope, "Mapping", function_name=function.function_name, **properties
    )
    queues.feeds.append(mapping)
    return Host(function, role, forwards_to=handler.name, lag=lag)
