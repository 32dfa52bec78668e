import re
from decimal import Decimal

import pytest

from functions import app as shop
from functions.place_order import place_order
from functions.service import invoices, payments, receipts, shipments, stock
from postroom.testing import SandboxError, explore
from tests.testing.bank import accounts, add_behind_the_back_of_tx, app, pay_in

EVERY_KIND = {"die_before", "die_after", "throttle", "lose_reply", "stall", "duplicate"}


@pytest.mark.parametrize(
    "only", ["die_after", pytest.param(None, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)
def test_the_shop_survives_a_fault_at_every_call(capsys, only):
    def scenario(box):
        with shop.transaction() as tx:
            tx.put(stock, {"sku": "tea", "available": 10})
        place_order({"id": "1", "sku": "tea", "quantity": 2, "total": "9.90"}, None)

    def check(box):
        assert [item["available"] for item in box.items(stock)] == [8]
        assert [item["amount"] for item in box.items(payments)] == [Decimal("9.90")]
        assert [item["sent"] for item in box.items(receipts)] == [1]
        assert [item["rendered"] for item in box.items(invoices)] == [1]
        assert [item["parcels"] for item in box.items(shipments)] == [1]

    tried = explore(shop, scenario, check, only=only)

    assert f"shop survived {len(tried)} faults" in capsys.readouterr().out
    kinds, callers = ({name.split(":")[part] for name in tried} for part in (0, 1))
    assert kinds == ({only} if only else EVERY_KIND)
    assert only or "operator" in callers
    assert callers - {"operator"} == {
        "place_order",
        "relay",
        "reserve_stock",
        "take_payment",
        "send_receipt",
        "render_invoice",
        "fulfilment",
        "ship_order",
    }


def deposit_five(box):
    pay_in(5)


def credited_once(box):
    assert {"id": "ann", "balance": 5} in box.items(accounts)


def test_a_write_behind_the_back_of_tx_is_caught_and_can_be_rerun_alone(hooks):
    hooks["credit"] = add_behind_the_back_of_tx
    with pytest.raises(AssertionError) as failure:
        explore(app, deposit_five, credited_once, only="die_after")
    report = str(failure.value)
    assert report.startswith("fault die_after:credit:UpdateItem:1: credit dies after its UpdateItem #1")
    assert "credit wrote to DynamoDB outside `tx` 2 times instead of 1" in report
    assert re.search(r"credit +UpdateItem +accounts <-- die_after", report)
    with pytest.raises(AssertionError, match="credit dies after its UpdateItem #1"):
        explore(app, deposit_five, credited_once, only=re.search(r"only='(.*)'", report)[1])


def test_the_users_check_sees_an_effect_repeated_outside_aws(hooks):
    emails = []
    hooks["credit"] = lambda event, tx: emails.append(event.account)

    def check(box):
        assert emails == ["ann"], "e-mailed twice"

    with pytest.raises(AssertionError, match=r"credit dies before its TransactWriteItems #1\ne-mailed twice"):
        explore(
            app, lambda box: (emails.clear(), pay_in(5)), check, only="die_before:credit:TransactWriteItems"
        )


def test_a_stalled_duplicate_exposes_a_missing_fence(monkeypatch):
    # A record's id never changes, so a fence on it lets every writer through.
    monkeypatch.setattr("postroom.storage.dynamodb.inbox._fence", lambda holder: {"id": {"S": holder.id}})
    # The key's order would stop the duplicate too.
    monkeypatch.setattr("postroom.consume.parking.Parking.on_commit", lambda *_, **__: [])
    with pytest.raises(AssertionError, match=r"(?s)fault stall:credit.*committed message \S+ 2 times"):
        explore(app, deposit_five, lambda box: None, only="stall:credit")


def test_a_search_that_could_show_nothing_is_refused():
    with pytest.raises(AssertionError, match="no fault at all"):
        explore(app, lambda box: pay_in(6), credited_once)
    with pytest.raises(SandboxError, match="anything to do"):
        explore(app, lambda box: None, lambda box: None)
    with pytest.raises(SandboxError, match="no fault 'earthquake'"):
        explore(app, deposit_five, credited_once, only="earthquake")
