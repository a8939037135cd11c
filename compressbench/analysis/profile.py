"""Where the money of some logs went: frames made from their threads' bills, and a headline."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from compressbench.analysis.definitions import DefinitionBill
from compressbench.analysis.frames import as_times, typed_frame
from compressbench.analysis.lifetimes import OUTPUT, SYSTEM, CallRow, Miss, Part
from compressbench.analysis.log_profile import MAIN, LogProfile, ThreadProfile
from compressbench.analysis.wording import dollars, percent, rounded
from compressbench.logs.selection import day_of, session_title
from compressbench.pricing.prices import Catalogue
from compressbench.session.events import AGENT
from compressbench.text import count, distinct, joined

Period = Literal["day", "week", "month"]
By = Literal["source", "tool", "session", "thread", "model", "definition", "project", "folder", Period]

PERIODS: tuple[Period, ...] = get_args(Period)
NO_TOOL, NO_TIME, OTHERS = "(no tool)", "(no time)", "(others)"
UNPRICED = "unpriced_tokens"
NO_PRICE = "No price is known for"
SESSION_COLUMNS = {
    "session": "str",
    "time": "float64",
    "ended": "float64",
    "project": "str",
    "folder": "str",
    "outcome": "object",
    "format": "str",
}
LIMIT_COLUMNS = {"session": "str", "window_minutes": "float64", "used": "float64", "added": "float64"}
_RATES = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
PRICE_COLUMNS = {"model": "str", "above": "int64", **dict.fromkeys(_RATES, "float64"), "source": "str"}
_FIGURES = ["tokens", "cost"]
# The argument that says what a call is about, in JSON that may be cut short.
_SUBJECT = re.compile(
    r'"(?:file_path|notebook_path|path|command|cmd|pattern|url|query|description)":\s*"((?:[^"\\]|\\.)*)'
)
_CAUSES = {
    "pause": "after pauses",
    "compaction": "after compactions",
    "change of model": "after changes of model",
    "edit": "after rewinds and other edits",
    "rebuilt prefix": "where the system prompt or tools were rebuilt for a new prompt",
    "unexplained": "with no cause in the logs",
}


class Spending:
    """The frames of a profile. Dollars are those of the models that have a price.

    `about` has a row for each session, `limits` one for each of its limits, and `prices` one for each tier of
    each model. Only `of_logs` fills them.
    """

    def __init__(self, threads: Sequence[ThreadProfile]) -> None:
        self.threads = threads
        self.sessions = len({thread.session for thread in threads})
        self.about = typed_frame([], SESSION_COLUMNS)
        self.limits = typed_frame([], LIMIT_COLUMNS)
        self.prices = typed_frame([], PRICE_COLUMNS)

    @classmethod
    def of_logs(
        cls,
        logs: Sequence[LogProfile],
        folders: Sequence[str | None] = (),
        catalogue: Catalogue | None = None,
    ) -> "Spending":
        """Sessions that share a name are numbered. `catalogue` is the one that the logs were billed by."""
        named = dict(zip(distinct(log.threads[0].session for log in logs), logs, strict=True))
        spending = cls(
            [thread._replace(session=name) for name, log in named.items() for thread in log.threads]
        )
        about, limits = [], []
        for (name, log), folder in zip_longest(named.items(), folders):
            _, began, ended, project, outcome = log.info
            about.append([name, began, ended, project, folder, outcome, log.threads[0].format])
            limits += [[name, limit.window_minutes, limit.used, limit.added] for limit in log.limits]
        spending.about = typed_frame(about, SESSION_COLUMNS)
        spending.limits = typed_frame(limits, LIMIT_COLUMNS)
        if catalogue:
            spending.prices = typed_frame(list(dict.fromkeys(_price_rows(logs, catalogue))), PRICE_COLUMNS)
        return spending

    @cached_property
    def calls(self) -> pd.DataFrame:
        """`time` is in epoch seconds."""
        return self._frame(CallRow._fields, lambda thread: thread.calls).astype(
            {"time": "float64", "output_estimated": "boolean"}
        )

    @cached_property
    def session_frame(self) -> pd.DataFrame:
        """What is known of each session, with its totals, from the oldest to the latest."""
        about = self.about.set_index("session").sort_values("time", kind="stable")
        about = about.assign(time=as_times(about["time"]), ended=as_times(about["ended"]))
        totals = self._totals(self._call_figures, self.calls["session"])
        return about.assign(calls=self.calls["session"].value_counts()).join(totals)

    @cached_property
    def titles(self) -> dict[str, str]:
        """What each session is shown as, by its name."""
        about = self.about[["session", "time", "project"]].astype(object)
        rows = about.where(about.notna(), None).itertuples(index=False)
        return dict(zip(about["session"], distinct(session_title(*row) for row in rows), strict=True))

    @cached_property
    def misses(self) -> pd.DataFrame:
        misses = self._frame(Miss._fields, lambda thread: thread.misses)
        types = {"call": "int64", "idle_seconds": "float64", "tokens": "int64", "cost": "float64"}
        return self._dearest_first(misses.astype(types))

    @cached_property
    def items(self) -> pd.DataFrame:
        items = self.ranked_items.drop(columns="has_text")
        about = [_subject(opening) for opening in items.pop("opening").tolist()]
        return items.assign(about=about)

    @property
    def ranked_items(self) -> pd.DataFrame:
        """With each item's `opening`. One that `has_text` is in the log, even where its text is not kept."""
        return self._dearest_first(self._items)

    @cached_property
    def _items(self) -> pd.DataFrame:
        groups = [(thread, charged) for thread in self.threads for charged in thread.items]
        figures = np.concatenate([charged.figures for _, charged in groups])
        owners = pd.DataFrame(
            [(thread.session, thread.thread, charged.model) for thread, charged in groups],
            columns=["session", "thread", "model"],
        ).take(np.repeat(np.arange(len(groups)), [len(charged.figures) for _, charged in groups]))
        columns = zip(Part.__struct_fields__, *(charged.columns for _, charged in groups), strict=True)
        # pandas would copy every opening into its own string type, and few are ever shown.
        types: dict[str, Any] = {"opening": object, "size": "int64", "call": "int64"}
        parts = pd.DataFrame(
            {name: pd.Series([*chain(*parts)], dtype=types.get(name)) for name, *parts in columns}
        )
        items = pd.concat([owners.reset_index(drop=True), parts], axis=1).assign(
            sends=figures[:, 0].astype("int64"), tokens=figures[:, 1].astype("int64"), cost=figures[:, 2]
        )
        items["has_text"] = items["opening"].ne("")
        return items[(figures[:, 1] > 0) | (figures[:, 2] > 1e-9)]

    @cached_property
    def tokens(self) -> int:
        return int(self._items["tokens"].sum())

    @cached_property
    def cost(self) -> float:
        return float(self._items["cost"].sum(min_count=1))

    @property
    def priced(self) -> bool:
        return self.cost > 0

    @cached_property
    def unpriced(self) -> "pd.Series[int]":
        """The tokens of each model that has no price."""
        calls = self._call_figures[self._call_figures["cost"].isna()]
        return calls["tokens"].groupby(self.calls["model"]).sum().sort_values(ascending=False)

    @cached_property
    def measure(self) -> Literal["cost", "tokens"]:
        """What shares are of: dollars, unless those would leave out most of the work."""
        return "cost" if self.priced and 2 * self.unpriced.sum() <= self.tokens else "tokens"

    def by(self, key: By) -> pd.DataFrame:
        if key == "definition":
            return self.definitions
        if key in PERIODS:
            totals = self._totals(self._call_figures, self._periods(key).rename(key))
            return totals.loc[sorted(totals.index, key=lambda period: (period == NO_TIME, period))]
        return self._totals(self._items, self._keys(key).rename(key))

    def _keys(self, key: str) -> "pd.Series[str]":
        items = self._items
        if key in ("project", "folder"):
            return items["session"].map(self.about.set_index("session")[key]).fillna(f"(no {key})")
        if key == "tool":
            return items[key].fillna(NO_TOOL)
        if key == "thread":
            return items[key].where(items[key].eq(MAIN), items["session"] + ": " + items[key])
        return items[key]

    @cached_property
    def _call_figures(self) -> pd.DataFrame:
        calls = self.calls
        return pd.DataFrame({"tokens": calls["input_tokens"] + calls["output_tokens"], "cost": calls["cost"]})

    @cached_property
    def _days(self) -> "pd.Series[Any]":
        """Each call's local day. A call with no time takes that of its neighbour in the session."""
        sessions = self.calls["session"]
        times = self.calls["time"].groupby(sessions).ffill().groupby(sessions).bfill()
        return times.map(day_of, na_action="ignore")

    def _periods(self, period: str) -> "pd.Series[str]":
        """A week is named by its Monday."""
        names = {}
        for day in self._days.dropna().unique():
            monday = day - timedelta(days=day.weekday())
            names[day] = {"day": str(day), "week": str(monday), "month": f"{day:%Y-%m}"}[period]
        return self._days.map(lambda day: names.get(day, NO_TIME)).astype("str")

    @property
    def dates(self) -> tuple[date, date] | None:
        """The first and the last day with a call."""
        days = self._days.dropna()
        return (days.min(), days.max()) if len(days) else None

    @property
    def usual_period(self) -> Period | None:
        """The finest that gives a chart of a few dozen bars. None if the logs hold less than two days."""
        if not (dates := self.dates) or not (days := (dates[1] - dates[0]).days):
            return None
        if days < 45:
            return "day"
        return "week" if days < 400 else "month"

    def over_time(self, period: Period, most: int) -> pd.DataFrame:
        """The totals of each `period` and `project`. Beyond the `most` dearest, projects go together."""
        projects = (
            self.calls["session"].map(self.about.set_index("session")["project"]).fillna("(no project)")
        )
        if len(ranked := self.by("project").index) > most + 1:
            projects = projects.where(projects.isin(ranked[:most]), OTHERS)
        groups = self._call_figures.groupby(
            [self._periods(period).rename("period"), projects.rename("project")]
        )
        return groups.sum(min_count=1).reset_index()

    @property
    def limit_use(self) -> pd.DataFrame:
        """For each limit: its `latest` and `highest` share, and the most that one `session` added."""
        ended = self.limits["session"].map(self.about.set_index("session")["ended"])
        groups = self.limits.loc[ended.sort_values(na_position="first").index].groupby("window_minutes")
        return groups.agg(latest=("used", "last"), highest=("used", "max"), session=("added", "max"))

    @cached_property
    def definitions(self) -> pd.DataFrame:
        """The parts of the fixed prefix. `calls` is missing for a part that is neither a tool nor a skill."""
        rows = self._frame(DefinitionBill._fields, lambda thread: thread.definitions)
        rows = rows.astype({"size": "int64", "tokens": "int64", "cost": "float64"})
        totals, groups = self._totals(rows, rows["definition"]), rows.groupby("definition")
        offered = frozenset[str]().union(*(thread.offered for thread in self.threads))
        calls = pd.Series({name: self.uses[name] for name in offered}, dtype="Int64")
        about = {
            "size": groups["size"].median().round().astype("int64"),
            "sessions": groups["session"].nunique(),
            "calls": calls,
        }
        return pd.DataFrame({name: column.reindex(totals.index) for name, column in about.items()}).join(
            totals
        )

    @cached_property
    def uses(self) -> Counter[str]:
        """How often each tool was called and each skill was loaded, also in logs that do not list them."""
        total: Counter[str] = Counter()
        for thread in self.threads:
            total.update(thread.uses)
        return total

    @property
    def main_threads(self) -> list[ThreadProfile]:
        """One for each session, from the oldest to the latest."""
        return sorted((thread for thread in self.threads if thread.thread == MAIN), key=lambda one: one.ended)

    @cached_property
    def prefix_price(self) -> float:
        """Subagents are left out, since their prefix is another."""
        return float(pd.Series([thread.prefix_price for thread in self.main_threads]).sum(min_count=1))

    def of(self, format: str) -> "Spending":
        """The same for the logs of one program."""
        return Spending([thread for thread in self.threads if thread.format == format])

    @property
    def causes(self) -> pd.DataFrame:
        """The misses by cause."""
        return self._totals(self.misses, self.misses["cause"]).assign(
            number=self.misses["cause"].value_counts()
        )

    @property
    def repeats(self) -> pd.DataFrame:
        """The results that were read again, by how they repeat an earlier one."""
        repeated = self._items.dropna(subset="repeat")
        return self._totals(repeated, repeated["repeat"]).assign(number=repeated["repeat"].value_counts())

    def dearest(self, number: int) -> pd.DataFrame:
        """The single messages that cost most, leaving out output and the unlogged system part."""
        items = self._items[self._items["source"].ne(SYSTEM) | self._items["has_text"]]
        items = self._dearest_first(items[items["source"].ne(OUTPUT)]).head(number)
        return items.assign(about=items["opening"].map(_subject))

    def contexts(self, number: int) -> pd.DataFrame:
        """The main thread's calls in the dearest sessions, with the `cause` of each miss."""
        sessions, calls = self.by("session").index[:number], self.calls
        calls = calls[calls["session"].isin(sessions) & calls["thread"].eq(MAIN) & calls["purpose"].eq(AGENT)]
        keys = ["session", "thread", "call"]
        calls = calls.merge(self.misses[[*keys, "cause"]], on=keys, how="left")
        return calls.assign(place=sessions.get_indexer(pd.Index(calls["session"])))

    @cached_property
    def headline(self) -> list[str]:
        """A sentence on the three largest sources, and one each on cache misses and on unknown prices."""
        if not self.tokens:
            return ["These logs hold no tokens."]
        sentences = [self._main_sources()]
        if len(self.misses):
            sentences.append(self._missed())
        if self.priced and len(self.unpriced):
            sentences.append(
                f"The dollars leave out {joined(list(self.unpriced.index))}, with no known price."
            )
        return sentences

    def _main_sources(self) -> str:
        (first, most), *others = list(self.by("source")["share"].dropna().items())[:3]
        whole = "bill goes" if self.measure == "cost" else "tokens go"
        shares = [f"{percent(share)} to {source}" for source, share in others]
        return joined([f"{percent(most)} of the {whole} to {first}", *shares]) + "."

    def _missed(self) -> str:
        causes = self.causes
        total, largest = causes.sum(), causes.iloc[0]
        size, part = f"sent {rounded(total['tokens'])} tokens anew", rounded(largest["tokens"])
        if self.measure == "cost" and causes["cost"].notna().any():
            size = f"cost {dollars(total['cost'])}, {percent(total['share'])} of the bill"
            part = dollars(largest["cost"])
        why = f"{part} of that" if len(causes) > 1 else "all"
        misses = f"{len(self.misses):,} cache miss{'es' if len(self.misses) > 1 else ''}"
        return f"{misses} {size}, {why} {_CAUSES[causes.index[0]]}."

    @property
    def warnings(self) -> list[str]:
        if self.unpriced.empty:
            return []
        names, share = (
            ", ".join(self.unpriced.index),
            percent(self.unpriced.sum() / (self.tokens or math.nan)),
        )
        known = f" The rest cost {dollars(self.cost)}." if self.priced else ""
        option = shlex.quote(f"{self.unpriced.index[0]}:input=3,output=15")
        how = f"Give its prices, as in {option}; in Python, prices= takes a dict by model."
        return [f"{NO_PRICE} {names}, with {share} of the tokens.{known} {how}"]

    @property
    def estimated_output(self) -> str:
        """A sentence on where the logs gave no count of the output. Empty if they all did."""
        calls = self.calls
        if (estimated := calls[calls["output_estimated"].fillna(False).astype(bool)]).empty:
            return ""
        share = percent(estimated["output_tokens"].sum() / max(1, calls["output_tokens"].sum()))
        where = f"{len(estimated):,} of {count(len(calls), 'call')}"
        return (
            f"Output is estimated from the reply's text for {where} in "
            f"{count(estimated['session'].nunique(), 'session')}, whose logs give no count or only a "
            f"placeholder. That is {share} of the output, and it misses any reasoning that was not logged."
        )

    def _totals(self, rows: pd.DataFrame, keys: "pd.Series[Any]") -> pd.DataFrame:
        """A group's cost is that of its priced rows, and is unknown if it has none."""
        totals = rows[_FIGURES].groupby(keys, sort=False).sum(min_count=1)
        totals["share"] = totals[self.measure] / (getattr(self, self.measure) or math.nan)
        if len(self.unpriced):
            totals[UNPRICED] = rows["tokens"].where(rows["cost"].isna(), 0).groupby(keys).sum()
        return totals.sort_values("share", ascending=False, kind="stable")

    def _dearest_first(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.sort_values(self.measure, ascending=False, kind="stable", ignore_index=True)

    def _frame(self, columns: Sequence[str], rows: Callable[[ThreadProfile], Sequence[Any]]) -> pd.DataFrame:
        named = [(thread.session, thread.thread, *row) for thread in self.threads for row in rows(thread)]
        return pd.DataFrame(named, columns=["session", "thread", *columns])


class SavedSpending(Spending):
    """The same from the frames that a file holds, in place of the threads that they were made from."""

    def __init__(self, frames: Mapping[str, pd.DataFrame], prefix_price: float) -> None:
        super().__init__([])
        self.about, self.limits, self.prices = frames["sessions"], frames["limits"], frames["prices"]
        self.calls, self.misses, self.sessions = frames["calls"], frames["misses"], len(self.about)
        self._items = frames["items"].assign(opening="")
        self.definitions = frames["by_definition"].set_index("definition")
        if self.unpriced.empty:
            del self.definitions[UNPRICED]
        self.prefix_price = prefix_price


def _price_rows(logs: Sequence[LogProfile], catalogue: Catalogue) -> Iterator[tuple[Any, ...]]:
    for model, is_main in sorted({(model, model in log.main_models) for log in logs for model in log.models}):
        if tariff := catalogue.tariff(model, main=is_main):
            for above, prices in {0: tariff.prices, **tariff.above}.items():
                yield model, above, *(getattr(prices, rate) for rate in _RATES), tariff.source


def _subject(opening: str) -> str:
    """The file or command of a call, or else how the text begins."""
    return found[1] if (found := _SUBJECT.search(opening)) else opening
