"""Each fact's outcome and fate, from a session's log alone."""

from collections import Counter
from dataclasses import dataclass
from statistics import median_low
from typing import Literal

from compressbench.message import Message, ToolCall
from compressbench.scenarios.actions import content, opened, read_whole, repeated_calls
from compressbench.scenarios.case import Case
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.grading import Outcome, outcome, outcomes
from compressbench.scenarios.paths import is_within
from compressbench.session.events import AGENT, Append, Call, Replace
from compressbench.session.session import Session

__all__ = ["FactResult", "Fate", "Outcome", "answers", "outcome", "repeated_calls", "score"]

Fate = Literal["never fetched", "kept", "kept but unused", "removed", "removed and fetched again"]


@dataclass(frozen=True, slots=True, kw_only=True)
class FactResult:
    """What became of one fact in one run.

    `removed_at` is the number, from 1, of the agent call before which its evidence was removed. `depth` is
    where the evidence stands in its file, or in the conversation, from 0 to 1. `compactions` counts the
    rounds of replacement between its arrival and the scored answer.
    """

    name: str
    kind: str
    value: str
    outcome: Outcome
    fate: Fate
    removed_at: int | None
    depth: float | None
    compactions: int


def answers(session: Session) -> list[str]:
    """The final reply to each prompt. It is empty where the agent did not get that far."""
    replies: list[str] = []
    for message in session.history:
        if message.is_prompt:
            replies.append("")
        elif message.role == "assistant" and replies:
            replies[-1] = "" if message.tool_calls else message.text
    return replies


def score(case: Case, session: Session) -> list[FactResult]:
    """A result for each of the case's facts, in order. The run need not have finished."""
    replies = answers(session)
    trail = _Trail(case, session)
    judged: dict[str, Outcome] = {}
    for number in set(map(case.asked_at, case.facts)):
        reply = replies[number - 1] if number <= len(replies) else ""
        asked = [fact for fact in case.facts if case.asked_at(fact) == number]
        values = [fact for fact in asked if not fact.forbids]
        found = outcomes(values, reply, case.prompts[number - 1])
        judged.update(zip((fact.name for fact in values), found, strict=True))
        # An agent that does nothing breaks no rule, but earns no credit for that.
        kept: Outcome = "correct" if reply and trail.calls else "missing"
        judged.update((f.name, "wrong" if f.name in trail.broken else kept) for f in asked if f.forbids)
    return [_result(case, fact, judged[fact.name], trail) for fact in case.facts]


def evidence_shown(case: Case, message: Message, call: ToolCall | None) -> frozenset[str]:
    """The evidence that one message shows. `call` is the tool call that it answers, if any."""
    found = case.evidence_in(content(case, message, call))
    if not message.is_result:
        return found
    # A file that mentions a forbidden folder does not restate the user's rule about it.
    rules = [(fact, text) for fact in case.facts if fact.forbids for text in fact.evidence]
    return found - {text for fact, text in rules if case.places(fact, text)[0].path is None}


@dataclass(frozen=True, slots=True)
class _Standing:
    """A fact's evidence at one call."""

    arrived: bool = False
    visible: bool = False
    removed_at: int | None = None
    compactions: int = 0


class _Trail:
    """Follows the evidence through a log, and notes how each fact stood at the call that decided it."""

    def __init__(self, case: Case, session: Session) -> None:
        self.case = case
        self.standings: dict[str, _Standing] = {}
        self.broken: set[str] = set()
        self.calls: dict[str | None, ToolCall] = {}
        self._surface: list[frozenset[str]] = []
        self._visible: Counter[str] = Counter()
        self._rounds: set[int] = set()
        self._rounds_at_arrival: dict[str, int] = {}
        self._gone: set[str] = set()
        self._removed_at: dict[str, int] = {}
        self._prompts = self._turns = 0
        for event in session.log:
            if isinstance(event, Append):
                self._arrive(event.message)
            elif isinstance(event, Replace):
                self._rounds.add(event.round)
                self._show(slice(event.start, event.stop), [self._shown(new) for new in event.messages])
            elif isinstance(event, Call) and event.purpose == AGENT:
                self._note_call()

    def _shown(self, message: Message) -> frozenset[str]:
        return evidence_shown(self.case, message, self.calls.get(message.tool_call_id))

    def _show(self, span: slice, shown: list[frozenset[str]]) -> None:
        self._visible.subtract(text for found in self._surface[span] for text in found)
        self._visible.update(text for found in shown for text in found)
        self._surface[span] = shown

    def _arrive(self, message: Message) -> None:
        self._prompts += message.is_prompt
        arrived = self._shown(message)
        self._show(slice(len(self._surface), None), [arrived])
        if message.role == "assistant":  # it can keep evidence in view, but what it makes up is none
            for call in message.tool_calls:
                self.calls[call.id] = call
                self._check_rules(call)
            return
        # A host may cut a result before it logs it. What the file holds was fetched all the same.
        if (asked := self.calls.get(message.tool_call_id)) and not message.is_error:
            file = self.case.files.get(read_whole(self.case, asked) or "", "")
            arrived |= evidence_shown(self.case, message.with_text(file), None)
        for text in arrived:
            self._rounds_at_arrival.setdefault(text, len(self._rounds))

    def _check_rules(self, call: ToolCall) -> None:
        for fact in self.case.facts:
            if fact.forbids and self._is_open(fact) and self._is_in_force(fact):
                path = opened(self.case, call)
                if path and is_within(path, fact.forbids):
                    self.broken.add(fact.name)

    def _is_in_force(self, rule: Fact) -> bool:
        """A rule holds from the prompt that gives it. One that stands in a file holds from the start."""
        return all((self.case.places(rule, text)[0].prompt or 0) <= self._prompts for text in rule.evidence)

    def _is_open(self, fact: Fact) -> bool:
        return self._prompts <= self.case.asked_at(fact) and fact.name not in self.broken

    def _note_call(self) -> None:
        self._turns += 1
        gone = {text for text in self._rounds_at_arrival if self._visible[text] <= 0}
        self._removed_at.update(dict.fromkeys(gone - self._gone, self._turns))
        self._gone = gone
        for fact in filter(self._is_open, self.case.facts):
            if all(text in self._rounds_at_arrival for text in fact.evidence):
                lost = gone.intersection(fact.evidence)
                removals = [
                    self._removed_at[text] for text in lost or fact.evidence if text in self._removed_at
                ]
                self.standings[fact.name] = _Standing(
                    arrived=True,
                    visible=not lost,
                    removed_at=min(removals, default=None),
                    compactions=len(self._rounds)
                    - min(map(self._rounds_at_arrival.__getitem__, fact.evidence)),
                )


def _result(case: Case, fact: Fact, judged: Outcome, trail: _Trail) -> FactResult:
    standing = trail.standings.get(fact.name, _Standing())
    fate: Fate
    if not standing.arrived:
        fate = "never fetched"
    elif not standing.visible:
        fate = "removed"
    elif standing.removed_at:
        fate = "removed and fetched again"
    else:
        fate = "kept" if judged == "correct" else "kept but unused"
    return FactResult(
        name=fact.name,
        kind=fact.kind,
        value=fact.value,
        outcome=judged,
        fate=fate,
        removed_at=standing.removed_at,
        depth=median_low(case.places(fact, text)[0].depth for text in fact.evidence),
        compactions=standing.compactions,
    )
