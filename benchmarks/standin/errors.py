"""The two ways in which the stand-in says no."""

from typing import Any

Json = dict[str, Any]


class Refused(Exception):
    """An error that AWS would give too."""

    def __init__(self, code: str, **fields: object) -> None:
        super().__init__(code)
        self.reply: Json = {"__type": code, "message": code, **fields}


class Unsupported(Exception):
    """Something that AWS may take and the stand-in doesn't. It fails the trial, so nothing is faked."""
