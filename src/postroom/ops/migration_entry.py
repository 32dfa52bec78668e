"""The Lambda handler that applies postroom's PostgreSQL schema during a deploy. Deployed stacks name it."""

import time
from typing import Any

from postroom.aws.clients import Json
from postroom.aws.lambda_runtime import LambdaContext, deadline_of
from postroom.config import env
from postroom.config.postgres import Postgres
from postroom.errors import Unavailable
from postroom.ops.sql_schema import sql_store
from postroom.runtime import Runtime
from postroom.util.backoff import jittered

# The id never changes, because CloudFormation follows a change with a request to delete the old one.
_PHYSICAL_ID = "postroom-schema"
# This leaves the last try time to fail with its cause, where a timeout would name none.
_MARGIN_SECONDS = 240


def on_event(event: Any, context: LambdaContext) -> Json:
    """Handle a request from CDK's provider framework, which reports what this raises to CloudFormation."""
    if event["RequestType"] == "Delete":
        # The tables hold messages, and other services may share them.
        return {"PhysicalResourceId": event["PhysicalResourceId"]}
    before, after = _migrate(deadline_of(context, _MARGIN_SECONDS))
    return {"PhysicalResourceId": _PHYSICAL_ID, "Data": {"Before": before, "After": after}}


def _migrate(deadline: float) -> tuple[int, int]:
    """Keep trying until the monotonic `deadline`, since a new proxy takes minutes to reach its database."""
    runtime = Runtime.from_environment(env.required(env.SERVICE), Postgres())
    tries = 0
    while True:
        try:
            return sql_store(runtime).migrate()
        except Unavailable:
            if time.monotonic() >= deadline:
                raise
        tries += 1
        time.sleep(jittered(tries, 0.5, 15))
