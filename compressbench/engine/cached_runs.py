"""A log's replayed runs, kept between studies."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compressbench.engine.bill import UNNAMED
from compressbench.engine.records import Run, Section
from compressbench.engine.side import Side
from compressbench.fingerprint import fingerprint
from compressbench.logs.cache import LogCache
from compressbench.pricing.prices import Catalogue
from compressbench.reducers.base import nested

_OWN_MODULES = ("base", "cache_aware", "compact", "masking", "simple", "wrappers")


@dataclass
class _CachedRun:
    """`prices` stands for the list prices of the run's models, by which a reducer may have decided."""

    run: Run
    notes: list[str]
    prices: str


def is_self_contained(side: Side) -> bool:
    """Whether only this library's code decides its runs: no user's function, other package or model."""
    modules = {type(part).__module__ for part in nested(side.reducer)} if side.reducer else set()
    has_function = side.reducer and any(hasattr(part, "function") for part in nested(side.reducer))
    own = {f"compressbench.reducers.{name}" for name in _OWN_MODULES}
    own |= {"compressbench.harnesses.claude_code", "compressbench.harnesses.compaction"}
    return modules <= own and not has_function and not side.models()


def entry_names(section: Section, sides: Sequence[Side]) -> dict[str, str]:
    """For each side whose runs may be kept, the name that they are kept under."""
    return {
        record.name: fingerprint("run", section.fingerprint, record.fingerprint)
        for record, side in zip(section.sides, sides, strict=True)
        if is_self_contained(side)
    }


@dataclass(frozen=True)
class CachedRuns:
    """One log's runs. `names` is from `entry_names`, and `list_prices` has no price of the user's."""

    cache: LogCache
    names: Mapping[str, str]
    list_prices: Catalogue

    @property
    def missing(self) -> int:
        return sum(not self.cache.has(name) for name in self.names.values())

    def load(self, repetition: int) -> tuple[list[Run], list[str]]:
        """The runs that are kept, and the notes on their log."""
        runs: list[Run] = []
        notes: list[str] = []
        for side, name in self.names.items():
            entry = self.cache.get(name, _CachedRun)
            if entry and entry.prices == self._prices(entry.run):
                _share(entry.run, runs[0] if runs else entry.run)
                runs.append(replace(entry.run, side=side, repetition=repetition))
                notes = entry.notes
        return runs, notes

    def save(self, run: Run, notes: list[str], consulted: Sequence[Path]) -> None:
        if run.side in self.names and run.status == "completed":
            self.cache.put(self.names[run.side], _CachedRun(run, notes, self._prices(run)), consulted)

    def _prices(self, run: Run) -> str:
        return self.list_prices.digest({step.model or UNNAMED for step in run.steps})


def _share(run: Run, first: Run) -> None:
    """Keep one copy of what sides and steps have in common, as runs that were just played do."""
    if len(run.facts) == len(first.facts):
        run.facts = [
            theirs if ours == theirs else ours for ours, theirs in zip(run.facts, first.facts, strict=True)
        ]
    for fact in run.facts:
        fact.kind, fact.outcome = sys.intern(fact.kind), sys.intern(fact.outcome)
        fact.fate, fact.tool = fact.fate and sys.intern(fact.fate), fact.tool and sys.intern(fact.tool)
    for step in run.steps:
        step.purpose, step.model = sys.intern(step.purpose), step.model and sys.intern(step.model)
