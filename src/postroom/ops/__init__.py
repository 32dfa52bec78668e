"""Seeing, stopping, mending and resuming a deployed service. The command line is a thin layer over this."""

from postroom.ops.deployment import Deployment, Refused
from postroom.ops.letters import DeadLetter, dead_letters
from postroom.ops.mending import discard, redrive
from postroom.ops.pausing import pause, resume

__all__ = ["DeadLetter", "Deployment", "Refused", "dead_letters", "discard", "pause", "redrive", "resume"]
