"""Lists of records as columns, which is how a report saves a run's steps and facts.

A column is saved as a list, as one value for `all` rows, as `fields` that are columns again, or as its
`changes` from the same column of another run. The sides of a replay share most of theirs.
"""

from itertools import compress, count
from operator import ne
from typing import Any

_MOST_ROWS = 1_000_000  # in one run; without a limit, a few bytes could ask for all memory


class Column:
    """Values, which may be records. The column of each of their fields is made once."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self._fields: dict[str, Column] = {}

    def field(self, name: str) -> "Column":
        if name not in self._fields:
            values = [record.get(name) if type(record) is dict else None for record in self.values]
            self._fields[name] = Column(values)
        return self._fields[name]


def pack(column: Column, like: Column) -> Any:
    """`like` is the column that it probably resembles, or empty."""
    values = column.values
    if len(values) < 2:
        return values
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return {"fields": {name: pack(column.field(name), like.field(name)) for name in values[0]}}
    if values.count(values[0]) == len(values):
        return {"all": values[0], "rows": len(values)}
    if len(like.values) != len(values):
        return values
    changed = list(compress(count(), map(ne, values, like.values)))
    return {"changes": [[at, values[at]] for at in changed]} if 3 * len(changed) < len(values) else values


def unpack(saved: Any, like: Column) -> list[Any]:
    """The values that `pack` was given. Damaged data raises `ValueError`, `TypeError` or `LookupError`."""
    match saved:
        case list():
            return saved
        case {"all": value, "rows": int(rows)} if rows <= _MOST_ROWS:
            return [value] * rows
        case {"fields": dict(fields)}:
            columns = [unpack(column, like.field(name)) for name, column in fields.items()]
            return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
        case {"changes": list(changes)}:
            values = like.values.copy()
            for at, value in changes:
                values[at] = value
            return values
    raise ValueError("it is no column")
