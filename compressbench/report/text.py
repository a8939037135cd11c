"""A report as plain text, for the repr and the shell."""

from collections.abc import Iterator

from rich.cells import cell_len

from compressbench.analysis.results import Results
from compressbench.analysis.verdicts import conclusion
from compressbench.report.labels import one_line, terminal_width, wrap
from compressbench.report.opening import Table, caveats, context, ranking_table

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
    if max(map(cell_len, _table(table, width))) > width:
        table = ranking_table(results, intervals=False)
    # The figures explain the other verdicts.
    doubts = [
        conclusion(side.scenarios[0])
        if side.verdict in ("not-applied", "inconclusive")
        and len(side.scenarios) == 1
        and side is not answer.side
        else ""
        for side in results.ranked
    ]
    about = [
        f"{row.title}: {'. '.join(filter(None, [row.about, doubt]))}"
        for row, doubt in zip(table.rows, doubts, strict=True)
        if row.about or doubt
    ]
    if len(results.sections) > 1:
        about += (f"{section.scenario}: {section.about}" for section in results.sections if section.about)
    warnings = [*caveats(results, "beside"), *caveats(results, "folded")]
    if rest := len(warnings[_MOST_WARNINGS:]):
        warnings[_MOST_WARNINGS:] = [f"And {rest:,} more, in report.warnings and on the saved page."]
    blocks = [
        lines(*caveats(results, "first"), lead="! "),
        lines(f"{answer.headline}.", answer.reason),
        [*_table(table, width), *lines(table.footnote)] if answer.side else [],
        lines(*context(results)),
        lines(*about, lead="- ") if answer.side else [],
        ["Warnings", *lines(*warnings, lead="- ")] if warnings else [],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _table(table: Table, width: int) -> Iterator[str]:
    names = ["Side", *(one_line(row.title, width) for row in table.rows)]
    rows = [["Verdict", *table.headings]]
    for row in table.rows:
        cells = (f"{figure} ({one_line(note, 24)})" if note else figure for figure, note, _ in row.cells)
        rows.append([row.verdict, *cells])
    padded = [
        [_pad(cell, max(map(cell_len, column))) for cell in column] for column in zip(*rows, strict=True)
    ]
    figures = [_GAP.join(row) for row in zip(*padded, strict=True)]
    room, longest = width - cell_len(figures[0]) - len(_GAP), max(map(cell_len, names))
    # Names that do not fit beside their figures stand above them.
    for name, line in zip(names, figures, strict=True):
        if room < longest and name is not names[0]:
            yield name
        yield f"{'' if room < longest else _pad(name, longest)}{_GAP}{line}".rstrip()


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
