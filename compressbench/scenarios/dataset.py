"""A data set of questions, from a frame or a file. Each row is a case."""

import ast
import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from compressbench.errors import FileError, ScenarioError
from compressbench.files import read_text
from compressbench.fingerprint import fingerprint
from compressbench.scenarios.case import Case
from compressbench.scenarios.qa import AnswerScore
from compressbench.scenarios.rng import Rng
from compressbench.scenarios.tools import Function
from compressbench.settings import parse_value
from compressbench.wire.content import json_object

if TYPE_CHECKING:
    import pandas as pd

Delivery = Literal["prompt", "tool"]

SUFFIXES = (".csv", ".tsv", ".jsonl")
CONTEXT_FILE = "context.txt"
MAX_FILE_BYTES = 2**30

_SYSTEM = "Answer the question from the text that you are given."
_BRIEF = " Reply with the answer alone, in as few words as possible."
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_YES_OR_NO = {"true": "yes", "false": "no"}


class DataRow(NamedTuple):
    question: str
    context: str
    answers: tuple[str, ...]
    data: dict[str, Any]


class DataSet:
    """From a row's number to its case. `repeats` counts the rows left out as copies of an earlier one."""

    def __init__(
        self,
        frame: "pd.DataFrame",
        *,
        question: str,
        answer: str | None,
        context: str,
        delivery: Delivery,
        check: Function,
        system: str | None,
    ) -> None:
        is_metric = isinstance(check, AnswerScore)
        if answer is None and is_metric:
            raise ScenarioError("with no answer column, score must be a check of your own or a Judge")
        if frame.empty:
            raise ScenarioError("the data set has no rows")
        if not frame.columns.is_unique:
            raise ScenarioError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
        names = [None if name is None else _column(frame, name) for name in (question, context, answer)]
        self._delivery, self._check = delivery, check
        usual = _SYSTEM + _BRIEF if is_metric else _SYSTEM
        self._system = usual if system is None else system
        rows: dict[object, DataRow] = {}
        for label, cells in zip(frame.index, frame.to_dict("records"), strict=True):
            row = _row(_plain(label), {name: _plain(cell) for name, cell in cells.items()}, *names)
            rows.setdefault((row.question, row.context, frozenset(row.answers)), row)
        self.rows, self.repeats = list(rows.values()), len(frame) - len(rows)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([(*row[:3], repr(row.data)) for row in self.rows])

    def halves(self, seed: int) -> Iterator["DataSet"]:
        rows = Rng("halves", seed).shuffled(self.rows)
        for start in (0, 1):
            half = copy(self)
            half.rows = rows[start::2]
            vars(half).pop("fingerprint", None)
            yield half

    def row(self, number: int) -> DataRow:
        return self.rows[number % len(self.rows)]

    def __call__(self, number: int) -> Case:
        row = self.row(number)
        parts: dict[str, Any] = {"task": row.question, "context": row.context}
        if self._delivery == "tool":
            task = f"Read {CONTEXT_FILE}, then answer: {row.question}"
            parts = {"task": task, "files": {CONTEXT_FILE: row.context}}
        return Case(**parts, answers=row.answers, data=row.data, check=self._check, system=self._system)

    def columns(self, number: int) -> dict[str, Any]:
        """The row's cells that are fit for grouping. Lists and the like are only in its case's `data`."""
        data = self.row(number).data
        return {name: cell for name, cell in data.items() if not isinstance(cell, list | dict)}


def _column(frame: "pd.DataFrame", name: str) -> Any:
    """The column with this name, or else one that differs only in case, outer spaces or a plural."""
    if name in frame.columns:
        return name
    alike = [one for one in frame.columns if str(one).strip().lower() in (name.lower(), f"{name.lower()}s")]
    if len(alike) != 1:
        there = ", ".join(repr(one)[:40] for one in frame.columns)
        raise ScenarioError(f"the data set needs one column named {name!r}; its columns are {there}")
    return alike[0]


def _plain(cell: Any) -> Any:
    """The cell as JSON could hold it, with None for what is missing."""
    import pandas as pd

    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, Mapping):
        return {str(key): _plain(item) for key, item in cell.items()}
    if isinstance(cell, list | tuple | set | frozenset):
        return list(map(_plain, cell if isinstance(cell, Sequence) else sorted(cell, key=str)))
    if pd.isna(cell) or (isinstance(cell, float) and math.isinf(cell)):
        return None
    return cell if isinstance(cell, str | int | float) else str(cell).removesuffix(" 00:00:00")


