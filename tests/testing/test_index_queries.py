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


@pytest.mark.parametrize("sort_key", [None, "part"])
def test_an_index_query_follows_every_kind_of_write_since_the_last(box, sort_key):
    indexes = {"open": Index(partition_key="state")}
    declared = Service("jobs").table("jobs", partition_key="id", sort_key=sort_key, indexes=indexes)
    box._system.resources.ensure_table("jobs", declared)
    table = boto3.resource("dynamodb").Table("jobs")

    def key(name):
        return {"id": name} | ({"part": "p"} if sort_key else {})

    def opening(name):
        values = {"ExpressionAttributeNames": {"#s": "state"}, "ExpressionAttributeValues": {":s": "open"}}
        return {"Key": key(name), "UpdateExpression": "SET #s = :s", **values}

    def listed():
        found = table.query(IndexName="open", KeyConditionExpression=Key("state").eq("open"))["Items"]
        return "".join(sorted(item["id"] for item in found))

    table.put_item(Item=key("b"))
    assert listed() == ""
    table.put_item(Item=key("a") | {"state": "open"})
    table.update_item(**opening("b"))
    table.meta.client.transact_write_items(TransactItems=[{"Update": {"TableName": "jobs", **opening("c")}}])
    with table.batch_writer() as batch:
        batch.put_item(Item=key("d") | {"state": "open"})
    assert listed() == "abcd"
    table.delete_item(Key=key("a"))
    table.put_item(Item=key("b"))
    assert listed() == "cd"
