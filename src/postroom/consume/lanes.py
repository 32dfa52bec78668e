"""Which job may start next: a FIFO group's one at a time and in order, different groups side by side."""

from collections import deque

from postroom.consume.jobs import Job
from postroom.consume.outcomes import Next, Outcome


class Lanes:
    """Not thread-safe: its host holds a lock, or has one thread."""

    def __init__(self) -> None:
        self.running: set[Job] = set()
        self.held = 0  # running or waiting
        self._ready: deque[Job] = deque()
        self._suspects: deque[Job] = deque()  # each must run alone
        self._followers: dict[str, deque[Job]] = {}  # by group, behind its ready or running job
        self._running_alone = False

    @property
    def startable(self) -> int:
        """Jobs that wait for nothing but a free slot."""
        return len(self._ready) + len(self._suspects)

    def add(self, job: Job) -> None:
        self.held += 1
        group = job.receipt.group
        if group is None:
            self._ready.append(job)
        elif group in self._followers:
            self._followers[group].append(job)
        else:
            self._followers[group] = deque()
            self._ready.append(job)

    def take(self) -> Job | None:
        if self._running_alone or (self._suspects and self.running):
            return None
        if not (line := self._suspects or self._ready):
            return None
        job = line.popleft()
        job.alone = self._running_alone = line is self._suspects
        self.running.add(job)
        return job

    def finish(self, job: Job, outcome: Outcome) -> list[Job]:
        """Returns the jobs that must go back to the queue with this one, since they may not overtake it."""
        self.running.remove(job)
        self._running_alone = False
        if outcome.next is Next.CONTINUE:
            self._ready.append(job)
            return []
        if outcome.next is Next.RUN_ALONE:
            self._suspects.append(job)
            return []
        self.held -= 1
        if (group := job.receipt.group) is None:
            return []
        if outcome.next is Next.ACKNOWLEDGE and self._followers[group]:
            self._ready.append(self._followers[group].popleft())
            return []
        followers = list(self._followers.pop(group))
        self.held -= len(followers)
        return followers

    def waiting(self) -> list[Job]:
        return [*self._suspects, *self._ready, *(job for line in self._followers.values() for job in line)]

    def remove_waiting(self) -> list[Job]:
        first = [*self._suspects, *self._ready]
        removed = first + self.remove_followers()
        for job in first:
            self._followers.pop(job.receipt.group or "", None)
        self._suspects.clear()
        self._ready.clear()
        self.held -= len(first)
        return removed

    def remove_followers(self, received_before: float = float("inf")) -> list[Job]:
        """Take out whole lines of followers, so that what stays never has a gap."""
        removed: list[Job] = []
        for line in self._followers.values():
            if line and line[0].received_at < received_before:
                removed += line
                line.clear()
        self.held -= len(removed)
        return removed
