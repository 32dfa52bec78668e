"""A piece of deployed compute, and one run of it."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from postroom.config import env
from postroom.testing.cloudformation.stacks import Stacks
from postroom.testing.cloudformation.templates import LOCAL_APPS
from postroom.testing.emulator.calls import REGION
from postroom.testing.iam.policies import Policy

Target = str | Callable[..., Any]  # a handler or function, or its name

RELAY = "relay"
PUBLISHER = "publisher"
OPERATOR = "operator"
OPERATOR_KEY = "SANDBOXOPERATOR"
OWN_KEY = "SANDBOXITSELF"

_RELAYING = {"postroom.relay.entry.on_stream": RELAY, "postroom.relay.entry.on_schedule": PUBLISHER}
_MIGRATION = "postroom.ops.migration_entry.on_event"


@dataclass(eq=False, kw_only=True)
class Unit:
    """A Lambda function or a worker's task, as its template has it."""

    service: str
    name: str  # a handler's or a forwarder's name, RELAY or PUBLISHER
    arn: str
    variables: dict[str, str]
    role: Policy
    entry_point: str = ""  # empty for a worker
    timeout: float = 0
    memory: int = 0
    # The endpoint knows a caller by this, so a child process given it is held to the same role.
    access_key: str = field(default_factory=lambda: "SANDBOX" + uuid.uuid4().hex[:13].upper())

    @property
    def is_relaying(self) -> bool:
        """Whether it is the relay, the publisher or a forwarder, which run no declared function."""
        return env.HANDLER not in self.variables

    @property
    def is_publisher(self) -> bool:
        return self.is_relaying and self.name == PUBLISHER

    @property
    def environment(self) -> dict[str, str]:
        return {**self.variables, "AWS_ACCESS_KEY_ID": self.access_key}


class Producer(Unit):
    """A user's Lambda or container with `grant_publish`'s environment. Only a test's code runs as it."""


@dataclass(eq=False)
class Invocation:
    """One run of a unit, and whether it is still running, has stalled or has crashed."""

    unit: Unit
    alive: bool = True  # until it returns or crashes
    died: bool = False
    stalled: bool = False
    denials: list[str] = field(default_factory=list)  # the calls that its role did not allow


def read_units(stacks: Stacks, role: Callable[[str], Policy], references: Mapping[str, str]) -> list[Unit]:
    """postroom's Lambdas and workers, and the producers beside them, known by their environments."""
    services = {reference: service for service, reference in references.items()}
    units = []

    def add(own_name: str, variables: dict[str, str], role_arn: str, **rest: Any) -> None:
        service = variables.get(env.SERVICE) or services.get(variables.get(env.APP, ""))
        name = variables.get(env.HANDLER) or _RELAYING.get(rest.get("entry_point", ""))
        if env.FORWARDS_TO in variables:
            name = env.forwarder_of(variables[env.FORWARDS_TO])
        if service and name:
            if references[service].startswith(LOCAL_APPS):
                # Its handlers are declared already, in a module that may have no importable name.
                variables.pop(env.MODULES, None)
            units.append(Unit(service=service, name=name, variables=variables, role=role(role_arn), **rest))
        elif rest.get("entry_point") == _MIGRATION:
            return  # The sandbox applies the schema itself.
        elif wired := [each for each in references if env.variable_for(each) in variables]:
            units.append(
                Producer(service=wired[0], name=own_name, variables=variables, role=role(role_arn), **rest)
            )

    for created, function in stacks.of_type("AWS::Lambda::Function"):
        memory = function.get("MemorySize", 128)
        from_lambda = {
            "AWS_REGION": REGION,
            "AWS_LAMBDA_FUNCTION_NAME": created.ref,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(memory),
        }
        add(
            stacks.construct_name(created),
            from_lambda | function.get("Environment", {}).get("Variables", {}),
            function["Role"],
            arn=created.attributes["Arn"],
            entry_point=function.get("Handler", ""),
            timeout=function.get("Timeout", 3),
            memory=memory,
        )
    for created, task in stacks.of_type("AWS::ECS::TaskDefinition"):
        for container in task.get("ContainerDefinitions", []):
            variables = {each["Name"]: each["Value"] for each in container.get("Environment", [])}
            add(container["Name"], variables, task.get("TaskRoleArn", ""), arn=created.attributes["Arn"])
    return units
