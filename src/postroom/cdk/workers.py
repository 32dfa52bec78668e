"""A worker: a Fargate service that polls one queue."""

import re
from collections.abc import Mapping
from functools import cached_property

from aws_cdk import Duration, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_iam as iam
from constructs import Construct

from postroom.cdk.code import ServiceCode
from postroom.cdk.database import DatabaseDetails, is_another_vpc
from postroom.cdk.lambdas import Site, make_log_group
from postroom.cdk.policy import acknowledge, allow_under
from postroom.cdk.subnets import select_subnets
from postroom.service.handlers import Worker

_STOP_TIMEOUT = 120  # the most that Fargate allows
_TIME_TO_SETTLE = 10
_ECR_IMAGE = re.compile(r"(\d{12})\.dkr\.ecr\.([\w-]+)\.amazonaws\.com(?:\.cn)?/([^:@]+)(?:[:@](.+))?")
_NOBODY = "65534:65534"


class Network:
    """The ECS cluster and the subnets in which workers run. Nothing is made until the first worker asks."""

    def __init__(
        self,
        scope: Construct,
        vpc: ec2.IVpc | None,
        cluster: ecs.ICluster | None,
        subnets: ec2.SubnetSelection | None,
        database: DatabaseDetails | None,
    ) -> None:
        if vpc is not None and cluster is not None:
            raise ValueError("a cluster brings its own VPC: pass cluster or vpc, not both")
        if database is not None:
            if (given := cluster.vpc if cluster else vpc) and is_another_vpc(given, database.vpc):
                raise ValueError(
                    f"workers run in the database's VPC, and {'cluster' if cluster else 'vpc'}= names "
                    "another: leave it out"
                )
            vpc, subnets = database.vpc, subnets or database.subnets
        if subnets is not None and vpc is None and cluster is None:
            raise ValueError("subnets selects from your own VPC: pass vpc or cluster too")
        self._scope, self._vpc, self._cluster, self.subnets = scope, vpc, cluster, subnets

    @cached_property
    def cluster(self) -> ecs.ICluster:
        if self._cluster is not None:
            return self._cluster
        cluster = ecs.Cluster(self._scope, "Cluster", vpc=self._vpc or self._make_vpc())
        acknowledge(cluster, "ECS4", "Scaling and alarms need no Container Insights, which bills per metric.")
        return cluster

    @cached_property
    def selected(self) -> ec2.SelectedSubnets:
        return select_subnets(self.cluster.vpc, self.subnets)

    def _make_vpc(self) -> ec2.Vpc:
        vpc = ec2.Vpc(
            self._scope,
            "Vpc",
            max_azs=2,
            nat_gateways=0,
            subnet_configuration=[
                ec2.SubnetConfiguration(
                    name="Workers", subnet_type=ec2.SubnetType.PUBLIC, map_public_ip_on_launch=False
                )
            ],
            restrict_default_security_group=False,  # nothing joins that group
        )
        acknowledge(
            vpc, "VPC7", "It holds only workers, which accept no connection. Pass vpc= for flow logs."
        )
        return vpc


def make_worker(
    site: Site, network: Network, worker: Worker, environment: Mapping[str, str]
) -> tuple[ecs.FargateService, iam.Role]:
    """Make a worker's service and its task role. The caller adds every grant but scale-in protection."""
    scope, code = site.scope, site.code
    # The id differs from a Lambda's "Role", so that a consumer that becomes a worker keeps its own role for
    # as long as it still runs.
    role = iam.Role(scope, "TaskRole", assumed_by=iam.ServicePrincipal("ecs-tasks.amazonaws.com"))
    task = ecs.FargateTaskDefinition(
        scope,
        "Task",
        cpu=worker.cpu,
        memory_limit_mib=worker.memory,
        task_role=role,
        runtime_platform=ecs.RuntimePlatform(
            cpu_architecture=code.cpu_architecture, operating_system_family=ecs.OperatingSystemFamily.LINUX
        ),
    )
    postroom = ["python", "-m", "postroom"]
    task.add_container(
        "worker",
        image=_image(scope, worker, code),
        command=[*postroom, "worker", worker.name, "--stop-timeout", str(_STOP_TIMEOUT - _TIME_TO_SETTLE)],
        environment={**environment, "AWS_DEFAULT_REGION": Stack.of(scope).region},
        user=_NOBODY,
        stop_timeout=Duration.seconds(_STOP_TIMEOUT),
        health_check=ecs.HealthCheck(
            command=["CMD", *postroom, "health"],
            timeout=Duration.seconds(20),
            start_period=Duration.seconds(60),
        ),
        # An init process reaps the children that a handler starts.
        linux_parameters=ecs.LinuxParameters(scope, "Linux", init_process_enabled=True),
        logging=ecs.LogDrivers.aws_logs(stream_prefix=worker.name, log_group=make_log_group(site)),
    )
    acknowledge(task, "ECS2", "The variables that postroom sets name resources and hold no secret.")
    acknowledge(task, "IAM5[Resource::*]", "ecr:GetAuthorizationToken takes no resource.")
    cluster = network.cluster
    tasks = Stack.of(scope).format_arn(
        service="ecs", resource="task", resource_name=f"{cluster.cluster_name}/"
    )
    allow_under(role, "ecs", ["UpdateTaskProtection"], tasks, "A task's id is not known until it starts.")
    # No desired count is set, so that a deploy keeps the one that autoscaling chose.
    service = ecs.FargateService(
        scope,
        "Service",
        cluster=cluster,
        task_definition=task,
        vpc_subnets=network.subnets,
        security_groups=[database.security_group] if (database := site.resources.database) else None,
        # In a public subnet, a task reaches AWS only through an address of its own.
        assign_public_ip=network.selected.has_public,
        circuit_breaker=ecs.DeploymentCircuitBreaker(enable=True, rollback=True),
        min_healthy_percent=100,
        max_healthy_percent=200,
    )
    # A task that starts before its policy or its route exists fails, and trips the circuit breaker.
    resource = service.node.find_child("Service")
    resource.node.add_dependency(role, task.obtain_execution_role())
    resource.node.add_dependency(network.selected.internet_connectivity_established)
    return service, role


def _image(scope: Construct, worker: Worker, code: ServiceCode) -> ecs.ContainerImage:
    match worker.image:
        case None:
            return code.image
        case str(name) if found := _ECR_IMAGE.fullmatch(name):
            # The image is given as a repository, so that the task's execution role may pull from it.
            arn = Stack.of(scope).format_arn(
                service="ecr",
                account=found[1],
                region=found[2],
                resource="repository",
                resource_name=found[3],
            )
            repository = ecr.Repository.from_repository_attributes(
                scope, "Repository", repository_arn=arn, repository_name=found[3]
            )
            return ecs.ContainerImage.from_ecr_repository(repository, found[4])
        case str(name):
            return ecs.ContainerImage.from_registry(name)
        case ecs.ContainerImage() as image:
            return image
    raise ValueError(f"image is a registry image's name or an aws_ecs.ContainerImage, not {worker.image!r}")
