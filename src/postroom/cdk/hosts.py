"""Deploying one declared function, consumer or worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct, IConstruct

from postroom.cdk.channel import Channel
from postroom.cdk.code import ServiceCode
from postroom.cdk.grants import grant_handling, grant_transactions
from postroom.cdk.lambdas import make_function, poll_queue
from postroom.cdk.resources import Resources
from postroom.cdk.scaling import scale_on_backlog
from postroom.cdk.workers import Network, make_worker
from postroom.core import wiring
from postroom.service.handlers import Consumer, Function, Worker


@dataclass(frozen=True)
class Host:
    compute: lambda_.Function | ecs.FargateService
    role: iam.Role
    mapping_id: str = ""

    @property
    def resource(self) -> IConstruct:
        """The one CloudFormation resource whose update brings in new code."""
        return self.compute.node.find_child(
            "Resource" if isinstance(self.compute, lambda_.Function) else "Service"
        )


def make_host(
    scope: Construct,
    code: ServiceCode,
    resources: Resources,
    network: Network,
    declared: Function,
    channel: Channel | None,
    options: Mapping[str, Any],
) -> Host:
    if declared.module == "__main__" and code.is_bundled:
        raise ValueError("deployed code can't import it from the script being run: move it beside the app")
    environment = {
        **resources.environment(declared.uses, inbox=channel is not None),
        wiring.APP: code.reference,
        wiring.MODULES: declared.module,
        wiring.HANDLER: declared.name,
    }
    if channel is not None:
        environment[wiring.QUEUE_URL] = channel.queue.queue_url
        environment[wiring.DEAD_LETTER_URL] = channel.dead_letters.queue_url

    if isinstance(declared, Worker) and channel is not None:
        service, role = make_worker(scope, code, resources.settings, network, declared, environment)
        grant_handling(role, resources, channel)
        scale_on_backlog(scope, declared, service, channel.queue)
        return Host(service, role)

    function, role = make_function(
        scope,
        code,
        resources,
        entry="postroom.consume.entry.handle",
        description=f"postroom {declared.kind} {declared.name} of service {declared.service}",
        timeout=declared.invocation_timeout if isinstance(declared, Consumer) else declared.timeout,
        memory=declared.memory,
        environment=environment,
        options=options,
    )
    if isinstance(declared, Consumer) and channel is not None:
        if "reserved_concurrent_executions" in options:
            raise ValueError("reserved concurrency throttles healthy messages: use max_instances instead")
        grant_handling(role, resources, channel)
        return Host(function, role, poll_queue(scope, function, declared, channel).event_source_mapping_id)
    grant_transactions(role, resources, declared.uses)
    return Host(function, role)
