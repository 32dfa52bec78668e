"""Redriving and discarding dead letters. Either can be interrupted at any step, and repeated."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from postroom.aws.redrive_info import RedriveInfo
from postroom.aws.sqs import group_id
from postroom.config.manifest import DeployedHandler
from postroom.ops.dead_letter_listing import DeadLetter, Found, identify, read_letter
from postroom.ops.deployment import Deployment, Refused
from postroom.ops.pacing import Pace, Progress
from postroom.ops.queue_browser import browsing
from postroom.ops.unparking import forget_unless_recorded, unpark_keys
from postroom.storage.changes import InboxConflict
from postroom.storage.contention import retry_until_deadline
from postroom.storage.records import Status


@dataclass
class RedriveResult:
    """The result of `redrive` or `discard`: the ids of the dead letters, by what became of them."""

    done: list[str] = field(default_factory=list)
    overtaken: list[str] = field(default_factory=list)  # left alone, for want of `force`
    missed: list[str] = field(default_factory=list)  # dealt with by somebody else, or out of reach just now
    swept: int = 0  # copies deleted from the dead-letter queue
    woken: int = 0  # parked keys that were sent a fresh wake-up


def redrive(
    deployment: Deployment,
    handler_name: str,
    letters: Iterable[DeadLetter],
    *,
    force: bool = False,
    rate: float | None = None,
    progress: Progress | None = None,
) -> RedriveResult:
    """Send dead letters back to their handler's queue, each with a fresh set of attempts.

    It is safe to interrupt and to repeat.

    Args:
        deployment: The service, from `Deployment.find()`.
        handler_name: The name of a consumer or a worker.
        letters: Some or all of what `dead_letters` returned for that handler.
        force: Whether to send those too that would run after a later message of their ordering key,
            or for which `DeadLettered` was published.
        rate: The most messages to send in a second, at least 0.05. By default there is no limit.
        progress: Called with how many letters are finished, and how many there are.
    """
    handler = deployment.handler(handler_name)
    letters = _own(handler, letters)
    overtaken = [each.id for each in letters if needs_force(each) and not force]
    letters = [each for each in letters if force or not needs_force(each)]
    pace, queue = Pace(len(letters), rate, progress), deployment.runtime.queue(handler.queue_url)

    def send_row(letter: DeadLetter) -> bool:
        # The record is left as it is. The handler's host revives it, and only if the message has this token,
        # so sending it twice changes nothing.
        if not letter.body:  # It is from a page, which has no bodies.
            whole = read_letter(deployment, handler, letter.id)
            if whole is None or whole._token != letter._token:
                return False
            letter = whole
        key_group = group_id(letter.key) if letter.key else ""
        info = RedriveInfo(id=letter.id, token=letter._token, group=key_group, forced=needs_force(letter))
        queue.send(letter.body, group=key_group or group_id(letter.id), redrive_info=info)
        forget_unless_recorded(deployment, handler, letter.id)
        return True

    def send_queued(letter: DeadLetter, found: Found) -> None:
        queued = found.queued
        redrive_info = replace(
            queued.redrive_info, reason="", attempts=0, forced=queued.redrive_info.forced or letter.overtaken
        )
        if not (redrive_info.id or found.envelope):
            # Without its first id, each send of it would count as a new message.
            redrive_info = replace(redrive_info, origin=letter.id)
        # Our own copies sit in a group each; what SQS or SNS put there has kept its group.
        group = redrive_info.group or ("" if redrive_info.id else queued.group) or group_id(letter.id)
        queue.send(queued.body, group=group, redrive_info=redrive_info, attributes=queued.attributes)

    result = _work_through(deployment, handler, letters, send_row, send_queued, pace, redriving=True)
    return replace(result, overtaken=overtaken)


def needs_force(letter: DeadLetter) -> bool:
    """Whether running it could do harm: out of order, or after its compensation."""
    return letter.overtaken or letter.announced


def discard(
    deployment: Deployment,
    handler_name: str,
    letters: Iterable[DeadLetter],
    *,
    progress: Progress | None = None,
) -> RedriveResult:
    """Give up on dead letters without running them, and release the messages held behind them.

    It is safe to interrupt and to repeat.

    Args:
        deployment: The service, from `Deployment.find()`.
        handler_name: The name of a consumer or a worker.
        letters: Some or all of what `dead_letters` returned for that handler.
        progress: Called with how many letters are finished, and how many there are.
    """
    handler = deployment.handler(handler_name)
    letters = _own(handler, letters)
    pace = Pace(len(letters), None, progress)

    def discard_row(letter: DeadLetter) -> bool:
        for _ in retry_until_deadline(f"dead letter {letter.id}"):
            record = deployment.inbox(handler).get(letter.id)
            if record is None or record.status != Status.DEAD or record.revival_token != letter._token:
                break
            with suppress(InboxConflict):  # The record has changed, so look again.
                deployment.parking(handler).discard(record, wake=handler.parks)
                return True
        return False

    def discard_queued(letter: DeadLetter, found: Found) -> None:
        # It may have its key's turn, and a wake-up would then run it from its record.
        if found.record and found.record.status == Status.WAITING:
            with suppress(InboxConflict):  # A duplicate is running it, so only the queue's message goes.
                deployment.parking(handler).discard(found.record, wake=handler.parks)

    return _work_through(deployment, handler, letters, discard_row, discard_queued, pace, redriving=False)


def _own(handler: DeployedHandler, letters: Iterable[DeadLetter]) -> list[DeadLetter]:
    distinct = {letter.id: letter for letter in letters}
    for letter in distinct.values():
        if letter.handler != handler.name:
            raise Refused(f"dead letter {letter.id} belongs to {letter.handler}, not to {handler.name}")
    # A key's letters go in their own order, however the caller or the queue listed them.
    return sorted(distinct.values(), key=lambda letter: (letter.sequence, letter.dead_at))


def _work_through(
    deployment: Deployment,
    handler: DeployedHandler,
    letters: list[DeadLetter],
    act_on_row: Callable[[DeadLetter], bool],
    act_on_queued: Callable[[DeadLetter, Found], None],
    pace: Pace,
    *,
    redriving: bool,
) -> RedriveResult:
    """The steps of a redrive or a discard. `act_on_row` returns False for a letter that it missed."""
    result = RedriveResult(woken=deployment.parking(handler).wake_idle_keys() if handler.parks else 0)
    for letter in letters:
        if not letter.queue_only:
            pace.wait()
            (result.done if act_on_row(letter) else result.missed).append(letter.id)
            pace.finished()
    # Act on the letters that only the queue holds and delete them, and delete the copies that are spent.
    left = {letter.id: letter for letter in letters if letter.queue_only}
    spent_tokens = {letter._token for letter in letters if not letter.queue_only}
    while True:
        with browsing(deployment.runtime.queue(handler.dead_letter_url)) as browser:
            spent, originals = [], defaultdict(list)
            for found in identify(deployment, handler, browser.messages):
                if not found.is_copy:
                    originals[found.id].append(found)
                elif _is_spent(found, spent_tokens):
                    spent.append(found.queued)
            swept = browser.delete(spent)
            # One that has been redriven and has failed again since it was listed is another SQS message.
            present = {"", *(found.queued.message_id for each in originals.values() for found in each)}
            reached = [it for it in left.values() if it.id in originals and it._token in present]
            for letter in reached:
                pace.wait()
                act_on_queued(letter, originals[letter.id][0])
                browser.delete([found.queued for found in originals[letter.id]])
                result.done.append(left.pop(letter.id).id)
                pace.finished()
                browser.keep_hidden()
        result.swept += swept
        # A deletion can bring the next ten of a FIFO group into view.
        if not (browser.unseen and (swept or reached)):
            break
    result.missed += left
    if not handler.parks:
        result.woken = unpark_keys(deployment, handler, set(result.done) if redriving else ())
    return result


def _is_spent(copy: Found, spent_tokens: set[str]) -> bool:
    record = copy.record
    if record is None or record.status != Status.DEAD:
        return True
    is_outdated = copy.queued.redrive_info.token not in ("", record.revival_token)
    return is_outdated or record.revival_token in spent_tokens
