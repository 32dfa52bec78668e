from tests.cdk.synthesis import text


def test_the_task_runs_the_worker_unprivileged_with_time_to_stop(shop):
    task = shop["renderinvoiceTask"]
    (container,) = task["ContainerDefinitions"]
    assert " ".join(container["Command"]) == "python -m postroom worker render_invoice --stop-timeout 110"
    assert " ".join(container["HealthCheck"]["Command"]) == "CMD python -m postroom health"
    assert (container["StopTimeout"], container["User"]) == (120, "65534:65534")
    assert task["RuntimePlatform"]["CpuArchitecture"] == "ARM64"


def test_a_deploy_rolls_back_and_keeps_the_scaled_count(shop):
    service = shop["renderinvoiceService"]
    assert service["DeploymentConfiguration"]["DeploymentCircuitBreaker"] == {
        "Enable": True,
        "Rollback": True,
    }
    assert "DesiredCount" not in service
    assert shop.id("renderinvoiceTaskRoleDefaultPolicy") in shop.depends_on("renderinvoiceService")


def test_a_task_can_protect_itself_only_in_its_cluster(shop):
    tasks = "arn:<AWS::Partition>:ecs:<AWS::Region>:<AWS::AccountId>:task"
    assert shop.allowed("renderinvoice", f"{tasks}/{shop.ref('Cluster')}/1") == {"UpdateTaskProtection"}
    assert shop.allowed("renderinvoice", f"{tasks}/other/1") == set()


def test_our_own_network_has_no_nat_gateway_and_no_way_in(shop):
    assert not shop.of_type("EC2::NatGateway")
    assert not shop.of_type("EC2::SecurityGroupIngress")
    assert "SecurityGroupIngress" not in shop["renderinvoiceServiceSecurityGroup"]
    network = shop["renderinvoiceService"]["NetworkConfiguration"]["AwsvpcConfiguration"]
    assert network["AssignPublicIp"] == "ENABLED"


def test_a_given_vpc_is_used_through_its_private_subnets(sink):
    assert not sink.of_type("EC2::VPC")
    network = sink["nightlyService"]["NetworkConfiguration"]["AwsvpcConfiguration"]
    assert network["AssignPublicIp"] == "DISABLED"
    assert "PrivateSubnet" in text(network["Subnets"][0])


def test_a_service_without_workers_gets_no_network(billing):
    assert not [
        each for each in billing.resources.values() if each["Type"].startswith(("AWS::EC2", "AWS::ECS"))
    ]


def test_a_stage_resizes_a_worker_and_the_decorator_picks_its_image(sink):
    assert (sink["nightlyTask"]["Cpu"], sink["nightlyTask"]["Memory"]) == ("1024", "2048")
    assert (sink["nightlyScaling"]["MinCapacity"], sink["nightlyScaling"]["MaxCapacity"]) == (0, 3)
    assert sink["nightlyTask"]["ContainerDefinitions"][0]["Image"] == "example/nightly:1"


def tracked_value(shop, **values):
    """The scaling policy's expression, which is Python too once IF is a function."""
    policy = shop["renderinvoiceTrackBacklog"]["TargetTrackingScalingPolicyConfiguration"]
    queries = policy["CustomizedMetricSpecification"]["Metrics"]
    (expression,) = (each["Expression"] for each in queries if each["ReturnData"])
    inputs = {each["Id"]: values[each["MetricStat"]["Metric"]["MetricName"]] for each in queries[:-1]}
    value = eval(expression, {"IF": lambda test, then, otherwise: then if test else otherwise}, inputs)
    return value / policy["TargetValue"]


def tasks_wanted(shop, waiting, in_flight, tasks):
    """Target tracking scales the task count by the metric's ratio to its target."""
    return tasks * tracked_value(
        shop,
        ApproximateNumberOfMessagesVisible=waiting,
        ApproximateNumberOfMessagesNotVisible=in_flight,
        CPUUtilization=tasks,
    )


def test_scaling_gives_each_message_a_slot_counting_those_in_flight(shop):
    assert tasks_wanted(shop, waiting=16, in_flight=8, tasks=1) == 3
    assert tasks_wanted(shop, waiting=0, in_flight=16, tasks=2) == 2
    assert tasks_wanted(shop, waiting=0, in_flight=0, tasks=2) == 0


def test_a_paused_worker_does_not_scale_out_on_its_backlog(shop):
    assert 0 < tasks_wanted(shop, waiting=10_000, in_flight=0, tasks=4) <= 1


def test_only_a_worker_that_can_reach_zero_has_a_policy_to_wake_it(sink, shop):
    assert [text(each) for each in sink["nightlyWakeAlarm"]["AlarmActions"]] == [sink.ref("nightlyWake")]
    assert not shop.has("renderinvoiceWake")
