"""The least that a function over postroom's libraries does before its first event."""

import gc

gc.disable()  # postroom pauses the collector while it starts, so the script does too.

import boto3  # noqa: E402
from aws_lambda_powertools import Logger, Metrics  # noqa: E402
from aws_lambda_powertools.utilities.idempotency import IdempotencyConfig  # noqa: E402
from pydantic import BaseModel  # noqa: E402


class OrderPlaced(BaseModel):
    order_id: str
    quantity: int


logger = Logger(service="script")
metrics = Metrics(namespace="script")
idempotency = IdempotencyConfig()
dynamodb = boto3.client("dynamodb")
gc.freeze()
gc.enable()
