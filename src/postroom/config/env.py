"""The environment variables through which a stack tells a process what to run."""

import os

from postroom.errors import Misconfigured

APP = "POSTROOM_APP"  # module:attribute of the Service
MODULES = "POSTROOM_MODULES"  # comma-separated modules to import too, for what they declare
SERVICE = "POSTROOM_SERVICE"  # the service's name, for the relay and the publisher
HANDLER = "POSTROOM_HANDLER"
QUEUE_URL = "POSTROOM_QUEUE_URL"
DEAD_LETTER_URL = "POSTROOM_DEAD_LETTER_URL"
FORWARDS_TO = "POSTROOM_FORWARDS_TO"  # the handler whose queue a forwarder fills
SOURCE = "POSTROOM_SOURCE"  # the kind of source that a forwarder reads
LEAN_CLIENT = "POSTROOM_LEAN_CLIENT"  # "off" makes every AWS call go through botocore
DATABASE_URL = "POSTROOM_DATABASE_URL"  # where PostgreSQL is, for local runs and for an operator's tunnel


def variable_for(service: str) -> str:
    """One variable per service, so that a process can publish for several."""
    return "POSTROOM_WIRING_" + service.upper().replace("-", "_")


def forwarder_of(handler: str) -> str:
    """The name of a handler's forwarder, among a service's Lambdas."""
    return f"postroom-forwarder-{handler}"


def required(variable: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise Misconfigured(f"{variable} is not set: deploy this code with postroom.cdk.Messaging, which sets it")


def database_url() -> str:
    """The address in POSTROOM_DATABASE_URL, or "" if it is unset or blank."""
    return os.environ.get(DATABASE_URL, "").strip()
