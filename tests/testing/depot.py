"""A service in stacks of its own, beside two producers."""

import os

from postroom import Event, Service

app = Service("depot")
parcels = app.table("parcels", partition_key="id")


class Booked(Event):
    id: str


@app.consumer(Booked, uses=[parcels], max_attempts=1)
def route(event, tx):
    if not event.id.isalnum():
        raise ValueError(f"no such parcel as {event.id}")
    tx.update(parcels, {"id": event.id}, set={"carrier": os.environ["CARRIER"]}, add={"routed": 1})


def book(parcel):
    with app.transaction() as tx:
        tx.put(parcels, {"id": parcel})
        tx.publish(Booked(id=parcel))


def build(cdk_app):
    from aws_cdk import Stack
    from aws_cdk import aws_ecs as ecs
    from aws_cdk import aws_lambda as lambda_

    from postroom.cdk import Messaging

    stack = Stack(cdk_app, "Depot")
    messaging = Messaging(stack, "Messaging", service=app)
    messaging.functions["route"].add_environment("CARRIER", "pigeon")
    web = ecs.FargateTaskDefinition(stack, "Web")
    environment = messaging.grant_publish(web.task_role, uses=[parcels])
    web.add_container("api", image=ecs.ContainerImage.from_registry("example/api"), environment=environment)
    code, runtime = lambda_.Code.from_inline("pass"), lambda_.Runtime.PYTHON_3_12
    forgetful = lambda_.Function(stack, "Forgetful", code=code, runtime=runtime, handler="index.handle")
    for name, value in messaging.grant_publish(forgetful).items():
        forgetful.add_environment(name, value)
