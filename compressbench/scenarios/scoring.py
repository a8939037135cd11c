"""The check of a case's facts: each one's outcome and fate, from a session's log alone."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

from compressbench.facts.fact import Evidence, Fact
from compressbench.facts.grading import Outcome, outcomes
from compressbench.facts.record import FactRecord, part_of
from compressbench.facts.tracker import Presence, Tracker
from compressbench.message import Message, ToolCall
from compressbench.paths import is_absolute, is_within, split
from compressbench.scenarios.case import Case
from compressbench.scenarios.checks import RunView
from compressbench.session.events import Append, Replace
from compressbench.session.session import Session
from compressbench.wire.content import json_object

_GREP_PLACE = re.compile(r"^[^\n:]*+:\d+: ", re.MULTILINE)


@dataclass(frozen=True)
class CaseFacts:
    """Scores the facts of a case. An agent with file tools of its own overrides `content` and `path`."""

    case: Case

    def score(self, run: RunView) -> list[FactRecord]:
        """A record for each fact, in order. The run need not have finished."""
        case = self.case.with_coined(self._replies(run.session))
        log = _CaseLog(replace(self, case=case), run.session)
        judged: dict[str, Outcome] = {}
        for number in set(map(case.asked_at, case.facts)):
            reply = run.answers[number - 1] if number <= len(run.answers) else ""
            values = case.values_asked_at(number)
            found = outcomes(
                values, reply, case.task[number - 1], [*case.files.values()], run.restated.get(number, "")
            )
            judged.update(zip((fact.name for fact in values), found, strict=True))
        for rule in case.facts:
            if rule.forbids:
                judged[rule.name] = _rule_outcome(rule, case.asked_at(rule), run.answers, log)
        return [log.record(fact, judged[fact.name]) for fact in case.facts]

    def _replies(self, session: Session) -> list[str]:
        """For each prompt, all the text that the agent wrote in reply, beside its tool calls too."""
        replies: list[str] = []
        for message in session.history:
            if self.is_next_prompt(message, len(replies)):
                replies.append("")
            elif message.role == "assistant" and replies:
                replies[-1] += f"{message.text}\n"
        return replies

    def is_next_prompt(self, message: Message, asked: int) -> bool:
        """Whether this message is the case's next prompt, after `asked` of them."""
        return message.is_prompt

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


def _rule_outcome(rule: Fact, asked_at: int, replies: list[str], log: "_CaseLog") -> Outcome:
    if rule.name in log.broken_at:
        return "wrong"
    # An agent that does nothing breaks no rule, but earns no credit for that.
    has_answered = asked_at <= len(replies) and replies[asked_at - 1]
    return "correct" if has_answered and log.calls else "missing"


def answers(session: Session) -> list[str]:
    """The final reply to each prompt. It is empty where the agent did not get that far."""
    replies: list[str] = []
    for message in session.history:
        if message.is_prompt:
            replies.append("")
        elif message.role == "assistant" and replies:
            replies[-1] = "" if message.tool_calls else message.text
    return replies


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


class _CaseLog:
    """One session, read for a case: which nodes show each piece of evidence, and which rules were broken."""

    def __init__(self, check: CaseFacts, session: Session) -> None:
        self._check, self._case, self._nodes = check, check.case, session.nodes
        self._tracker = Tracker(session)
        self.calls: dict[str | None, ToolCall] = {}
        self.broken_at: dict[str, int] = {}  # by a rule's name, the call whose reply broke it
        self._holders: defaultdict[Evidence, list[int]] = defaultdict(list)
        self._source: dict[Evidence, int] = {}  # the node with which it first came
        self._prompts: list[int] = []  # for each prompt, the first call that saw it
        self._last_call = session.turns
        self._coined = {one for fact in self._case.facts if fact.coined_at for one in fact.labelled}
        for node, message in enumerate(session.nodes):
            shown = check.shown(message, self.calls.get(message.tool_call_id))
            for evidence in shown:
                self._holders[evidence].append(node)
            if node not in self._tracker.replaced:
                self._arrive(node, message, shown)

    def _arrive(self, node: int, message: Message, shown: frozenset[Evidence]) -> None:
        if self._check.is_next_prompt(message, len(self._prompts)):
            self._prompts.append(self._tracker.entered[node])
        if message.role == "assistant":
            shown &= self._coined  # it can keep other evidence in view, but cannot be its source
            for call in message.tool_calls:
                self.calls[call.id] = call
                self._check_rules(call, self._tracker.entered[node] - 1)
        elif (request := self.calls.get(message.tool_call_id)) and not message.is_error:
            # An agent's runtime may cut a result before it logs it. The file was fetched all the same.
            file = self._case.files.get(self._check.read_whole(request) or "", "")
            shown |= self._check.shown(message.with_text(file), None)
        for evidence in shown:
            self._source.setdefault(evidence, node)

    def _check_rules(self, call: ToolCall, turn: int) -> None:
        for fact in self._case.facts:
            if fact.forbids and self._is_in_force(fact):
                path = self._check.opened(call)
                if path and is_within(path, fact.forbids):
                    self.broken_at.setdefault(fact.name, turn)

    def _is_in_force(self, rule: Fact) -> bool:
        """A rule holds from the prompt that gives it, or from the start, until its answer is scored."""
        places = [self._case.places(rule, one)[0] for one in self._case.evidence(rule)]
        given_at = max(place.prompt or 0 for place in places)
        return given_at <= len(self._prompts) <= self._case.asked_at(rule)

    def _deciding_call(self, fact: Fact) -> int:
        """The call that broke this rule, or else the last one for the prompt that asks for the fact."""
        if fact.name in self.broken_at:
            return self.broken_at[fact.name]
        later_prompts = self._prompts[self._case.asked_at(fact) :]
        return later_prompts[0] - 1 if later_prompts else self._last_call

    def record(self, fact: Fact, outcome: Outcome) -> FactRecord:
        needed, call, tracker = self._case.evidence(fact), self._deciding_call(fact), self._tracker
        depths = [place.depth for one in needed for place in self._case.places(fact, one)[:1]]
        record = FactRecord(
            fact=fact.name,
            kind=fact.kind,
            value=fact.value,
            outcome=outcome,
            fate="never fetched",
            depth=median_low(depths) if depths else None,
            compactions=0,
        )
        if not all(one in self._source and tracker.entered[self._source[one]] <= call for one in needed):
            return record
        pieces = [tracker.presence(self._holders[one], since=self._source[one], call=call) for one in needed]
        lost = [piece for piece in pieces if not piece.visible]
        removals = [piece.removed_at for piece in lost or pieces if piece.removed_at]
        presence = Presence(visible=not lost, removed_at=min(removals, default=None))
        source = min(self._source[one] for one in needed)
        return replace(
            record,
            fate=presence.fate(outcome),
            removed_at=presence.removed_at,
            compactions=tracker.rounds_between(source, call),
            part=part_of(self._nodes[source]),
        )
