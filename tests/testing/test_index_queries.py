import boto3
import pytest
from boto3.dynamodb.conditions import Key
from moto.dynamodb.models.table import Table

from postroom import Index, Service


@pytest.mark.parametrize("sort_key", [None, "part"])
def test_an_index_query_is_in_order_without_sorting_the_whole_table(box, monkeypatch, sort_key):
    indexes = {"open": Index(partition_key="state", sort_key=("due", int))}
    declared = Service("jobs").table("jobs", partition_key="id", sort_key=sort_key, indexes=indexes)
    box._system.resources.ensure_table("jobs", declared)
    table = boto3.resource("dynamodb").Table("jobs")
    for name, more in {"a": {"state": "open", "due": 2}, "b": {}, "c": {"state": "open", "due": 1}}.items():
        table.put_item(Item={"id": name, "part": "p", **more})
    with monkeypatch.context() as patch:
        patch.delattr(Table, "all_items")  # which sorts
        found = table.query(IndexName="open", KeyConditionExpression=Key("state").eq("open"))["Items"]
    assert [item["id"] for item in found] == ["c", "a"]
    assert table.scan()["Count"] == 3
