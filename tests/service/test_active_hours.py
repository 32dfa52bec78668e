from datetime import datetime

import pytest

from postroom import ActiveHours, DeclarationError

OFFICE = ActiveHours("9:00", "17:00", tz="Europe/Berlin", days=["mon", "Friday"])
NIGHT = ActiveHours("22:00", "02:30", tz="Europe/Berlin", days=["sat"])


@pytest.mark.parametrize(
    ("hours", "utc", "active"),
    [
        (OFFICE, "2026-01-05T07:59:59", False),
        (OFFICE, "2026-01-05T08:00:00", True),
        (OFFICE, "2026-01-05T16:00:00", False),
        (OFFICE, "2026-01-06T12:00:00", False),  # a Tuesday
        (OFFICE, "2026-07-03T07:00:00", True),  # summer time
        (OFFICE, "2026-07-03T15:00:00", False),
        (NIGHT, "2026-01-10T21:00:00", True),
        (NIGHT, "2026-01-11T01:29:00", True),  # Sunday morning belongs to Saturday night
        (NIGHT, "2026-01-10T01:00:00", False),  # Saturday morning doesn't
        (NIGHT, "2026-01-11T21:00:00", False),
        (NIGHT, "2026-03-29T00:59:00", True),  # the clocks then jump from 02:00 to 03:00
        (NIGHT, "2026-03-29T01:00:00", False),
        (NIGHT, "2026-10-25T00:15:00", True),  # 02:15 comes twice
        (NIGHT, "2026-10-25T01:15:00", True),
        (ActiveHours("00:00", "24:00", days=["sun"]), "2026-01-11T23:59:59", True),
        (ActiveHours("00:00", "24:00", days=["sun"]), "2026-01-12T00:00:00", False),
    ],
)
def test_hours_follow_the_zones_wall_clock(hours, utc, active):
    assert hours.includes(datetime.fromisoformat(f"{utc}Z").timestamp()) is active


@pytest.mark.parametrize(
    "options", [{"start": "9am"}, {"end": "25:00"}, {"tz": "../etc"}, {"days": []}, {"days": ["funday"]}]
)
def test_nonsense_is_refused(options):
    with pytest.raises(DeclarationError):
        ActiveHours(**{"start": "09:00", "end": "17:00", **options})
