"""`make sabotage`: take each guard out of a copy of the source, one at a time, and see a test turn red."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
_MIGRATION = "storage/postgres/migrations/0001_outbox_and_inbox.sql"


class Sabotage(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    test: str


SABOTAGES = [
    Sabotage(
        "no fencing token",
        "storage/dynamodb/inbox.py",
        '{"token": {"S": holder.token}}',
        '{"id": {"S": holder.id}}',
        "consume/test_once.py::test_a_stalled_duplicate_that_wakes_late_is_fenced_off",
    ),
    Sabotage(
        "the inbox record committed apart from the writes",
        "consume/pipeline.py",
        "work.commit(processor.guard(work))",
        "work.commit(); self.context.inbox.apply(*processor.guard(work).changes)",
        "consume/test_once.py::test_a_crash_or_lost_reply_around_the_commit_applies_once",
    ),
    Sabotage(
        "marking before publishing",
        "relay/pass_sender.py",
        "failures = sns.send(",
        "self._pass._pending.write_marks([batch]); failures = sns.send(",
        "relay/test_relay.py::test_a_relay_that_dies_loses_nothing",
    ),
    Sabotage(
        "no n-1 rule",
        "storage/dynamodb/relay_pass.py",
        "if not (queued or self._follows_done(backlog.pk, seq)):",
        "if False:",
        "relay/test_relay.py::test_order_survives_stream_records_that_come_shuffled_and_twice",
    ),
    Sabotage(
        "no parking",
        "consume/parking.py",
        "return [changes.ParkKey(record)]",
        "return []",
        "consume/test_parking.py::test_a_redrive_seconds_after_the_failure_releases_the_key_in_order",
    ),
    Sabotage(
        "a prefetched key state kept after a dead letter",
        "consume/key_prefetch.py",
        "known = self._states.pop(key, None)",
        "known = self._states.get(key)",
        "consume/test_key_prefetch.py::test_a_message_behind_a_dead_letter_of_its_own_batch_never_starts",
    ),
    Sabotage(
        "a commit that trusts the prefetched key state",
        "storage/dynamodb/key_states.py",
        "        condition, values = _may_run(record, state)\n",
        '        condition, values = "attribute_not_exists(#nothing)", {}\n',
        "consume/test_key_prefetch.py::test_a_key_that_is_parked_after_the_read_refuses_the_commit",
    ),
    Sabotage(
        "marks that were put off are forgotten",
        "relay/pass_sender.py",
        "self._pass.flush_marks()",
        "pass",
        "relay/test_relay.py::test_a_busy_key_that_is_cut_off_has_its_published_rows_marked",
    ),
    Sabotage(
        "no heartbeat",
        "consume/worker/heartbeat.py",
        "return ends_at - time.monotonic() < self._lease * 2 / 3",
        "return False",
        "worker/test_processes.py::test_a_job_three_leases_long_runs_once_beside_a_competing_worker",
    ),
    Sabotage(
        "a grant removed",
        "cdk/grants.py",
        '"ChangeMessageVisibility", ',
        "",
        "consume/test_failures.py::test_retry_later_spends_an_attempt_and_names_its_time",
    ),
    Sabotage(
        "partial batch responses switched off in the template",
        "cdk/lambdas.py",
        "report_batch_item_failures=True",
        "report_batch_item_failures=False",
        "consume/test_failures.py::test_a_poison_message_backs_off_is_dead_lettered_with_its_reason_and_can_be_redriven",
    ),
    Sabotage(
        "no check on what was read",
        "storage/dynamodb/item_changes.py",
        "        if not self.was_read:\n",
        "        if True:\n",
        "storage/test_lost_updates.py::test_eight_threads_on_one_stock_row_lose_no_update",
    ),
    Sabotage(
        "no check on what a handler read",
        "storage/dynamodb/item_changes.py",
        "        if not self.was_read:\n",
        "        if True:\n",
        "storage/test_lost_updates.py::test_eight_handlers_on_one_stock_row_lose_no_update_and_spend_no_attempt",
    ),
    Sabotage(
        "a new request token on every try",
        "aws/clients.py",
        "method(**parameters)",
        'method(**{k: v for k, v in parameters.items() if k != "ClientRequestToken"})',
        "storage/test_atomic.py::test_a_commit_whose_reply_is_lost_applies_once",
    ),
    Sabotage(
        "a failure lets its key's later messages run",
        "consume/group_scheduler.py",
        "if disposition.next is Next.ACK and self._followers[group]:",
        "if self._followers[group]:",
        "test_field_cases.py::test_after_a_fifo_failure_the_groups_later_messages_do_not_run",
    ),
    Sabotage(
        "no fence on PostgreSQL",
        "storage/postgres/inbox.py",
        " AND token = %(old_token)s",
        "",
        "storage/contract/test_commits.py::test_a_run_that_lost_its_claim_cannot_commit[postgres]",
    ),
    Sabotage(
        "numbering in the order of inserts, not of commits",
        _MIGRATION,
        "nextval('postroom.positions')",
        "(SELECT created_ms FROM postroom.outbox WHERE id = NEW.id)",
        "storage/postgres/test_field_cases.py::test_an_insert_that_began_earlier_and_commits_later_is_published_later",
    ),
    Sabotage(
        "no lock around commit-order numbering",
        _MIGRATION,
        "PERFORM pg_advisory_xact_lock(1886352244, wanted);",
        "",
        "storage/postgres/test_field_cases.py::test_no_commit_overtakes_one_that_has_its_place_and_is_not_yet_visible",
    ),
    Sabotage(
        "a weaker isolation level",
        "config/postgres.py",
        'DEFAULT_ISOLATION: Isolation = "repeatable read"',
        'DEFAULT_ISOLATION: Isolation = "read committed"',
        "consume/test_on_postgres.py::test_eight_handlers_on_one_row_lose_no_update_and_spend_no_attempt",
    ),
    Sabotage(
        "a handler's own COMMIT let through",
        _MIGRATION,
        "FOR SELECT postroom.refuse_commit()",
        "FOR SELECT 1",
        "consume/test_on_postgres.py::test_a_handler_that_ends_its_transaction_fails_and_applies_nothing",
    ),
    Sabotage(
        "no check of a timer's token",
        "consume/sagas/processor.py",
        'if instance.timers.get(event.name, ("",))[0] != event.token:',
        "if False:",
        "sagas/test_timers.py::test_a_cancelled_timer_never_runs_though_its_message_is_on_the_queue",
    ),
    Sabotage(
        "no check of a saga state's version",
        "storage/dynamodb/inbox.py",
        '{"token": {"S": old.token}} if old else None',
        '{"v": VERSION["v"]} if old else None',
        "sagas/test_steps.py::test_racing_steps_of_one_instance_lose_no_update[dynamodb]",
    ),
    Sabotage(
        "no check of a saga state's version on PostgreSQL",
        "storage/postgres/states.py",
        " AND token = %(old_token)s",
        "",
        "sagas/test_steps.py::test_racing_steps_of_one_instance_lose_no_update[postgres]",
    ),
    Sabotage(
        "an outage error spends an attempt",
        "consume/dependencies.py",
        "if 0 < record.outage_ms <= breaker.state.succeeded_ms:",
        "if True:",
        "dependencies/test_outages.py::test_a_lone_message_spends_nothing_until_it_has_failed_for_give_up_after",
    ),
    Sabotage(
        "a frozen run keeps its locks",
        "storage/postgres/inbox.py",
        "if old and if_lapsed:",
        "if False:",
        "storage/postgres/test_transactions.py::test_taking_a_claim_over_frees_the_locks_of_its_frozen_run",
    ),
    Sabotage(
        "a key's records forwarded together",
        "forwarding/sending.py",
        "record.key if record.key and self._queue.fifo else index",
        "index",
        "forwarding/test_guarantees.py::test_a_record_never_passes_one_of_its_key_whose_batch_entry_failed",
    ),
    Sabotage(
        "a row written back whole when it is marked",
        "storage/dynamodb/pending.py",
        "self._update_of(row, update, values, _PENDING) for",
        "self._update_of(row, update.replace('SET', 'SET #body = :body,'), "
        "values | {'body': {'S': row.body}}, _PENDING) for",
        "ops/test_erasing.py::test_a_relay_that_had_read_the_row_neither_writes_it_back_nor_gets_it_run",
    ),
    Sabotage(
        "an erased message replayed",
        "consume/admission.py",
        "if stored.erased:",
        "if False:",
        "ops/test_erasing.py::test_an_erased_message_is_not_replayed_even_from_a_copy",
    ),
]


def sabotaged(sabotage):
    source = (ROOT / "src/postroom" / sabotage.file).read_text()
    assert sabotage.old in source, f"{sabotage.name}: {sabotage.file} has changed, so update this sabotage"
    return source.replace(sabotage.old, sabotage.new)


def run_tests(tests, source):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        *(f"tests/{each}" for each in tests),
    ]
    variables = {**os.environ, "PYTHONPATH": str(source)}
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def times_red(sabotage, runs):
    """In how many of `runs` runs the sabotage's test fails."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT / "src", Path(folder, "src"), ignore=shutil.ignore_patterns("*.pyc"))
        (copy / "postroom" / sabotage.file).write_text(sabotaged(sabotage))
        # FAILED, not ERROR: a sabotage that only breaks the import or the set-up shows nothing.
        failure = f"FAILED tests/{sabotage.test}"
        return sum(failure in run_tests([sabotage.test], copy).stdout for _ in range(runs))


def parse_arguments(arguments):
    """The chosen sabotages, and how often to run each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1, help="how many runs of each must all be red")
    parser.add_argument("--only", default="", metavar="TEXT", help="part of a sabotage's name or test")
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    chosen = [each for each in SABOTAGES if options.only in each.name or options.only in each.test]
    if not chosen:
        parser.error(f"no sabotage has {options.only!r} in its name or its test")
    return chosen, options.runs


def main(arguments=None):
    chosen, runs = parse_arguments(arguments)
    intact = run_tests([each.test for each in chosen], ROOT / "src")
    if intact.returncode:
        sys.exit(f"The tests fail with no sabotage:\n{intact.stdout}")
    print(f"green  no sabotage: {intact.stdout.splitlines()[-1]}", flush=True)
    survivors = 0
    for sabotage in chosen:
        red = times_red(sabotage, runs)
        survivors += red < runs
        verdict = "red   " if red == runs else "MISSED"
        print(f"{verdict} {red}/{runs} {sabotage.name}: {sabotage.test}", flush=True)
    sys.exit(1 if survivors else 0)


if __name__ == "__main__":
    main()
