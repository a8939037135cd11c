"""A report's ranking as a file: CSV for a program, and Markdown or LaTeX for a paper."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from compressbench.analysis.overall import Overall, usual_measure
from compressbench.analysis.results import Results
from compressbench.analysis.wording import By
from compressbench.report.labels import VERDICTS, one_line, player_labels
from compressbench.report.opening import Cell, caveats, context, ranking_table
from compressbench.report.tables import csv_text
from compressbench.text import distinct

# Markup, and what a site would turn into a link, a mention or an emoji.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#!@]|:(?=//|\w+:)|(?<=www)\.")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After a line break or an item, these would be read as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def ranking_file(results: Results, suffix: str) -> bytes:
    write: dict[str, Callable[[Results], str]] = {".csv": _csv, ".md": _markdown, ".tex": _latex}
    return write[suffix](results).encode("utf-8", "backslashreplace")


def _csv(results: Results) -> str:
    """`report.ranking`, with the saving that the decision goes by, the intervals and the objections."""
    by = usual_measure(results.ranked)
    note = " ".join([*caveats(results, "first"), *player_labels(results.sections)])
    rows = [
        {**_quoted(side, by), "objections": " ".join(one.text for one in against), "note": note}
        for side, against in results.judged
    ]
    ranking, added = results.ranking, pd.DataFrame(rows)
    frame = pd.concat([ranking.iloc[:, :2], added, ranking.iloc[:, 2:]], axis="columns")
    return csv_text(frame.set_axis(distinct(frame.columns), axis="columns"))


def _quoted(side: Overall, by: By) -> dict[str, float | str | None]:
    """As the page shows them, so with intervals only for a lone scenario."""
    saving = side.effect(by)
    loss = side.scenarios[0].effects["fact_loss"] if len(side.scenarios) == 1 else None
    return {
        "saving": saving.estimate,
        "saving_low": saving.low,
        "saving_high": saving.high,
        "saving_basis": _basis(side, by),
        "fact_loss_low": loss and loss.low,
        "fact_loss_high": loss and loss.high,
    }


def _basis(side: Overall, by: By) -> str:
    words = ["the bill" if by == "cost" else "input tokens"]
    if by == "cost" and side.assumes_prices:
        words.append("at the usual price ratios")
    if side.replayed:
        words.append("after rereads")
    return ", ".join(words)


class _PaperTable(NamedTuple):
    """Text that is not yet escaped. Each objection comes with the name of its side."""

    headline: str
    headings: list[str]
    rows: list[list[Cell]]
    notes: list[str]
    objections: list[tuple[str, str]]


def _paper_table(results: Results) -> _PaperTable:
    table = ranking_table(results)
    notes = [*caveats(results, "first"), *context(results), table.footnote, *caveats(results, "beside")]
    return _PaperTable(
        headline=f"{results.answer.headline}.",
        headings=["Side", "Verdict", *table.headings],
        rows=[[Cell(row.title), Cell(VERDICTS[row.status]), *row.cells] for row in table.rows],
        notes=[note for note in notes if note],
        objections=[(side.title, one.text) for side, against in results.judged for one in against],
    )


def _markdown(results: Results) -> str:
    table = _paper_table(results)

    def row(cells: Iterable[Cell]) -> str:
        return f"| {' | '.join(map(_markdown_cell, cells))} |"

    rule = "|---|---|" + "--:|" * (len(table.headings) - 2)
    blocks = [
        f"**{_markdown_text(table.headline)}**",
        "\n".join([row(map(Cell, table.headings)), rule, *map(row, table.rows)]),
        f"Notes: {_markdown_text(' '.join(table.notes))}",
    ]
    if table.objections:
        items = (f"- **{_markdown_text(side)}**: {_markdown_text(text)}" for side, text in table.objections)
        blocks += ["Objections:", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def _markdown_cell(cell: Cell) -> str:
    return _markdown_text(f"{cell.figure} ({cell.note})" if cell.note else cell.figure)


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text))


def _latex(results: Results) -> str:
    return "\n".join(_latex_lines(_paper_table(results))) + "\n"


def _latex_lines(table: _PaperTable) -> Iterator[str]:
    def row(cells: Iterable[Cell]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    yield r"% Needs \usepackage{booktabs,tabularx}."
    yield r"\begin{table}[htbp]"
    yield rf"\caption{{{_latex_text(table.headline)}}}"
    yield r"\footnotesize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.25}"
    yield rf"\begin{{tabularx}}{{\linewidth}}{{{_latex_columns(len(table.headings))}}}"
    yield from (
        r"\toprule",
        row(map(Cell, table.headings)),
        r"\midrule",
        *map(row, table.rows),
        r"\bottomrule",
    )
    yield r"\end{tabularx}"
    yield rf"\par\smallskip {_latex_text(' '.join(table.notes))}"
    yield r"\end{table}"
    if table.objections:
        # Outside the float, which cannot run over a page.
        yield from ("", r"\noindent Objections:", r"\begin{itemize}\raggedright")
        yield from (rf"\item {_latex_text(side)}: {_latex_text(text)}" for side, text in table.objections)
        yield r"\end{itemize}"


def _latex_columns(number: int) -> str:
    """Names take what the narrow columns leave, and every cell may wrap."""
    ragged = r">{\raggedright\arraybackslash}"
    return rf"@{{}}{ragged}X*{{{number - 1}}}{{{ragged}p{{0.16\linewidth}}}}@{{}}"


def _latex_cell(cell: Cell) -> str:
    figure = _latex_text(cell.figure)
    return rf"{figure}\newline{{\scriptsize {_latex_text(cell.note)}}}" if cell.note else figure


def _latex_text(text: str) -> str:
    """A reducer's name may break after a bracket."""
    escaped = one_line(text).translate(_LATEX_ESCAPES)
    return re.sub(r"(?<=\w)\((?=\w)", r"(\\allowbreak{}", escaped)
