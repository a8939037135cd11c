"""Turns a folded answer into plain lines, with tables, headings and tags as `name: value`."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

from compressbench.facts.fact import Fact
from compressbench.facts.form import NUMBERING, name_key, without_markup
from compressbench.facts.matching import fold

# An answer that is longer than this, and than its facts need, is read only at its start and end.
_SPARE_BYTES, _SPARE_LINES = 1200, 18

_TABLE = re.compile(r"^((?=.*\|).*+)\n(?=.*\|)[-|: ]++\n((?:(?=.*\|).++\n?)+)|^((?:\|.*\n?)+)", re.MULTILINE)


def readable(text: str, facts: Sequence[Fact]) -> str:
    """The answer as plain lines. Of a long one, only the start and the end."""
    names = {name_key(without_markup(fold(fact.name))) for fact in facts}
    text = _TABLE.sub(lambda table: _rows(table[1] or "", table[2] or table[3], names), without_markup(text))
    text = re.sub(r"<([\w -]+)>", lambda tag: f"\n{tag[1]}: " if name_key(tag[1]) in names else tag[0], text)
    lines: list[str] = []
    for line in map(str.strip, NUMBERING.sub("", text).split("\n")):
        if not line.strip("-=|: "):
            continue
        if lines and name_key(lines[-1].rstrip(":")) in names and name_key(line.split(":")[0]) not in names:
            line = f"{lines.pop().rstrip(':')}: {line}"  # the line under a heading
        lines.append(line)
    return _shortened(lines, facts, names)


def _shortened(lines: list[str], facts: Sequence[Fact], names: Collection[str]) -> str:
    room = _SPARE_BYTES + sum(len(f"{fact.name}{fact.value}".encode()) + 80 for fact in facts)
    most = _SPARE_LINES + 3 * len(facts)
    if len("".join(lines).encode()) > room or len(lines) > most:
        head, tail = _fields(lines[:most], names), _fields(lines[: -most - 1 : -1], names)
        first, last = (
            [line] if len(line) < 200 and "=" not in line else [] for line in (lines[0], lines[-1])
        )
        lines = [*(head or first), *(tail[::-1] or last)]
    return "\n".join(line[:room] for line in lines)


def _fields(lines: list[str], names: Collection[str]) -> list[str]:
    """The `name: value` lines at or near the start, with those before them."""
    for at in range(3):
        if fields := list(takewhile(lambda line: name_key(line.split(":")[0]) in names, lines[at:])):
            return [*lines[:at], *fields]
    return []


def _rows(header: str, body: str, names: Collection[str]) -> str:
    heads, *rows = map(_cells, (header, *body.splitlines()))
    if not header and sum(name_key(cell) in names for cell in rows[0]) > 1:
        heads, *rows = rows
    column = next(
        (at for at, head in enumerate(heads) if re.fullmatch("value|answer|result|.?值|答案", head)), 1
    )
    lines = []
    for row in rows:
        if name_key(row[0]) in names and len(row) > column > 0:  # the further cells are comment
            lines.append(f"{row[0]}: {row[column]} ({', '.join(row[1:column] + row[column + 1 :])})")
        elif len(heads) != len(row) or (len(row) == 2 and len(rows) > 1):
            lines.append(f"{row[0]}: {' '.join(row[1:])}")
        elif len(rows) == 1:
            lines += map(": ".join, zip(heads, row, strict=True))
        else:
            lines += (f"{row[0]} {head}: {cell}" for head, cell in zip(heads[1:], row[1:], strict=True))
    return "\n".join([*lines, ""])


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in row.strip().strip("|").split("|")]
