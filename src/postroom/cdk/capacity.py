"""`Capacity`: how much one stage's DynamoDB table can read and write, and how that is paid for."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from postroom.cdk.settings import require_known
from postroom.service import options
from postroom.service.handlers import Declaration

INBOX = "postroom-inbox"
OUTBOX = "postroom-outbox"

Units = int | tuple[int, int]

_MOST_UNITS = 10_000_000  # far above the default quota of 40,000, which AWS raises on request
_ON_DEMAND_STARTS_AT = {"reads": 12_000, "writes": 4_000}


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """The throughput of a table in one stage, in units a second, for `Messaging(capacity=)`.

    A table is on demand unless `reads` and `writes` provision it. Each of those is a fixed number, or a pair
    of the least and the most, between which autoscaling aims at 70% use.

    Args:
        reads: The provisioned read units.
        writes: The provisioned write units.
        warm_reads: The read units that the table is ready for at once. On demand, it is at least 12,000.
        warm_writes: The write units that the table is ready for at once. On demand, it is at least 4,000.
        indexes: The capacity of each of its global secondary indexes. By default each has the table's.
    """

    reads: Units | None = None
    writes: Units | None = None
    warm_reads: int | None = None
    warm_writes: int | None = None
    indexes: "Capacity | None" = None


def least_and_most(units: Units) -> tuple[int, int]:
    return (units[0], units[1]) if isinstance(units, tuple) else (units, units)


def check_capacities(
    given: Mapping[str, Capacity], declaration: Declaration, existing: Container[str]
) -> None:
    """Refuse at synth what DynamoDB would refuse during the deploy."""
    if not isinstance(given, Mapping):
        raise ValueError(f"capacity maps tables to their capacities, as in {{{INBOX!r}: Capacity(...)}}")
    has_indexes = {} if declaration.store else {OUTBOX: True, INBOX: True}
    has_indexes |= {
        name: bool(each.indexes) for name, each in declaration.tables.items() if name not in existing
    }
    require_known(given, has_indexes, "capacity", "a table that this construct makes")
    for name, capacity in given.items():
        _check_table(name, capacity, has_indexes=has_indexes[name])


def _check_table(name: str, capacity: object, *, has_indexes: bool) -> None:
    with options.error_prefix(f"capacity[{name!r}]"):
        table = _checked(capacity)
        if table.indexes is None:
            return
        if not has_indexes:
            raise ValueError("the table has no index: remove indexes=")
        if (indexes := _checked(table.indexes, "indexes.")).indexes is not None:
            raise ValueError("an index has no indexes of its own: remove the inner indexes=")
        if (indexes.reads is None) != (table.reads is None):
            raise ValueError(
                "a table and its indexes are provisioned together: give reads and writes to both or neither"
            )


def _checked(capacity: object, prefix: str = "") -> Capacity:
    if not isinstance(capacity, Capacity):
        wanted = "indexes= takes one" if prefix else "give a"
        raise ValueError(
            f"{wanted} postroom.cdk.Capacity, such as Capacity(warm_writes=8000), not {capacity!r}"
        )
    if (capacity.reads is None) != (capacity.writes is None):
        raise ValueError(
            f"provisioned capacity needs both {prefix}reads and {prefix}writes: give the other too"
        )
    for kind, least in _ON_DEMAND_STARTS_AT.items():
        if (units := getattr(capacity, kind)) is not None:
            least = _check_units(units, prefix + kind)
        if (warm := getattr(capacity, f"warm_{kind}")) is not None:
            options.int_in_range(
                warm, f"{prefix}warm_{kind}, which can't lower what a table starts with,", least, _MOST_UNITS
            )
    return capacity


def _check_units(units: Units, what: str) -> int:
    """Return the units that the table starts with."""
    if not isinstance(units, tuple):
        return options.int_in_range(units, f"{what}, unless it is a tuple (least, most),", 1, _MOST_UNITS)
    if len(units) != 2:
        raise ValueError(f"{what} must be a number or a tuple (least, most), not {units!r}")
    least = options.int_in_range(units[0], f"the least of {what}", 1, _MOST_UNITS)
    options.int_in_range(units[1], f"the most of {what}", least, _MOST_UNITS)
    return least
