"""The stack outputs from which the command line finds a service."""

from collections.abc import Mapping
from dataclasses import replace

from aws_cdk import CfnOutput
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from postroom.cdk.channel import Channel
from postroom.cdk.hosts import Host
from postroom.cdk.resources import Resources
from postroom.core.manifest import DeployedHandler, Manifest


def add_outputs(
    scope: Construct, resources: Resources, channels: Mapping[str, Channel], hosts: Mapping[str, Host]
) -> None:
    manifest = Manifest(
        wiring=resources.wiring,
        relay=resources.settings.relay,
        handlers={name: _described(channel, hosts[name]) for name, channel in channels.items()},
        functions={
            name: host.compute.function_name
            for name, host in hosts.items()
            if name not in channels and isinstance(host.compute, lambda_.Function)
        },
    )
    for label, value in manifest.outputs().items():
        CfnOutput(scope, f"Output-{label}", value=value)


def _described(channel: Channel, host: Host) -> DeployedHandler:
    return replace(
        channel.handler.described(),
        queue_url=channel.queue.queue_url,
        dead_letter_url=channel.dead_letters.queue_url,
        source_topic=channel.topic_arn,
        mapping_id=host.mapping_id,
    )
