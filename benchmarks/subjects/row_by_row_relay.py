"""The usual relay: publish a row and mark it, then the next. Its stream carries rows, so it reads none."""

import time
from typing import Any

import boto3
from botocore.config import Config

from benchmarks.subjects.job import CLIENT_OPTIONS

sns = boto3.client("sns", config=Config(**CLIENT_OPTIONS))
dynamodb = boto3.client("dynamodb", config=Config(**CLIENT_OPTIONS))


def handle(event: dict[str, Any], context: object) -> None:
    for record in event["Records"]:
        row = record["dynamodb"]["NewImage"]
        sns.publish(
            TopicArn="arn:aws:sns:us-east-1:000000000000:events.fifo",
            Message=row["body"]["S"],
            MessageGroupId=row["group"]["S"],
            MessageDeduplicationId=row["id"]["S"],
            MessageAttributes={"type": {"DataType": "String", "StringValue": row["type"]["S"]}},
        )
        dynamodb.update_item(
            TableName="outbox",
            Key=record["dynamodb"]["Keys"],
            UpdateExpression="SET sent_ms = :now REMOVE #shard, due_ms",
            ExpressionAttributeNames={"#shard": "shard"},
            ExpressionAttributeValues={":now": {"N": str(int(time.time() * 1000))}},
        )
