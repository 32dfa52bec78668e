"""Seeing, stopping, mending and resuming a deployed service. The command line is a thin layer over this."""

from postroom.ops.checking import check
from postroom.ops.deployment import Deployment, Refused
from postroom.ops.health import status
from postroom.ops.letters import DeadLetter, dead_letters
from postroom.ops.mending import discard, redrive
from postroom.ops.pausing import pause, resume
from postroom.ops.publishing import publish
from postroom.ops.replaying import replay
from postroom.ops.tracing import trace

__all__ = [
    "DeadLetter",
    "Deployment",
    "Refused",
    "check",
    "dead_letters",
    "discard",
    "pause",
    "publish",
    "redrive",
    "replay",
    "resume",
    "status",
    "trace",
]
