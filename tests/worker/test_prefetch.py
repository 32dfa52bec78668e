"""The worker's bound on what it holds, on a simulated clock so that the round trip is known exactly."""

import heapq
import random
from itertools import count

import pytest

from postroom.aws.sqs_message import SqsMessage
from postroom.consume.delivery import Delivery
from postroom.consume.dispositions import ACK
from postroom.consume.group_scheduler import GroupScheduler
from postroom.consume.worker.prefetch import PrefetchController

ROUND_TRIP = 0.01


def simulate(concurrency, duration, total=10_000, a_key=0):
    """Returns the most held, the share of slot time that was used, and the receive calls per message."""
    scheduler, prefetch, events, tie = GroupScheduler(), PrefetchController(None, total), [], count()
    now = busy = most_held = polls = 0
    while True:
        while len(scheduler.running) < concurrency and (job := scheduler.take()):
            job.started_at = now
            busy += (took := duration())
            heapq.heappush(events, (now + took, next(tie), job))
        while asked := prefetch.wanted(scheduler, concurrency, now):
            prefetch.open_poll(asked)
            polls += 1
            heapq.heappush(events, (now + ROUND_TRIP, next(tie), asked))
        if not events:
            return most_held, busy / (now * concurrency), polls / total
        now, _, what = heapq.heappop(events)
        if isinstance(what, Delivery):
            scheduler.finish(what, ACK)
            prefetch.note_finish(now, now - what.started_at)
        else:
            prefetch.close_poll(what, what, ROUND_TRIP)
            for n in range(what):
                group = f"{prefetch.received}-{n // a_key}" if a_key else None
                scheduler.add(Delivery(SqsMessage("", "", "", 1, group, {})))
            most_held = max(most_held, scheduler.in_flight)


@pytest.mark.parametrize(("concurrency", "seconds"), [(32, 0.05), (32, 0.005), (32, 2), (1, 0.05), (1, 60)])
def test_it_holds_its_slots_a_batch_and_about_one_round_trip_of_work(concurrency, seconds):
    jitter = random.Random(1)
    most_held, used, _ = simulate(concurrency, lambda: seconds * jitter.uniform(0.8, 1.2))
    assert most_held <= concurrency + 10 + 1.6 * ROUND_TRIP * concurrency / seconds
    assert used > 0.9


@pytest.mark.parametrize("concurrency", [1, 32])
def test_long_jobs_are_taken_only_for_free_slots(concurrency):
    assert simulate(concurrency, lambda: 60, total=320)[0] == concurrency


def test_short_jobs_cost_a_tenth_of_a_receive_each():
    assert simulate(32, lambda: 0.05)[2] < 0.105


@pytest.mark.parametrize("a_key", [3, 10])
def test_short_jobs_that_come_several_to_a_key_keep_the_slots_busy(a_key):
    jitter = random.Random(1)
    most_held, used, _ = simulate(32, lambda: 0.025 * jitter.uniform(0.8, 1.2), total=30_000, a_key=a_key)
    assert used > 0.9
    assert most_held <= 32 + 10 + (0.5 + 1.6 * ROUND_TRIP) * 32 / 0.025


def test_long_jobs_that_come_several_to_a_key_are_not_hoarded():
    assert simulate(32, lambda: 60, total=320, a_key=10)[0] <= 32 + 10
