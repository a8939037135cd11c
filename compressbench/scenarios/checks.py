"""`Check`, which scores a finished run, and a user's function as a check."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Protocol

from compressbench.errors import ConfigError
from compressbench.facts.record import FactRecord as FactRecord
from compressbench.scenarios.case import Case
from compressbench.scenarios.tools import Function, name_of
from compressbench.session.session import Session

CHECK = "check"
"""The `kind` of a score that a user's check gave."""


@dataclass(frozen=True, kw_only=True)
class RunView:
    """A finished run as a check sees it. `answers` has the reply to each prompt; a replay has no `case`.

    `call` runs users' code on the run's own thread. `ask(model, request)` makes a judge's call.
    `restated` has, by the prompt's number, each answer that its model was asked to put into the form.
    """

    session: Session
    case: Case | None
    answers: list[str]
    restated: Mapping[int, str] = field(default_factory=dict, repr=False)
    call: Callable[[Function], Awaitable[Any]] | None = field(default=None, repr=False)
    ask: Callable[..., Awaitable[str]] | None = field(default=None, repr=False)

    @property
    def answer(self) -> str:
        """The reply to the last prompt."""
        return self.answers[-1] if self.answers else ""

    @property
    def tools(self) -> dict[str, Function]:
        """This run's own tools by name, through which a check can look at their state."""
        tools = self.case.tools if self.case else ()
        return {} if callable(tools) else {name_of(tool): tool for tool in tools}


class Check(Protocol):
    def score(self, run: RunView) -> list[FactRecord] | Awaitable[list[FactRecord]]:
        """The same facts, in the same order, for every side of a pair."""


@dataclass(frozen=True)
class FunctionCheck:
    """A user's function, which gives a bool, a score from 0 to 1, or a dict of them by name."""

    function: Function

    async def score(self, run: RunView) -> list[FactRecord]:
        assert run.call
        given = await run.call(partial(self.function, run))
        if not (isinstance(given, Mapping) and given):
            name = name_of(self.function)
            given = {CHECK if "<" in name else name: given}  # a lambda has no name
        scores = {name: await one if inspect.isawaitable(one) else one for name, one in given.items()}
        return [scored(str(name), CHECK, scores[name]) for name in sorted(scores, key=str)]


def scored(name: str, kind: str, score: Any) -> FactRecord:
    score = score.item() if getattr(score, "shape", None) == () else score  # NumPy's bool is no number
    if not (isinstance(score, Real) and 0 <= float(score) <= 1):
        shown = repr(score) if isinstance(score, Real | None) else f"a {type(score).__name__}"
        raise ConfigError(f"a check must give a bool, a score from 0 to 1, or a dict of them, not {shown}")
    outcome = {0.0: "wrong", 1.0: "correct"}.get(float(score), "partial")
    return FactRecord(fact=name, kind=kind, value=None, outcome=outcome, fate=None, score=float(score))
