"""Stored milliseconds as the datetimes that operators are given."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_EARLIEST, _LATEST = (
    (each.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND for each in (datetime.min, datetime.max)
)


def moment(time_ms: int) -> datetime:
    """Clamped, since a message's time is whatever its sender wrote."""
    return _EPOCH + min(max(time_ms, _EARLIEST), _LATEST) * _MILLISECOND


def milliseconds(when: datetime) -> int:
    """A naive datetime is local time, as everywhere in Python."""
    return ((when if when.tzinfo else when.astimezone()) - _EPOCH) // _MILLISECOND
