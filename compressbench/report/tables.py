"""Tables as lines of text, and frames as files for other programs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
from rich.cells import cell_len

from compressbench.analysis.frames import typed_frame
from compressbench.errors import FileError
from compressbench.files import StrPath
from compressbench.report.labels import one_line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class TextTable(NamedTuple):
    """Each row is a name and then its figures."""

    title: str
    note: str
    columns: list[str]
    rows: list[list[str]]


def table_lines(table: TextTable, width: int) -> list[str]:
    rows = [table.columns, *(row[1:] for row in table.rows)]
    figures = ["".join(f" {cell:>9}" for cell in row) for row in rows]
    room = width - len(figures[0])
    names = [table.title, *(f"  {one_line(row[0], room - 2)}" for row in table.rows)]
    return [name + " " * (room - cell_len(name)) + row for name, row in zip(names, figures, strict=True)]


def csv_text(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return frame.map(_as_text).rename(columns=_as_text).to_csv(index=False)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def as_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows as data for JSON, with None for what is missing."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def from_records(
    data: Mapping[str, Any], name: str, columns: Mapping[str, str], source: StrPath
) -> pd.DataFrame:
    """The rows that a file holds under `name`, with these columns and types. An absent cell is missing."""
    try:
        return typed_frame([[row.get(column) for column in columns] for row in data[name]], dict(columns))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise FileError(f"{source} is damaged: its {name} are not as they are saved") from None
