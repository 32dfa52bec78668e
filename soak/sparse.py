"""Keeps index queries cheap: moto sorts the whole table for each, however sparse the index."""

from typing import Any
from unittest.mock import patch


def query_sparsely(table: Any) -> None:
    """`table` is moto's. The results are the same, since moto sorts what matches afterwards."""
    query = table.query

    def members(attribute: str) -> list[Any]:
        held = table.items.values()
        items = (item for rows in held for item in rows.values()) if table.has_range_key else held
        return [item for item in items if attribute in item.attrs]

    def sparse_query(*arguments: Any, **options: Any) -> Any:
        if not (index := arguments[7]):
            return query(*arguments, **options)
        attribute = table.get_index(index).schema[0]["AttributeName"]
        with patch.object(table, "all_items", lambda: members(attribute)):
            return query(*arguments, **options)

    table.query = sparse_query
