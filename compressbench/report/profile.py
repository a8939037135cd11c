"""`Profile`: where the money of some logs went, as frames, text, charts and a page."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from compressbench.analysis.frames import as_times
from compressbench.analysis.lifetimes import RESULTS
from compressbench.analysis.profile import NO_TOOL, PERIODS, UNPRICED, By, Spending
from compressbench.analysis.wording import dollars, duration, percent, rounded
from compressbench.files import StrPath, write_atomic
from compressbench.harnesses.next_steps import next_steps
from compressbench.pages import render
from compressbench.report.labels import one_line, terminal_width, wrap
from compressbench.report.profile_file import profile_json
from compressbench.report.tables import TextTable, table_lines
from compressbench.scrub import scrub
from compressbench.settings import check, checked
from compressbench.text import count, visible

if TYPE_CHECKING:
    import altair as alt

_ROWS = 8
_SOURCES = (
    '"System and tools" is the system prompt, the definitions of the tools and any reminders. "Output" is '
    "what the model writes, as it is billed then. Every later call pays to send that again, as replies, "
    "reasoning and tool arguments. A cache miss is a call that paid in full for text sent before."
)
_GROUPINGS: tuple[By, ...] = ("project", "folder", "session", "thread", "model")


class Profile:
    """Where the tokens and dollars of some logs went. `profile` makes one.

    `tokens` counts a token at every call that sent or wrote it. A cost is in dollars. It leaves out any model
    with no known price, which `warnings` names, and is NaN where nothing else is left.

    Examples:
        >>> profile = cb.profile("fixtures/logs/drop-legacy-cart.jsonl.zst")
        >>> profile.misses["cause"].tolist()
        ['pause', 'pause', 'compaction']
    """

    def __init__(
        self, spending: Spending, notes: Sequence[str] = (), steps: Sequence[str] | None = None
    ) -> None:
        self._spending, self._notes, self._steps = spending, notes, steps

    @property
    def headline(self) -> str:
        """The dates, the size of the work and its bill, in a line."""
        spending = self._spending
        dates = [" to ".join(dict.fromkeys(map(str, spending.dates)))] if spending.dates else []
        bill = [dollars(self.cost)] if spending.priced else []
        sizes = [count(spending.sessions, "session"), count(len(spending.calls), "call")]
        return " · ".join([*dates, *bill, *sizes, f"{rounded(self.tokens)} tokens"])

    @cached_property
    def next_steps(self) -> list[str]:
        """What to do about the largest costs. Each gives the dollars that were paid, not a saving."""
        return next_steps(self._spending) if self._steps is None else list(self._steps)

    @property
    def tokens(self) -> int:
        """All input and output."""
        return self._spending.tokens

    @property
    def cost(self) -> float:
        """The whole bill, of the models that have a price."""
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
        """A row for each model call, in order. `input_tokens` is the size of its context.

        `time` is in UTC. `output_estimated` marks a call whose log gave no true count of its output.
        """
        calls = self._spending.calls
        return calls.assign(time=as_times(calls["time"]))

    @property
    def sessions(self) -> pd.DataFrame:
        """A row for each session, oldest first, with its `project`, `folder`, `outcome` and totals.

        `time` and `ended` are those of its first and last call, in UTC. `outcome` is what its log recorded,
        such as a reward.
        """
        return self._spending.session_frame.copy()

    @property
    def limits(self) -> pd.DataFrame:
        """A row for each session and each limit of a subscription that its log records, as Codex's do.

        `used` is the share of the limit that was used up at the session's end, and `added` how much that rose
        meanwhile, also through other sessions.
        """
        return self._spending.limits.copy()

    @property
    def prices(self) -> pd.DataFrame:
        """The dollars per million tokens that each model was billed at, and their `source`.

        A model has one more row for each size of request `above` which its prices rise.
        """
        return self._spending.prices.copy()

    @property
    def warnings(self) -> list[str]:
        """Unknown prices, skipped logs, and what the readers left out."""
        return [*self._spending.warnings, *self._notes]

    @checked
    def by(self, key: By) -> pd.DataFrame:
        """The `tokens`, `cost` and `share` of each group: largest first, or in order of time.

        The sources are `system and tools` (with the harness's reminders, logged or not), `user`, `tool
        results`, `output`, and what the model wrote each time that it is sent back: `replies` (with
        summaries), `reasoning` and `tool arguments`. Images count with their message. By tool, arguments
        count for their tool.

        A `day`, `week` or `month` goes by each call's time in this machine's zone, and a week is named by its
        Monday. A `folder` is one of those that were given, such as one for each person.

        Where a model has no price, `unpriced_tokens` is what each cost leaves out. If that is most of the
        tokens, shares are of tokens.

        Every grouping adds up to the whole bill, except `definition`. That splits the fixed prefix into each
        tool, each skill, the `system prompt`, `other opening text` and what is `not in the log`. It also has
        each part's `size` in tokens, the `sessions` that sent it, and the `calls` of a tool or skill.

        Args:
            key: `source`, `tool`, `session`, `thread`, `model`, `project`, `folder`, `day`, `week`, `month`
                or `definition`. It becomes the index.

        Examples:
            >>> cb.profile("fixtures/logs/add-gift-cards.jsonl.zst").by("source").index[0]
            'tool results'
        """
        return self._spending.by(key)

    @checked
    def chart(self, by: By = "source") -> "alt.TopLevelMixin":
        """Each group's share, or for a `day`, `week` or `month` the spend over time.

        Args:
            by: As for `by`.

        Examples:
            >>> cb.profile("fixtures/logs/slow-stock-query.jsonl").chart("tool").title.text
            ['The bill, by tool']
        """
        from compressbench.report.charts.profile import share_chart, time_chart

        if by in PERIODS:
            return time_chart(self._spending, by)
        return share_chart(self._spending, by)

    def context_chart(self) -> "alt.TopLevelMixin":
        """The context's size at each call of the largest sessions, with their cache misses."""
        from compressbench.report.charts.profile import growth_chart

        return growth_chart(self._spending)

    @checked
    def save(self, path: StrPath) -> Path:
        """Write the profile to a file, and give its path. It names logs and tools, and quotes no log.

        Args:
            path: Its suffix decides: `.html` (one offline page), `.svg`, `.png` or `.pdf` (the chart), or
                `.json` (the frames, which `load` opens again).

        Examples:
            >>> cb.profile("fixtures/logs/slow-stock-query.jsonl").save("profile.json").name
            'profile.json'
        """
        suffixes = Literal[".json", ".html", ".svg", ".png", ".pdf"]
        suffix = check("the file's suffix", suffixes, Path(path).suffix.lower())
        if suffix == ".json":
            return write_atomic(path, profile_json(self._spending, self._notes, self.next_steps))
        if suffix == ".html":
            return write_atomic(path, self._html("profile.html", quoting=False))
        from compressbench.report.charts.drawing import picture_file

        return write_atomic(path, picture_file(self.chart(), suffix, "profile"))

    def __repr__(self) -> str:
        width = terminal_width()
        blocks = [wrap(self.headline, width), wrap(" ".join(self._spending.headline), width)]
        blocks += (table_lines(table, width) for table in _tables(self._spending, quoting=True))
        blocks.append(wrap(_SOURCES, width))
        if not math.isnan(self.prefix_price):
            blocks.append(wrap(_prefix_price(self._spending), width))
        blocks += (wrap(note, width) for note in _basis(self._spending))
        if warnings := self.warnings:
            blocks.append(["Warnings", *(line for text in warnings for line in wrap(text, width, "- "))])
        blocks.append(["What to do", *(line for text in self.next_steps for line in wrap(text, width, "- "))])
        return "\n\n".join("\n".join(block) for block in blocks)

    def _repr_html_(self) -> str:
        return self._html("profile_inline.html", quoting=True)

    def _html(self, template: str, *, quoting: bool) -> str:
        from compressbench.report.charts.drawing import Figure
        from compressbench.report.charts.profile import growth_chart, share_chart, time_chart

        spending, period = self._spending, self._spending.usual_period
        page = render(
            template,
            subject=self.headline,
            steps=self.next_steps,
            headline=spending.headline,
            shares=Figure("Shares by source", partial(share_chart, spending, "source")),
            terms=_SOURCES,
            over_time=period and Figure("Spend over time", partial(time_chart, spending, period)),
            basis=_basis(spending),
            growth=Figure("Context size and cache misses, call by call", partial(growth_chart, spending)),
            tables=list(_tables(spending, quoting=quoting))[1:],  # the chart shows the first
            warnings=self.warnings,
        )
        return visible(page)


def _tables(spending: Spending, *, quoting: bool) -> Iterator[TextTable]:
    """Sources first, then those that have something to show. Only when `quoting` is an item named."""
    table = partial(_table, priced=spending.priced)
    yield table("By source", "", spending.by("source"))
    if len(tools := spending.by("tool").drop(NO_TOOL, errors="ignore")):
        yield table("By tool", "A tool's calls, as written and as sent again, and their results.", tools)
    if len(definitions := spending.by("definition")):
        yield table("Fixed prefix", _prefix_note(spending), definitions.drop(columns="sessions"))
    if len(causes := spending.causes):
        note = "By cause: the tokens that should have come from the cache, and their extra cost."
        yield table("Cache misses", note, causes)
    if len(repeats := spending.repeats):
        yield table("Read again", "Results that repeat an earlier one, or answer a repeated call.", repeats)
    if len(items := spending.dearest(_ROWS)):
        items = items.assign(session=items["session"].map(spending.titles)).fillna({"tool": ""})
        labels = [_label(item, quoting=quoting) for item in items.to_dict("records")]
        yield table("Largest single items", "Each over all the calls that sent it.", items.set_axis(labels))
    if period := spending.usual_period:
        note = "The latest first, by the local time of each call."
        yield table(f"By {period}", note, spending.by(period).sort_index(ascending=False))
    for key in _GROUPINGS:
        if len(totals := spending.by(key)) > 1:
            yield table(f"By {key}", "", totals.rename(index=partial(_title, spending.titles)))
    if len(spending.limits):
        yield _limits_table(spending.limit_use)
    if len(spending.prices):
        yield _prices_table(spending.prices)


def _title(titles: Mapping[str, str], name: str) -> str:
    """A group's name, with a session's title in place of its file. A subagent's is "session: thread"."""
    session, colon, thread = name.partition(": ")
    return titles.get(name) or f"{titles.get(session, session)}{colon}{thread}"


def _limits_table(limits: pd.DataFrame) -> TextTable:
    note = "The share that was used up when a session ended, and the most that it rose during one session."
    rows = [
        [f"for {duration(60 * minutes)}", *map(percent, shares)] for minutes, *shares in limits.itertuples()
    ]
    return TextTable("Subscription's limit used", note, ["Latest", "Highest", "Top rise"], rows)


def _prices_table(prices: pd.DataFrame) -> TextTable:
    rows = []
    for model, above, *rates, source in prices.itertuples(index=False):
        name = f"{model}, over {rounded(above)} tokens" if above else model
        cells = ["" if math.isnan(rate) else f"${rate:g}" for rate in rates]
        rows.append([f"{name} (as given)" if source == "given" else name, *cells])
    return TextTable("Prices per million tokens", "", ["Input", "Read", "Write", "1h write", "Output"], rows)


def _basis(spending: Spending) -> list[str]:
    """Sentences on where the prices came from, and on what was estimated."""
    editions = spending.prices["source"].str.extract(r" in (genai-prices [^,]+, \S+)")[0].dropna().unique()
    sentences = [
        f"List prices are from {edition}. A subscription is not billed by them." for edition in editions
    ]
    if spending.priced and len(spending.unpriced):
        sentences.append('"Unpriced" counts the tokens that a cost leaves out.')
    return [*sentences, *filter(None, [spending.estimated_output])]


def _prefix_note(spending: Spending) -> str:
    note = (
        "What every call sends before the conversation, with how often each tool or skill was called. What "
        'is "not in the log" was billed but not written down: mostly the system prompt and the tools.'
    )
    if not math.isnan(spending.prefix_price):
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


def _table(title: str, note: str, frame: pd.DataFrame, *, priced: bool) -> TextTable:
    counts = ("number", "size", "sends", "calls", "tokens")
    formats: dict[str, Callable[[float], str]] = dict.fromkeys(counts, rounded)
    if priced:
        formats |= {"cost": dollars, "share": percent, UNPRICED: rounded}
    else:
        formats |= {"share": percent}
    shown = [column for column in formats if column in frame]

    def cells(figures: "pd.Series[Any]") -> list[str]:
        return ["" if figures[column] is pd.NA else formats[column](figures[column]) for column in shown]

    rows = [[str(name), *cells(row)] for name, row in frame.head(_ROWS).iterrows()]
    if len(frame) > _ROWS:
        rows.append([f"{len(frame) - _ROWS:,} more", *cells(frame[shown].iloc[_ROWS:].sum(min_count=1))])
    return TextTable(title, note, [column.partition("_")[0].title() for column in shown], rows)
