"""Every store hands its pending rows to the relay in each key's order, and keeps them for the operator."""

from dataclasses import replace

from postroom.errors import LaterFormat
from postroom.model.context import ExecutionContext
from postroom.model.envelope import ERASED_TYPE, Envelope
from postroom.storage.changes import MoveCursor, WakeUp
from postroom.storage.idempotency_keys import IdempotencyKey
from postroom.storage.interface import OutboxStats
from postroom.storage.unit_of_work import Caller
from tests.storage.contract.steps import (
    Noted,
    envelope_of,
    handed_out,
    ids_of,
    now_ms,
    publish,
    relay,
    sequences_of,
)


def first_wave(relay_pass):
    return next(wave for wave in relay_pass.waves() if wave)


def test_a_new_outbox_is_empty(outbox):
    assert list(outbox.rows()) == list(outbox.rows("k")) == list(outbox.find({"m"})) == []
    assert (outbox.in_order([]), list(outbox.read([])), relay(outbox.relay_pass())) == ({}, [], [])
    assert outbox.stats() == OutboxStats(due=0, delayed=0, oldest_due_ms=None, refused=[])


def test_a_row_describes_its_event(store, outbox):
    work = store.begin(Caller(ExecutionContext(service="any", name="first", uses=frozenset(), cause="m")))
    message_id, before = work.publish(Noted(n=7), "k"), now_ms()
    work.commit()
    (row,) = outbox.rows()
    envelope = envelope_of(row)
    assert (envelope["id"], envelope["partitionkey"], envelope["data"]) == (message_id, "k", {"n": 7})
    assert (row.id, row.type, row.group, row.cause) == (message_id, envelope["type"], "k", "m")
    assert (row.pending, row.queue_url, row.delayed_ms, row.error) == (True, "", 0, "")
    assert before <= row.created_ms <= now_ms()


def test_a_pass_hands_out_each_row_once_in_order_and_one_of_a_key_in_a_wave(store, outbox):
    keys = [publish(store, "a", 6) + publish(store, "a", 6), publish(store, "b", 3), publish(store)]
    waves = relay(outbox.relay_pass())
    for ids in keys:
        of_this_key = [[each for each in wave if each in ids] for wave in waves]
        assert list(filter(None, of_this_key)) == [[each] for each in ids]
    assert relay(outbox.relay_pass()) == []


def test_a_marked_row_is_kept_with_the_time_at_which_it_was_sent(adapter, store, outbox):
    publish(store, "k")
    (pending,) = outbox.rows()
    adapter.advance(60)
    before = now_ms()
    relay(outbox.relay_pass())
    (sent,) = outbox.rows()
    assert (sent.pending, sent.body, sent.created_ms) == (False, pending.body, pending.created_ms)
    assert before <= sent.sent_ms <= now_ms()


def test_a_skipped_row_holds_up_only_its_own_key_until_a_later_pass(store, outbox):
    stuck, other = publish(store, "stuck", 3), publish(store, "other", 3)
    assert sorted(handed_out(outbox.relay_pass(), skipping=[stuck[1]])) == sorted(stuck[:2] + other)
    assert outbox.stats().refused == []
    assert relay(outbox.relay_pass()) == [[stuck[1]], [stuck[2]]]


def test_a_refusal_is_shown_until_its_row_is_sent(store, outbox):
    ids = publish(store, "k", 2)
    for refusal in ("too large", "not allowed"):
        assert handed_out(outbox.relay_pass(), skipping=ids, refusal=refusal) == ids[:1]
        assert [(row.id, row.error) for row in outbox.stats().refused] == [(ids[0], refusal)]
    assert handed_out(outbox.relay_pass()) == ids
    assert outbox.stats().refused == []


def test_a_pass_that_is_abandoned_before_marking_loses_nothing(store, outbox):
    ids = publish(store, "k", 2)
    assert ids_of(first_wave(outbox.relay_pass())) == ids[:1]
    assert relay(outbox.relay_pass()) == [[ids[0]], [ids[1]]]


def test_a_pass_that_is_abandoned_after_marking_is_continued_by_the_next(store, outbox):
    ids, abandoned = publish(store, "k", 2), outbox.relay_pass()
    abandoned.mark_sent(first_wave(abandoned))
    abandoned.flush_marks()
    del abandoned
    assert handed_out(outbox.relay_pass()) == ids[1:]


def test_a_delayed_row_is_not_handed_out_until_it_is_due(adapter, store, outbox):
    before = now_ms()
    ids = publish(store, delay=600)
    (row,) = outbox.rows()
    assert before + 600_000 <= row.delayed_ms <= now_ms() + 601_000
    adapter.advance(540)
    assert relay(outbox.relay_pass(fresh_ids=ids)) == []
    assert outbox.stats() == OutboxStats(0, 1, None, [])
    adapter.advance(61)
    assert outbox.stats() == OutboxStats(1, 0, row.delayed_ms, [])
    assert handed_out(outbox.relay_pass()) == ids


def test_fresh_rows_are_handed_out_once_beside_the_rest(store, outbox):
    earlier, fresh = publish(store, "k"), publish(store, count=2)
    assert sorted(handed_out(outbox.relay_pass(fresh))) == sorted(earlier + fresh)
    assert relay(outbox.relay_pass(fresh)) == []


