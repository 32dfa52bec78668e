import pytest

from postroom.config.env import variable_for
from postroom.config.service_config import ServiceConfig
from tests.cdk.kitchen_sink import LONG_HANDLER_NAME
from tests.cdk.synthesis import listed, text

ON_A_USED_TABLE = {"GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem"}
RELAYING = {"BatchGetItem", "Query", "UpdateItem"}
ENCRYPTING = {"Decrypt", "GenerateDataKey*"}


def objects(template, name):
    return f"arn:<AWS::Partition>:s3:::{template.ref('Payloads')}/{name}"


def test_a_function_can_commit_to_its_tables_and_nothing_else(shop):
    assert shop.allowed("placeorder", shop.arn("Outbox")) == {"BatchGetItem", "PutItem"}
    assert shop.allowed("placeorder", shop.arn("Tableorders")) == ON_A_USED_TABLE
    assert shop.allowed("placeorder", objects(shop, "payloads/1.json")) == {"PutObject"}
    for other in (shop.arn("Tablepayments"), shop.arn("Inbox"), shop.ref("Topic"), shop.arn("Key")):
        assert shop.allowed("placeorder", other) == set()


@pytest.mark.parametrize(
    ("handler", "actions"),
    [
        ("loose", {"GetItem"}),
        ("alerts", {"GetItem", "PutItem"}),
        ("nightly", {"GetItem", "PutItem", "UpdateItem"}),
        (
            "filtered",
            {"GetItem", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem", "BatchGetItem"},
        ),
    ],
)
def test_a_handler_reaches_only_its_own_inbox_items(sink, handler, actions):
    assert sink.allowed(handler, sink.arn("Inbox")) == actions
    conditions = [
        each.get("Condition")
        for each in sink.statements(handler)
        if sink.arn("Inbox") in map(text, listed(each["Resource"]))
    ]
    assert conditions == [{"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{handler}#*"]}}]


def test_a_handler_reaches_only_its_own_queues_and_bodies(sink):
    receiving = {"ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility", "GetQueueAttributes"}
    assert sink.allowed("filtered", sink.arn("filteredFifoQueue")) == receiving
    assert sink.allowed("filtered", sink.arn("filteredFifoDead")) == {"SendMessage"}
    assert sink.allowed("filtered", sink.arn("Key")) == ENCRYPTING
    assert sink.allowed("filtered", sink.arn("looseQueue")) == set()
    assert sink.allowed("filtered", objects(sink, "bodies/filtered/1")) == {"GetObject", "PutObject"}
    assert sink.allowed("filtered", objects(sink, "bodies/alerts/1")) == set()
    assert sink.allowed("loose", objects(sink, "bodies/loose/1")) == set()


def test_payloads_are_read_from_the_service_that_published_them(sink):
    assert sink.allowed("filtered", objects(sink, "payloads/1")) == {"GetObject", "PutObject"}
    assert sink.allowed("remote", objects(sink, "payloads/1")) == {"PutObject"}
    granted = [(each["Action"], text(listed(each["Resource"])[0])) for each in sink.statements("remote")]
    assert any(
        action == "s3:GetObject" and "ExportsOutputRefMessagingPayloads" in on for action, on in granted
    )
    assert any(action == "kms:Decrypt" and "BillingKey" in on for action, on in granted)


def test_indexes_are_granted_by_name(sink):
    assert sink.allowed("filtered", f"{sink.arn('Tablenotes')}/index/by_tag") == {"Query"}
    assert sink.allowed("filtered", f"{sink.arn('Tablenotes')}/index/other") == set()


def test_the_key_of_an_existing_table_is_granted_with_it(sink):
    keys = [text(each["Resource"]) for each in sink.statements("api") if each["Action"] == "kms:Decrypt"]
    assert [key.partition("ExportsOutputFnGetAtt")[2][:3] for key in keys] == ["Key"]


@pytest.mark.parametrize("host", ["Relay", "Publisher"])
def test_a_relay_publishes_and_wakes_only_handlers_that_park(shop, host):
    assert shop.allowed(host, shop.arn("Outbox")) == RELAYING | (
        {"BatchWriteItem"} if host == "Publisher" else set()
    )
    assert shop.allowed(host, shop.ref("Topic")) == {"Publish"}
    assert shop.allowed(host, shop.arn("Key")) == ENCRYPTING
    assert shop.allowed(host, shop.arn("takepaymentFifoQueue")) == {"SendMessage"}
    assert shop.allowed(host, shop.arn("sendreceiptQueue")) == set()


def test_the_publisher_polls_the_index_and_writes_rows_only_for_schedules(sink):
    index = f"{sink.arn('Outbox')}/index/pending"
    assert (sink.allowed("Publisher", index), sink.allowed("Relay", index)) == ({"Query"}, set())
    assert sink.allowed("Publisher", sink.arn("Outbox")) == RELAYING | {
        "BatchWriteItem",
        "GetItem",
        "PutItem",
    }


def test_grant_publish_gives_the_rights_and_the_environment_of_a_function(sink, kitchen):
    assert sink.allowed("Web", sink.arn("Outbox")) == {"BatchGetItem", "PutItem"}
    assert sink.allowed("Web", sink.arn("Tablenotes")) == ON_A_USED_TABLE
    config = ServiceConfig.from_json(text(sink.stack.resolve(kitchen.web_environment[variable_for("sink")])))
    assert (config.outbox, config.tables) == (sink.ref("Outbox"), {"notes": sink.ref("Tablenotes")})


def test_only_the_subscribed_topic_may_send_to_a_queue_or_its_dead_letters(shop):
    for queue in ("sendreceiptQueue", "sendreceiptDead"):
        statements = shop[f"{queue}Policy"]["PolicyDocument"]["Statement"]
        (allowed,) = (each for each in statements if each["Effect"] == "Allow")
        assert allowed["Principal"] == {"Service": "sns.amazonaws.com"}
        assert text(allowed["Condition"]["ArnEquals"]["aws:SourceArn"]) == shop.ref("Topic")


def test_aws_services_can_use_the_key_of_the_queues_they_dead_letter_to(sink):
    assert text(sink["looseDead"]["KmsMasterKeyId"]) == sink.arn("Key")
    assert sink["looseQueue"]["SqsManagedSseEnabled"] is True
    admitted = {each["Principal"].get("Service") for each in sink["Key"]["KeyPolicy"]["Statement"]}
    assert {"sns.amazonaws.com", "events.amazonaws.com"} <= admitted


def test_a_key_of_the_user_covers_all_data(billing):
    assert not billing.has("Key")
    queue = f"{LONG_HANDLER_NAME}1FifoQueue"
    for label in ("Outbox", "Inbox", "Topic", "Payloads", queue):
        assert "BillingKey" in str(billing[label]), label
