"""Where the money of some logs went: frames made from their threads' bills, and a headline."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from compressbench.analysis.definitions import DefinitionBill
from compressbench.analysis.lifetimes import OUTPUT, SYSTEM, CallRow, Miss, Part
from compressbench.analysis.log_profile import MAIN, LogProfile, ThreadProfile
from compressbench.analysis.wording import dollars, percent, rounded
from compressbench.session.events import AGENT
from compressbench.text import distinct

By = Literal["source", "tool", "session", "thread", "model", "definition"]

NO_TOOL = "(no tool)"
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
    """The frames of a profile. Shares are of the cost or, where a price is unknown, of the tokens."""

    def __init__(self, threads: Sequence[ThreadProfile]) -> None:
        self.threads = threads
        self.sessions = len({thread.session for thread in threads})

    @classmethod
    def of_logs(cls, logs: Sequence[LogProfile]) -> "Spending":
        """Sessions that share a name are numbered."""
        names = distinct(log.threads[0].session for log in logs)
        named = zip(names, logs, strict=True)
        return cls([thread._replace(session=name) for name, log in named for thread in log.threads])

    @cached_property
    def calls(self) -> pd.DataFrame:
        return self._frame(CallRow._fields, lambda thread: thread.calls)

    @cached_property
    def misses(self) -> pd.DataFrame:
        misses = self._frame(Miss._fields, lambda thread: thread.misses)
        types = {"call": "int64", "idle_seconds": "float64", "tokens": "int64", "cost": "float64"}
        return self._dearest_first(misses.astype(types))

    @cached_property
    def items(self) -> pd.DataFrame:
        items = self._dearest_first(self._items)
        about = [_subject(opening) for opening in items.pop("opening").tolist()]
        return items.assign(about=about)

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
        return items[(figures[:, 1] > 0) | (figures[:, 2] > 1e-9)]

    @cached_property
    def tokens(self) -> int:
        return int(self._items["tokens"].sum())

    @cached_property
    def cost(self) -> float:
        return float(self._items["cost"].sum(skipna=False))

    @property
    def priced(self) -> bool:
        return self.cost > 0

    @property
    def _measure(self) -> Literal["cost", "tokens"]:
        return "cost" if self.priced else "tokens"

    def by(self, key: By) -> pd.DataFrame:
        if key == "definition":
            return self.definitions
        items = self._items
        keys = items[key]
        if key == "tool":
            keys = keys.fillna(NO_TOOL)
        elif key == "thread":
            keys = keys.where(keys.eq(MAIN), items["session"] + ": " + keys).rename(key)
        return self._totals(items, keys)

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

    @property
    def prefix_price(self) -> float:
        """Subagents are left out, since their prefix is another."""
        return sum(thread.prefix_price for thread in self.main_threads)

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
        items = self._items[self._items["source"].ne(SYSTEM) | self._items["opening"].ne("")]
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
        """A sentence on the three largest sources, and one on cache misses if there were any."""
        if not self.tokens:
            return ["These logs hold no tokens."]
        (first, most), *others = list(self.by("source")["share"].items())[:3]
        opening = f"{percent(most)} of the {'bill goes' if self.priced else 'tokens go'} to {first}"
        *firsts, last = opening, *(f"{percent(share)} to {source}" for source, share in others)
        sources = f"{', '.join(firsts)} and {last}." if firsts else f"{last}."
        if (causes := self.causes).empty:
            return [sources]
        cause, total = causes.iloc[0], causes.sum()
        paid = f"cost {dollars(total['cost'])}, {percent(total['share'])} of the bill"
        size = paid if self.priced else f"sent {rounded(total['tokens'])} tokens anew"
        part = dollars(cause["cost"]) if self.priced else rounded(cause["tokens"])
        why = f"{f'{part} of that' if len(causes) > 1 else 'all'} {_CAUSES[causes.index[0]]}"
        misses = f"{len(self.misses):,} cache miss{'es' if len(self.misses) > 1 else ''}"
        return [sources, f"{misses} {size}, {why}."]

    @property
    def warnings(self) -> list[str]:
        models = self.by("model")
        if (unpriced := models[models["cost"].isna()]).empty:
            return []
        names, share = ", ".join(unpriced.index), percent(unpriced["share"].sum())
        known = f" The rest cost {dollars(models['cost'].sum())}." if len(unpriced) < len(models) else ""
        return [f"No price is known for {names}, with {share} of the tokens.{known} Pass prices."]

    def _totals(self, rows: pd.DataFrame, keys: "pd.Series[Any]") -> pd.DataFrame:
        """A sum with an unknown part is unknown."""
        totals = rows[_FIGURES].assign(unknown=rows["cost"].isna()).groupby(keys, sort=False).sum()
        totals["cost"] = totals["cost"].mask(totals.pop("unknown") > 0)
        totals["share"] = totals[self._measure] / (getattr(self, self._measure) or math.nan)
        return totals.sort_values("share", ascending=False, kind="stable")

    def _dearest_first(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.sort_values(self._measure, ascending=False, kind="stable", ignore_index=True)

    def _frame(self, columns: Sequence[str], rows: Callable[[ThreadProfile], Sequence[Any]]) -> pd.DataFrame:
        named = [(thread.session, thread.thread, *row) for thread in self.threads for row in rows(thread)]
        return pd.DataFrame(named, columns=["session", "thread", *columns])


def _subject(opening: str) -> str:
    """The file or command of a call, or else how the text begins."""
    return found[1] if (found := _SUBJECT.search(opening)) else opening
