"""One service with every kind of handler, so that these tests share one synthesis."""

import os

import boto3

from postroom import ActiveHours, Event, Reject, Service

app = Service("bank")
accounts = app.table("accounts", partition_key="id")
notes = app.table("notes", partition_key="id")

# Tests put functions here, by handler name, to be called with (event, tx).
hooks = {}


class Deposited(Event):
    account: str
    amount: int
    memo: str = ""


class Noted(Event):
    id: str
    urgent: bool = False
    memo: str = ""


class Archived(Event):
    id: str


class Bulky(Event):
    text: str


class Tick(Event):
    pass


def hook(name, event, tx):
    hooks.get(name, lambda event, tx: None)(event, tx)


@app.function(uses=[accounts])
def deposit(request, context):
    with app.transaction() as tx:
        hook("deposit", request, tx)
        tx.publish(Deposited(**request), ordering_key=request["account"])
    return {"handler": os.environ["POSTROOM_HANDLER"]}


@app.consumer(Deposited, uses=[accounts], batch_size=3, max_attempts=3, backoff=600)
def credit(event, tx):
    if event.amount < 0:
        raise Reject("a negative amount")
    hook("credit", event, tx)
    tx.update(accounts, {"id": event.account}, add={"balance": event.amount})


@app.consumer(Noted, uses=[notes], where={"urgent": True}, ordered=False, delivery="at_least_once")
def alert(event, tx):
    hook("alert", event, tx)
    tx.update(notes, {"id": event.id}, add={"alerts": 1})


@app.worker(Noted, uses=[notes], concurrency=2, rate=0.001)
def file_note(event, tx):
    hook("file_note", event, tx)
    tx.update(notes, {"id": event.id}, add={"filed": 1})


@app.worker(Archived, uses=[notes], concurrency=1, active_hours=ActiveHours("02:00", "03:00"))
def archive(event, tx):
    tx.update(notes, {"id": event.id}, add={"archived": 1})


app.schedule("0 0 1 1 *", Tick())


def publish(event, **options):
    with app.transaction() as tx:
        tx.publish(event, **options)


def pay_in(*amounts, account="ann"):
    for amount in amounts:
        deposit({"account": account, "amount": amount}, None)


def add_behind_the_back_of_tx(event, tx):
    boto3.resource("dynamodb").Table(accounts.physical_name).update_item(
        Key={"id": "fees"}, UpdateExpression="ADD balance :one", ExpressionAttributeValues={":one": 1}
    )
