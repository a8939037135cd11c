"""The check of a case's facts: each one's outcome and fate, from a session's log alone."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Literal

from compressbench.facts.fact import Evidence, Fact
from compressbench.facts.grading import Outcome, outcomes, plain_outcomes, without_thinking
from compressbench.facts.matching import fold
from compressbench.facts.pasting import without_pastes
from compressbench.facts.record import ContextPart, FactRecord, part_of
from compressbench.message import Message, ToolCall
from compressbench.paths import is_absolute, is_within, split
from compressbench.scenarios.case import Case
from compressbench.scenarios.checks import RunView
from compressbench.session.events import Append, Replace
from compressbench.session.session import Moment, Session
from compressbench.wire.content import json_object

Fate = Literal["never fetched", "kept", "kept but unused", "removed", "removed and fetched again"]

_GREP_PLACE = re.compile(r"^[^\n:]*+:\d+: ", re.MULTILINE)


@dataclass(frozen=True)
class CaseFacts:
    """Scores the facts of a case. An agent with file tools of its own overrides `content` and `path`."""

    case: Case

    def score(self, run: RunView) -> list[FactRecord]:
        """A record for each fact, in order. The run need not have finished."""
        case, evidence = self.case, _EvidenceLog(self, run.session)
        judged: dict[str, Outcome] = {}
        for number in set(map(case.asked_at, case.facts)):
            reply = run.answers[number - 1] if number <= len(run.answers) else ""
            asked = [fact for fact in case.facts if case.asked_at(fact) == number]
            values = [fact for fact in asked if not fact.forbids]
            found = outcomes(values, reply, case.task[number - 1], [*case.files.values()])
            judged.update(zip((fact.name for fact in values), found, strict=True))
            # An agent that does nothing breaks no rule, but earns no credit for that.
            kept: Outcome = "correct" if reply and evidence.calls else "missing"
            judged.update(
                (f.name, "wrong" if f.name in evidence.broken else kept) for f in asked if f.forbids
            )
        return [_record(case, fact, judged[fact.name], evidence) for fact in case.facts]

    def content(self, result: str, call: ToolCall) -> str:
        """The part of a tool's result in which evidence counts: no file listing and no line number."""
        if not self.case.has_file_tools:
            return result
        if call.name == self.case.tool_names["list"]:
            return ""
        return _GREP_PLACE.sub("", result) if call.name == self.case.tool_names["grep"] else result

    def path(self, call: ToolCall) -> object:
        """The call's argument that names a file or folder."""
        return arguments(call).get("path")

    def shown(self, message: Message, call: ToolCall | None) -> frozenset[Evidence]:
        """The evidence that one message shows. `call` is the tool call that it answers, if any."""
        case = self.case
        text = "" if message.is_error else self.content(message.text, call) if call else message.text
        found = case.evidence_in(text)
        if not message.is_result:
            return found
        # A file that mentions a forbidden folder does not restate the user's rule about it.
        rules = [(fact, one) for fact in case.facts if fact.forbids for one in case.evidence(fact)]
        return found - {one for fact, one in rules if case.places(fact, one)[0].path is None}

    def opened(self, call: ToolCall) -> str | None:
        """The file or folder whose text this call asks for, relative to the case's folder."""
        names = self.case.tool_names
        if call.name not in (names["read"], names["grep"]) or not isinstance(path := self.path(call), str):
            return None
        parts = split(posixpath.normpath("/".join(split(path))))
        if not is_absolute(path):
            return "/".join(parts)
        # An agent's copy of the folder may be anywhere, so take the longest ending that the case knows.
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((end for end in endings if any(is_within(file, end) for file in self.case.files)), None)

    def read_whole(self, call: ToolCall) -> str | None:
        """The file that this call asks for in full, if any."""
        if call.name != self.case.tool_names["read"] or {"offset", "limit"} & arguments(call).keys():
            return None
        return self.opened(call)


def answers(session: Session) -> list[str]:
    """The final reply to each prompt. It is empty where the agent did not get that far."""
    replies: list[str] = []
    for message in session.history:
        if message.is_prompt:
            replies.append("")
        elif message.role == "assistant" and replies:
            replies[-1] = "" if message.tool_calls else message.text
    return replies


def unpasted(case: Case, replies: list[str]) -> dict[int, str]:
    """What is left of each scored answer that pastes a file. A report has no files to tell that by."""
    left = {}
    for number, reply in enumerate(replies, 1):
        facts = [fact for fact in case.facts if case.asked_at(fact) == number and not fact.forbids]
        text, names = without_thinking(fold(reply)), tuple(f"{fold(fact.name)}:" for fact in facts)
        if not facts or all(ln.startswith(names) for ln in text.split("\n")) or plain_outcomes(facts, text):
            continue  # these need no search of the files
        if (rest := without_pastes(text, [*case.files.values()], facts)) != text:
            left[number] = rest
    return left


def repeated_calls(session: Session) -> int:
    """How often the agent made a call again after its result had been compressed."""
    requests: dict[str | None, str] = {}
    answered: dict[Message, str] = {}
    intact: Counter[str] = Counter()
    repeats = 0
    for moment in session.timeline():
        if isinstance(event := moment.event, Replace):
            removed = (session.nodes[node] for node in moment.removed)
            intact.subtract(answered[gone] for gone in removed if gone in answered)
            intact.update(answered[back] for back in event.messages if back in answered)
        elif isinstance(event, Append):
            message = event.message
            for call in message.tool_calls:
                request = requests[call.id] = _request(call)
                repeats += request in intact and intact[request] <= 0
            if message.tool_call_id in requests and not message.is_error:
                answered[message] = requests[message.tool_call_id]
                intact[answered[message]] += 1
    return repeats


