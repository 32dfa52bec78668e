"""The stock Lambda recipe, from "Batch integration" on the idempotency page of Powertools' documentation."""

from typing import Any

import boto3
from aws_lambda_powertools.utilities.batch import SqsFifoPartialProcessor, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.idempotency import (
    DynamoDBPersistenceLayer,
    IdempotencyConfig,
    idempotent_function,
)
from botocore.config import Config

from benchmarks.subjects.job import CLIENT_OPTIONS, business_item, work

dynamodb = boto3.client("dynamodb", config=Config(**CLIENT_OPTIONS))
processor = SqsFifoPartialProcessor(skip_group_on_error=True)
config = IdempotencyConfig(event_key_jmespath="messageId")
persistence = DynamoDBPersistenceLayer(table_name="inbox", key_attr="pk", boto3_client=dynamodb)


@idempotent_function(data_keyword_argument="record", config=config, persistence_store=persistence)  # type: ignore[untyped-decorator]
def handle_record(record: SQSRecord) -> None:
    data = record.json_body["data"]
    work(data["number"])
    dynamodb.put_item(TableName="orders", Item=business_item(data["order_id"], data["note"]))


def handle(event: dict[str, Any], context: Any) -> object:
    config.register_lambda_context(context)
    return process_partial_response(event, handle_record, processor, context)