def _row(label: object, cells: dict[Any, Any], question: Any, context: Any, answer: Any) -> DataRow:
    given = [] if answer is None else [text.strip() for text in _texts(label, answer, _listed(cells[answer]))]
    accepted = [form for text in given for form in (_YES_OR_NO.get(text.lower(), text), text)]
    others = {str(name): cell for name, cell in cells.items() if name not in (question, context, answer)}
    return DataRow(
        question="\n".join(_texts(label, question, cells[question])).strip(),
        context="\n\n".join(_texts(label, context, cells[context])),
        answers=tuple(dict.fromkeys(accepted)),
        data={"row": label, **others},
    )


def _texts(label: object, column: Any, cell: Any) -> list[str]:
    """The text, or each of the texts, in one cell of the row with this label."""
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, list | dict) for item in items):
        raise ScenarioError(f"row {label}: {column!r} must be text, a number or a list of them")
    texts = (_text(item) for item in items if item is not None)
    if found := [text for text in texts if text.strip()]:
        return found
    hint = " (pd.read_csv blanks NA and None unless keep_default_na=False)" if items == [None] else ""
    raise ScenarioError(f"row {label}: {column!r} is empty{hint}; drop or fill the row")


def _text(item: object) -> str:
    """pandas makes floats of a column of whole numbers that has a gap or one fraction."""
    return str(item).removesuffix(".0") if isinstance(item, float) else str(item)


def _listed(cell: Any) -> Any:
    """The accepted answers in a cell: also as SQuAD's `{"text": [...]}`, or as a list that became text."""
    if isinstance(cell, str) and re.fullmatch(r"\s*[\[{].*[\]}]\s*", cell, re.DOTALL):
        with suppress(ValueError, SyntaxError, TypeError):
            if re.fullmatch(rf"\s*\[\s*(?:(?:{_QUOTED})[\s,]*)*\]\s*", cell):
                with suppress(ValueError):
                    return json.loads(cell)
                # One by one, since NumPy writes no commas and Python would join the texts.
                return list(map(ast.literal_eval, re.findall(_QUOTED, cell)))
            parsed = ast.literal_eval(cell.strip())
            if isinstance(parsed, list) or (isinstance(parsed, dict) and "text" in parsed):
                cell = parsed
    return cell["text"] if isinstance(cell, dict) and "text" in cell else cell


def read_frame(file: Path) -> "pd.DataFrame":
    """Every cell as it was written, so `007` and `NA` are answers. Rows are numbered as an editor shows."""
    import pandas as pd

    text = read_text(file, max_bytes=MAX_FILE_BYTES)
    if file.suffix.lower() == ".jsonl":
        lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        return pd.DataFrame([_record(file, *line) for line in lines.items()], index=list(lines), dtype=object)
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    try:
        # With no header, a row that has too many cells is an error and not an index.
        cells = pd.read_csv(
            io.StringIO(text.lstrip("\n")),
            sep=separator,
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).fillna("")
    except ValueError as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise FileError(f"{file} is not a table whose first line names its columns: {cause}") from None
    cells.index += 1
    cells = cells.loc[cells.ne("").any(axis="columns"), cells.ne("").any()]
    if cells.empty:
        return cells
    names = [name.strip() or f"column {number}" for number, name in enumerate(cells.iloc[0], 1)]
    return cells.iloc[1:].set_axis(names, axis="columns").apply(_typed)


def _typed(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers for grouping, but only where each would be written back as it stands."""
    numbers = [parse_value(cell) if cell else None for cell in column]
    is_same = all(
        not cell or (isinstance(number, int | float) and _text(number) == cell)
        for cell, number in zip(column, numbers, strict=True)
    )
    return type(column)(numbers, index=column.index, dtype=object) if is_same else column


def _record(file: Path, number: int, line: str) -> dict[str, Any]:
    if (record := json_object(line)) is None:
        raise FileError(f"{file}, line {number}, is not a JSON object")
    return record
