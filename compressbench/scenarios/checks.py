"""`Check`: the seam through which a finished run is scored."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Protocol

from compressbench.scenarios.case import Case
from compressbench.session.session import Session


@dataclass(frozen=True, kw_only=True)
class Reread:
    """A message of so many `tokens`, fetched again for a thread's `first_call` and held to `last_call`."""

    first_call: int
    last_call: int
    tokens: int


@dataclass(kw_only=True)
class FactRecord:
    """How one fact came out in one run, and what became of its evidence. Reports and stores hold these.

    `removed_at` is the number, from 1, of the agent call before which its evidence was removed. `depth` is
    where the evidence stands in its file, or in the conversation, from 0 to 1. `compactions` counts the
    rounds of replacement between its arrival and the scored answer. In a replay, `thread` is 0 or a
    subagent's number, and `tool` supplied the fact, unless the user or the harness did. A lost fact has
    a `reread`, unless that of another brings it back too.
    """

    fact: str
    kind: str
    value: str | None
    outcome: str
    fate: str | None
    removed_at: int | None = None
    depth: float | None = None
    compactions: int | None = None
    thread: int | None = None
    tool: str | None = None
    reread: Reread | None = None


@dataclass(frozen=True, kw_only=True)
class RunView:
    """A finished run as a check sees it. `answers` has the reply to each prompt; a replay has no `case`."""

    session: Session
    case: Case | None
    answers: list[str]


class Check(Protocol):
    def score(self, run: RunView) -> list[FactRecord] | Awaitable[list[FactRecord]]:
        """The same facts, in the same order, for every side of a pair."""
