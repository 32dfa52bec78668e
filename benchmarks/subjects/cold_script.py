"""The least that a function over postroom's libraries does before its first event."""

import boto3
from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.utilities.idempotency import IdempotencyConfig
from pydantic import BaseModel


class OrderPlaced(BaseModel):
    order_id: str
    quantity: int


logger = Logger(service="script")
metrics = Metrics(namespace="script")
idempotency = IdempotencyConfig()
dynamodb = boto3.client("dynamodb")
