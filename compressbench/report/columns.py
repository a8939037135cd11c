"""Lists of records as columns, which is how a report saves a run's steps and facts.

A column is saved as a list, as one value for `all` rows, as `fields` that are columns again, or as its
`changes` from the same column of another run. The sides of a replay share most of theirs.
"""

from typing import Any

_MOST_ROWS = 1_000_000  # in one run; without a limit, a few bytes could ask for all memory


def pack(values: list[Any], like: list[Any]) -> Any:
    """`like` is the column that it probably resembles, or empty."""
    if len(like) != len(values):
        like = []
    if len(values) < 2:
        return values
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return {"fields": {name: pack(_field(values, name), _field(like, name)) for name in values[0]}}
    if values.count(values[0]) == len(values):
        return {"all": values[0], "rows": len(values)}
    changes = [[at, new] for at, (new, old) in enumerate(zip(values, like, strict=False)) if new != old]
    return {"changes": changes} if like and 3 * len(changes) < len(values) else values


def unpack(saved: Any, like: list[Any]) -> list[Any]:
    """The column that `pack` was given. Damaged data raises `ValueError`, `TypeError` or `LookupError`."""
    match saved:
        case list():
            return saved
        case {"all": value, "rows": int(rows)} if rows <= _MOST_ROWS:
            return [value] * rows
        case {"fields": dict(fields)}:
            columns = [unpack(column, _field(like, name)) for name, column in fields.items()]
            return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
        case {"changes": list(changes)}:
            values = like.copy()
            for at, value in changes:
                values[at] = value
            return values
    raise ValueError("it is no column")


def _field(records: list[Any], name: str) -> list[Any]:
    return [record.get(name) if isinstance(record, dict) else None for record in records]
