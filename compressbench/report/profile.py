"""`Profile`: where the money of some logs went, as frames, text, charts and a page."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd
from rich.cells import cell_len

from compressbench.analysis.lifetimes import RESULTS
from compressbench.analysis.profile import NO_TOOL, By, Spending
from compressbench.analysis.wording import dollars, percent, rounded
from compressbench.files import StrPath, write_atomic
from compressbench.pages import render
from compressbench.report.labels import one_line, terminal_width, wrap
from compressbench.scrub import scrub
from compressbench.settings import check, checked
from compressbench.text import count, visible
from compressbench.version import __version__

if TYPE_CHECKING:
    import altair as alt

SCHEMA = "compressbench/profile@1"

_ROWS = 8
_GROUPINGS: tuple[By, ...] = ("source", "tool", "session", "thread", "model")


class ProfileTable(NamedTuple):
    """Each row is a name and then its figures."""

    title: str
    note: str
    columns: list[str]
    rows: list[list[str]]


class Profile:
    """Where the tokens and dollars of some logs went. `profile` makes one.

    `tokens` counts a token at every call that sent or wrote it. A cost is in dollars, and is NaN where a
    price is unknown.

    Examples:
        >>> profile = cb.profile("fixtures/logs/drop-legacy-cart.jsonl.zst")
        >>> profile.misses["cause"].tolist()
        ['pause', 'pause', 'compaction']
    """

    def __init__(self, spending: Spending, notes: Sequence[str] = ()) -> None:
        self._spending, self._notes = spending, notes

    @property
    def tokens(self) -> int:
        """All input and output."""
        return self._spending.tokens

    @property
    def cost(self) -> float:
        """The whole bill."""
        return self._spending.cost

    @property
    def prefix_price(self) -> float:
        """The dollars that these logs paid for each 1,000 tokens of system prompt and tools."""
        return self._spending.prefix_price

    @property
    def items(self) -> pd.DataFrame:
        """A row for each part of a message and each model that was sent it, dearest first.

        It has the part's `source`, `tool`, `size`, `sends`, `tokens` and `cost`. `repeat` marks a result with
        the `same content` as an earlier one, or from the `same call`. `about` is its file, command or first
        words, and is never saved.
        """
        return self._spending.items.copy()

    @property
    def misses(self) -> pd.DataFrame:
        """A row for each cache miss, dearest first. `cost` is what it cost more than a hit.

        A call is a miss when the cache falls short of what it repeats by over 2,048 tokens, or by over half.
        Its `cause` is the first that fits: a `change of model`, a `pause` longer than the cache's life, a
        `compaction`, an `edit` such as a rewind or new tools, a `rebuilt prefix`, or else `unexplained`.
        Claude Code rebuilt its prefix if, just after a new prompt, the cache stopped inside the system part.
        """
        return self._spending.misses.copy()

    @property
    def calls(self) -> pd.DataFrame:
        """A row for each model call, in order. `input_tokens` is the size of its context."""
        return self._spending.calls.copy()

    @property
    def warnings(self) -> list[str]:
        """Unknown prices, skipped logs, and what the readers left out."""
        return [*self._spending.warnings, *self._notes]

    @checked
    def by(self, key: By) -> pd.DataFrame:
        """The `tokens`, `cost` and `share` of each group, largest first.

        The sources are `system and tools` (with the harness's reminders, logged or not), `user`, `tool
        results`, `output`, and what the model wrote each time that it is sent back: `replies` (with
        summaries), `reasoning` and `tool arguments`. Images count with their message. By tool, arguments
        count for their tool. Where a price is unknown, shares are of tokens.

        Every grouping adds up to the whole bill, except `definition`. That splits the fixed prefix into each
        tool, each skill, the `system prompt`, `other opening text` and what is `not in the log`. It also has
        each part's `size` in tokens, the `sessions` that sent it, and the `calls` of a tool or skill.

        Args:
            key: `source`, `tool`, `session`, `thread`, `model` or `definition`. It becomes the index.

        Examples:
            >>> cb.profile("fixtures/logs/add-gift-cards.jsonl.zst").by("source").index[0]
            'tool results'
        """
        return self._spending.by(key)

    @checked
    def chart(self, by: By = "source") -> "alt.TopLevelMixin":
        """Each group's share of the bill or, where a price is unknown, of the tokens.

        Args:
            by: As for `by`.

        Examples:
            >>> cb.profile("fixtures/logs/slow-stock-query.jsonl").chart("tool").title.text
            ['The bill, by tool']
        """
        from compressbench.report.charts.profile import share_chart

        return share_chart(self._spending, by)

    def context_chart(self) -> "alt.TopLevelMixin":
        """The context's size at each call of the largest sessions, with their cache misses."""
        from compressbench.report.charts.profile import growth_chart

        return growth_chart(self._spending)

    @checked
    def save(self, path: StrPath) -> Path:
        """Write the profile to a file, and give its path. It names logs and tools, and quotes no log.

        Args:
            path: Its suffix decides: `.html` (one offline page), `.svg` or `.png` (the chart), or `.json`
                (the frames).

        Examples:
            >>> cb.profile("fixtures/logs/slow-stock-query.jsonl").save("profile.json").name
            'profile.json'
        """
        suffixes = Literal[".json", ".html", ".svg", ".png"]
        suffix = check("the file's suffix", suffixes, Path(path).suffix.lower())
        if suffix == ".json":
            return write_atomic(path, self._json())
        if suffix == ".html":
            return write_atomic(path, self._html("profile.html", quoting=False))
        from compressbench.report.charts.drawing import picture_file

        return write_atomic(path, picture_file(self.chart(), suffix, "profile"))

    def __repr__(self) -> str:
        width = terminal_width()
        blocks = [wrap(self._subject, width), wrap(" ".join(self._spending.headline), width)]
        blocks += (_lines(table, width) for table in _tables(self._spending, quoting=True))
        if self._spending.priced:
            blocks.append(wrap(_prefix_price(self._spending), width))
        if warnings := self.warnings:
            blocks.append(["Warnings", *(line for text in warnings for line in wrap(text, width, "- "))])
        return "\n\n".join("\n".join(block) for block in blocks)

    def _repr_html_(self) -> str:
        return self._html("profile_inline.html", quoting=True)

    @property
    def _subject(self) -> str:
        spending = self._spending
        sizes = [count(spending.sessions, "session"), count(len(spending.calls), "call")]
        bill = [dollars(self.cost)] if spending.priced else []
        return " · ".join([*sizes, f"{rounded(self.tokens)} tokens", *bill])

    def _html(self, template: str, *, quoting: bool) -> str:
        from compressbench.report.charts.drawing import Figure
        from compressbench.report.charts.profile import growth_chart, share_chart

        spending = self._spending
        page = render(
            template,
            subject=self._subject,
            headline=spending.headline,
            shares=Figure("Shares by source", partial(share_chart, spending, "source")),
            growth=Figure("Context size and cache misses, call by call", partial(growth_chart, spending)),
            tables=list(_tables(spending, quoting=quoting))[1:],  # the chart shows the first
            warnings=self.warnings,
        )
        return visible(page)

    def _json(self) -> str:
        frames = {f"by_{key}": self.by(key).reset_index() for key in (*_GROUPINGS, "definition")}
        frames |= {"misses": self.misses, "calls": self.calls, "items": self.items.drop(columns="about")}
        known = {name: frame.astype(object).where(frame.notna(), None) for name, frame in frames.items()}
        head = {"schema": SCHEMA, "written_by": f"compressbench {__version__}", "warnings": self.warnings}
        rows = {name: frame.to_dict("records") for name, frame in known.items()}
        return json.dumps(head | rows, ensure_ascii=False, allow_nan=False)


def _tables(spending: Spending, *, quoting: bool) -> Iterator[ProfileTable]:
    """Sources first, then those that have something to show. Only when `quoting` is an item named."""
    table = partial(_table, priced=spending.priced)
    yield table("By source", "", spending.by("source"))
    if len(tools := spending.by("tool").drop(NO_TOOL, errors="ignore")):
        yield table("By tool", "A tool's calls, as written and as sent again, and their results.", tools)
    if len(definitions := spending.by("definition")):
        yield table("Fixed prefix", _prefix_note(spending), definitions.drop(columns="sessions"))
    if len(causes := spending.causes):
        note = "What should have come from the cache, and what it cost more than a hit. Sources include it."
        yield table("Cache misses", note, causes)
    if len(repeats := spending.repeats):
        yield table("Read again", "Results that repeat an earlier one, or answer a repeated call.", repeats)
    if len(items := spending.dearest(_ROWS)):
        labels = [_label(item, quoting=quoting) for item in items.fillna({"tool": ""}).to_dict("records")]
        yield table("Largest single items", "Each for its whole life.", items.set_axis(labels))
    for key in _GROUPINGS[2:]:
        if len(totals := spending.by(key)) > 1:
            yield table(f"By {key}", "", totals)


def _prefix_note(spending: Spending) -> str:
    note = "What every call sends before the conversation, with how often each tool or skill was called."
    if spending.priced:
        return f"{note} {_prefix_price(spending)}"
    return note


def _prefix_price(spending: Spending) -> str:
    return (
        f"Each 1,000 tokens of system prompt and tools cost {dollars(spending.prefix_price)} in these logs."
    )


def _label(item: Mapping[Any, Any], *, quoting: bool) -> str:
    """Such as "Read result: app.py"."""
    kind = f"{item['tool']} {'result' if item['source'] == RESULTS else 'arguments'}"
    about = one_line(scrub(item["about"]), 80) if quoting else ""
    where = about or f"{item['session']}, call {item['call']}"
    return f"{kind if item['tool'] else item['source']}: {where}"


def _table(title: str, note: str, frame: pd.DataFrame, *, priced: bool) -> ProfileTable:
    counts = ("number", "size", "sends", "calls", "tokens")
    formats: dict[str, Callable[[float], str]] = dict.fromkeys(counts, rounded)
    formats |= {"cost": dollars} if priced else {}
    formats |= {"share": percent}
    shown = [column for column in formats if column in frame]

    def cells(figures: "pd.Series[Any]") -> list[str]:
        return ["" if figures[column] is pd.NA else formats[column](figures[column]) for column in shown]

    rows = [[str(name), *cells(row)] for name, row in frame.head(_ROWS).iterrows()]
    if len(frame) > _ROWS:
        rows.append([f"{len(frame) - _ROWS:,} more", *cells(frame[shown].iloc[_ROWS:].sum(skipna=False))])
    return ProfileTable(title, note, [column.title() for column in shown], rows)


def _lines(table: ProfileTable, width: int) -> list[str]:
    rows = [table.columns, *(row[1:] for row in table.rows)]
    figures = ["".join(f" {cell:>9}" for cell in row) for row in rows]
    room = width - len(figures[0])
    names = [table.title, *(f"  {one_line(row[0], room - 2)}" for row in table.rows)]
    return [name + " " * (room - cell_len(name)) + row for name, row in zip(names, figures, strict=True)]