def test_a_wake_up_names_its_queue_and_takes_no_place_in_its_keys_order(store, inbox, outbox):
    inbox.apply(WakeUp("k", "the queue"))
    (row,) = outbox.rows()
    envelope = envelope_of(row)
    assert (row.queue_url, row.type, row.group) == ("the queue", "postroom.wake", "k")
    assert (envelope["partitionkey"], envelope.get("sequence")) == ("k", None)
    (event,) = publish(store, "k")
    assert sequences_of(outbox, "k") == {event: 1}
    assert sorted(handed_out(outbox.relay_pass(), skipping=[event])) == sorted([row.id, event])
    assert handed_out(outbox.relay_pass()) == [event]


def test_a_row_of_a_later_format_is_reported_and_holds_up_only_its_own_key(adapter, store, outbox):
    publish(store, "later", 2)
    other = publish(store, "other")
    adapter.give_row_a_later_format("later", 1)
    relay_pass = outbox.relay_pass()
    assert handed_out(relay_pass) == other
    assert [type(each) for each in relay_pass.unreadable] == [LaterFormat]


def test_the_backlog_counts_pending_rows_and_knows_the_longest_waiting(adapter, store, outbox):
    publish(store, "sent")
    relay(outbox.relay_pass())
    for key in ("oldest", "newer"):
        adapter.advance(60)
        publish(store, key, 2)
    publish(store, delay=600)
    oldest_ms = next(outbox.rows("oldest")).created_ms
    assert outbox.stats() == OutboxStats(4, 1, oldest_ms, [])
    relay(relay_pass := outbox.relay_pass())
    assert (relay_pass.oldest_due_ms, relay_pass.unreadable) == (oldest_ms, [])
    assert outbox.stats() == OutboxStats(0, 1, None, [])


def test_rows_are_the_events_and_nothing_else_that_the_outbox_keeps(store, outbox):
    keyed, others = publish(store, "k", 2), publish(store, "kk") + publish(store)
    store.begin(Caller()).commit(IdempotencyKey.of("k"))
    store.begin(Caller()).commit(MoveCursor("k", None, 60))
    outbox.declare_schedules({"k"})
    assert sorted(ids_of(outbox.rows())) == sorted(keyed + others)
    assert sorted(ids_of(outbox.rows("k"))) == sorted(keyed)


def test_find_gives_each_row_once_whichever_keys_are_named(store, outbox):
    wanted = {publish(store, "a", 2)[1], *publish(store, "b"), *publish(store)}
    for likely_keys in ([], ["a", "b"], ["a", "a", "wrong"]):
        assert sorted(ids_of(outbox.find(wanted | {"unknown"}, likely_keys))) == sorted(wanted)


def test_references_keep_each_keys_order_and_read_back_as_their_rows(store, outbox):
    keys = [publish(store, "a", 11), publish(store, "b", 2), publish(store)]
    rows = {row.id: row for row in outbox.rows()}
    references = outbox.in_order(rows[each] for ids in keys for each in reversed(ids))
    assert [[each for each in references if each in ids] for ids in keys] == keys
    assert list(outbox.read(references.values())) == [rows[each] for each in references]


def test_an_expired_row_reads_as_none_and_its_keys_sequence_goes_on(adapter, store, outbox):
    _, kept = publish(store, "k", 2)
    relay(outbox.relay_pass())
    references = outbox.in_order(outbox.rows("k"))
    adapter.advance(86400)
    adapter.expire_row("k", 1)
    assert [row and row.id for row in outbox.read(references.values())] == [None, kept]
    adapter.expire_row("k", 2)
    (later,) = publish(store, "k")
    assert (sequences_of(outbox, "k"), handed_out(outbox.relay_pass())) == ({later: 3}, [later])


def test_the_declared_schedules_are_those_that_were_last_given(outbox):
    assert outbox.declared_schedules() is None
    for ids in ({"daily", "hourly"}, {"weekly"}, set()):
        outbox.declare_schedules(ids)
        assert outbox.declared_schedules() == ids


def blank(row):
    return replace(Envelope.decode(row.body), type=ERASED_TYPE, data=None)


def test_marking_a_row_that_was_read_before_its_erasure_leaves_it_erased(store, outbox):
    first, second = publish(store, "k", 2)
    relay_pass = outbox.relay_pass()
    (row,) = first_wave(relay_pass)
    outbox.erase(row, blank(row))
    relay_pass.mark_sent([row])
    relay_pass.flush_marks()
    (stored,) = outbox.find({first})
    assert (stored.withdrawn, stored.pending, "data" in envelope_of(stored)) == (True, False, False)
    assert sequences_of(outbox, "k") == {first: 1, second: 2}
    assert stored.body.count('"sequence"') == 1


def test_an_erased_delayed_row_falls_due_at_once(store, outbox):
    ids = publish(store, delay=3600)
    (row,) = outbox.pending_rows()
    outbox.erase(row, blank(row))
    assert handed_out(outbox.relay_pass()) == ids


def test_only_a_pending_row_can_be_dropped_and_it_keeps_its_body(store, outbox):
    publish(store, "k")
    (row,) = outbox.rows()
    assert outbox.drop(row)
    (dropped,) = outbox.rows()
    assert (dropped.withdrawn, dropped.pending, dropped.body) == (True, True, row.body)
    relay(outbox.relay_pass())
    assert not outbox.drop(row)


def test_pending_rows_include_the_delayed_and_a_sample_has_only_sent_ones(store, outbox):
    sent = publish(store, "k", 3)
    relay(outbox.relay_pass())
    pending = publish(store, "k") + publish(store, delay=3600)
    assert sorted(ids_of(outbox.pending_rows())) == sorted(pending)
    assert sorted(ids_of(outbox.sample(10))) == sorted(sent)
    assert len(list(outbox.sample(2))) == 2
