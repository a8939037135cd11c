"""A report as plain text, for the repr and the shell."""

from collections.abc import Iterator

from rich.cells import cell_len

from compressbench.analysis.results import Results
from compressbench.report.labels import one_line, terminal_width, wrap
from compressbench.report.opening import RankingRow, RankingTable, caveats, context, ranking_table

_GAP = "  "
_MOST_WARNINGS = 8


def report_text(results: Results, width: int | None = None) -> str:
    """The answer, the ranking and warnings. Left out, `width` is the terminal's, from 80 to 100 columns."""
    if not results.sections:
        return "An empty report."
    width = width or terminal_width()

    def lines(*texts: str, lead: str = "") -> list[str]:
        return [line for text in texts if text for line in wrap(text, width, lead)]

    answer, table = results.answer, ranking_table(results)
    blocks = [lines(*caveats(results, "first"), lead="! "), lines(f"{answer.headline}.", answer.reason)]
    if answer.side:
        blocks.append([*_table(table, width), *lines(table.footnote)])
    blocks.append(lines(*context(results)))
    if answer.side:
        blocks.append(lines(*map(_about, table.rows), *_scenarios(results), lead="- "))
    if warnings := _warnings(results):
        blocks.append(["Warnings", *lines(*warnings, lead="- ")])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _about(row: RankingRow) -> str:
    sentences = [f"{row.about}."] if row.about else []
    sentences += row.objections
    return f"{row.title}: {' '.join(sentences)}" if sentences else ""


def _scenarios(results: Results) -> list[str]:
    if len(results.sections) < 2:
        return []
    return [f"{section.scenario}: {section.about}" for section in results.sections if section.about]


def _warnings(results: Results) -> list[str]:
    warnings = [*caveats(results, "beside"), *caveats(results, "folded")]
    if rest := len(warnings[_MOST_WARNINGS:]):
        warnings[_MOST_WARNINGS:] = [f"And {rest:,} more, in report.warnings and on the saved page."]
    return warnings


def _table(table: RankingTable, width: int) -> Iterator[str]:
    """Where the width is short, names stand above their figures, and then intervals below them."""
    names = [one_line(row.title, width) for row in table.rows]
    heading, *rows = _aligned([[["Verdict", *table.headings]], *map(_on_one_line, table.rows)])
    if max(cell_len(row[0].rstrip()) for row in (heading, *rows)) + len(_GAP) > width:
        heading, *rows = _aligned([[["Verdict", *table.headings]], *map(_on_two_lines, table.rows)])
    indent = max(map(cell_len, ["Side", *names]))
    beside = indent + len(_GAP) + cell_len(heading[0]) <= width
    for name, row in zip(["Side", *names], [heading, *rows], strict=True):
        if not beside and row is not heading:
            yield name
        for number, line in enumerate(row):
            lead = _pad("" if number else name, indent) if beside else ""
            yield f"{lead}{_GAP}{line}".rstrip()


def _on_one_line(row: RankingRow) -> list[list[str]]:
    cells = (f"{figure} ({one_line(note, 24)})" if note else figure for figure, note, _ in row.cells)
    return [[row.status, *cells]]


def _on_two_lines(row: RankingRow) -> list[list[str]]:
    figures = [row.status, *(cell.figure for cell in row.cells)]
    notes = ["", *(f"({one_line(cell.note, 24)})" if cell.note else "" for cell in row.cells)]
    return [figures, notes] if any(notes) else [figures]


def _aligned(rows: list[list[list[str]]]) -> list[list[str]]:
    """Each row's lines, with their cells padded into columns."""
    columns = zip(*(line for row in rows for line in row), strict=True)
    widths = [max(map(cell_len, column)) for column in columns]
    return [[_GAP.join(map(_pad, line, widths)) for line in row] for row in rows]


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