def _request(call: ToolCall) -> str:
    """The same for calls that differ only in spacing, order of arguments or the spelling of a path."""
    given = {
        name: split(value) if name.endswith("path") and isinstance(value, str) else value
        for name, value in arguments(call).items()
    }
    return repr((call.name, sorted(given.items()) or call.arguments.strip()))


def arguments(call: ToolCall) -> dict[str, Any]:
    """Those that are not null, or none where the call is malformed."""
    return {key: value for key, value in (json_object(call.arguments) or {}).items() if value is not None}


@dataclass(frozen=True, slots=True)
class _State:
    """A fact's evidence at one call."""

    arrived: bool = False
    visible: bool = False
    removed_at: int | None = None
    compactions: int = 0
    part: ContextPart | None = None


class _EvidenceLog:
    """Follows the evidence through a session, and notes each fact's state at the call that decided it."""

    def __init__(self, check: CaseFacts, session: Session) -> None:
        self.check, self.case = check, check.case
        self.states: dict[str, _State] = {}
        self.broken: set[str] = set()
        self.calls: dict[str | None, ToolCall] = {}
        self._shown: list[frozenset[Evidence]] = []  # by node
        self._visible: Counter[Evidence] = Counter()
        self._rounds: set[int] = set()
        self._rounds_at_arrival: dict[Evidence, int] = {}
        self._parts: dict[Evidence, ContextPart] = {}  # in order of arrival
        self._gone: set[Evidence] = set()
        self._removed_at: dict[Evidence, int] = {}
        self._prompts = 0
        for moment in session.timeline():
            self._follow(moment, session.nodes)
            if isinstance(moment.event, Append):
                self._arrive(moment.event.message, self._shown[-1])
            elif isinstance(moment.event, Replace):
                self._rounds.add(moment.event.round)
            elif moment.call:
                self._note_call(moment.turn)

    def _follow(self, moment: Moment, nodes: list[Message]) -> None:
        for node in moment.added:
            self._shown.append(self.check.shown(nodes[node], self.calls.get(nodes[node].tool_call_id)))
            self._visible.update(self._shown[node])
        for node in moment.removed:
            self._visible.subtract(self._shown[node])

    def _arrive(self, message: Message, arrived: frozenset[Evidence]) -> None:
        self._prompts += message.is_prompt
        if message.role == "assistant":  # it can keep evidence in view, but what it makes up is none
            for call in message.tool_calls:
                self.calls[call.id] = call
                self._check_rules(call)
            return
        # An agent's runtime may cut a result before it logs it. What the file holds was fetched all the same.
        if (asked := self.calls.get(message.tool_call_id)) and not message.is_error:
            file = self.case.files.get(self.check.read_whole(asked) or "", "")
            arrived |= self.check.shown(message.with_text(file), None)
        for text in arrived:
            self._rounds_at_arrival.setdefault(text, len(self._rounds))
            self._parts.setdefault(text, part_of(message))

    def _check_rules(self, call: ToolCall) -> None:
        for fact in self.case.facts:
            if fact.forbids and self._is_open(fact) and self._is_in_force(fact):
                path = self.check.opened(call)
                if path and is_within(path, fact.forbids):
                    self.broken.add(fact.name)

    def _is_in_force(self, rule: Fact) -> bool:
        """A rule holds from the prompt that gives it. One that stands in a file holds from the start."""
        places = (self.case.places(rule, one)[0] for one in self.case.evidence(rule))
        return all((place.prompt or 0) <= self._prompts for place in places)

    def _is_open(self, fact: Fact) -> bool:
        return self._prompts <= self.case.asked_at(fact) and fact.name not in self.broken

    def _note_call(self, turn: int) -> None:
        gone = {text for text in self._rounds_at_arrival if self._visible[text] <= 0}
        self._removed_at.update(dict.fromkeys(gone - self._gone, turn))
        self._gone = gone
        for fact in filter(self._is_open, self.case.facts):
            needed = self.case.evidence(fact)
            if all(text in self._rounds_at_arrival for text in needed):
                lost = gone.intersection(needed)
                removals = [self._removed_at[text] for text in lost or needed if text in self._removed_at]
                self.states[fact.name] = _State(
                    arrived=True,
                    visible=not lost,
                    removed_at=min(removals, default=None),
                    compactions=len(self._rounds) - min(map(self._rounds_at_arrival.__getitem__, needed)),
                    part=next(part for text, part in self._parts.items() if text in needed),
                )


def _record(case: Case, fact: Fact, judged: Outcome, evidence: _EvidenceLog) -> FactRecord:
    state = evidence.states.get(fact.name, _State())
    fate: Fate
    depths = [place.depth for one in case.evidence(fact) for place in case.places(fact, one)[:1]]
    if not state.arrived:
        fate = "never fetched"
    elif not state.visible:
        fate = "removed"
    elif state.removed_at:
        fate = "removed and fetched again"
    else:
        fate = "kept" if judged == "correct" else "kept but unused"
    return FactRecord(
        fact=fact.name,
        kind=fact.kind,
        value=fact.value,
        outcome=judged,
        fate=fate,
        removed_at=state.removed_at,
        depth=median_low(depths) if depths else None,
        compactions=state.compactions,
        part=state.part,
    )
