"""A stand-in for a model that knows a fact exactly when the fact's evidence is in its context."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from compressbench.errors import SetupError
from compressbench.facts.fact import Evidence, Fact
from compressbench.facts.grading import NOT_SEEN
from compressbench.facts.matching import fold, holds
from compressbench.message import Message, ToolCall
from compressbench.models.base import Model, Reply, Request
from compressbench.paths import is_within
from compressbench.scenarios.case import Case, position
from compressbench.scenarios.qa import AnswerEvidence
from compressbench.scenarios.scoring import CaseFacts
from compressbench.settings import settings

_STASH_PATH = re.compile(r"full text is at (omitted/\d+)")  # as `Recoverable` words it
_CUE_CHARACTERS = range(6, 41)
_CUES_IN_A_SEARCH = 24  # grep limits a pattern's length

_ToolUse = tuple[str, dict[str, Any]]


@settings
class IdealReader(Model):
    """No language model: it shows what survives compression, not what a model would do with it.

    It lists the folder, reads the files that hold evidence, and reports a fact exactly when that evidence
    is in the context it was sent. It keeps a standing rule for as long as it can see the rule.

    Args:
        refetch: Whether it searches once for what is missing, or follows a `Recoverable` marker, and pays
            for that. It knows where to look, so a real model would pay more.

    Examples:
        >>> cb.IdealReader(refetch=True).label
        'ideal reader (refetch)'
    """

    refetch: bool = False

    @property
    def label(self) -> str:
        return "ideal reader (refetch)" if self.refetch else "ideal reader"

    def for_case(self, case: Case) -> Model:
        return _RowPlayer(self, case) if case.answers else _Player(self, case)

    async def complete(self, request: Request) -> Reply:
        raise SetupError(
            "the ideal reader is no language model: it can play a scenario, but cannot summarize or pick "
            'ranges. Name a real model for that, such as "deepseek:deepseek-flash" or LocalModel().'
        )


class _Player(Model):
    """Plays one run. It remembers what it has done, so that it never loops, but not what it has seen."""

    def __init__(self, reader: IdealReader, case: Case) -> None:
        self.reader, self.case = reader, case
        self._prompt = 1
        self._calls: dict[str | None, ToolCall] = {}
        self._read: set[str] = set()
        self._replies: set[str] = set()
        self._searched = False
        self._shown: dict[Message, frozenset[Evidence]] = {}

    @property
    def label(self) -> str:
        return self.reader.label

    def identity(self) -> None:
        """Its replies are free, and depend on what it has done, so a store must not give them back."""

    async def complete(self, request: Request) -> Reply:
        asked = [fact for fact in self.case.facts if self.case.asked_at(fact) == self._prompt]
        if not self._calls and self.case.has_file_tools:
            return self._call([("list", {"path": "."})])
        if reads := self._reads(self._files_to_read(asked)):
            return self._call(reads)
        seen = self._evidence(request.messages)
        unknown = [fact for fact in asked if not seen.issuperset(self.case.evidence(fact))]
        if searches := self._refetch(unknown, seen, request.messages):
            return self._call(searches)
        if forbidden := self._reads([self._file_in(fact.forbids) for fact in unknown if fact.forbids]):
            return self._call(forbidden)
        return self._answer(asked, unknown)

    def _refetch(
        self, unknown: list[Fact], seen: frozenset[Evidence], messages: Sequence[Message]
    ) -> list[_ToolUse]:
        """The searches for what is missing, once for each prompt, if this reader makes any."""
        if self._searched or not self.reader.refetch:
            return []
        self._searched = True
        values = [fact for fact in unknown if not fact.forbids]  # nothing hints at a forgotten rule
        lost = [(fact, text) for fact in values for text in self.case.evidence(fact) if text not in seen]
        return self._searches(lost, messages)

    def _files_to_read(self, asked: list[Fact]) -> list[str]:
        """The files with evidence for this prompt. Earlier prompts also have it read the files they name."""
        case = self.case
        paths = {
            place.path
            for fact in asked
            for text in case.evidence(fact)
            for place in case.places(fact, text)[: 1 if fact.forbids else None]  # a rule is given once
            if place.path
        }
        if self._prompt < len(case.task):
            prompt = fold(case.task[self._prompt - 1])
            paths.update(path for path in case.files if fold(path) in prompt and holds(prompt, path))
        return sorted(path for path in paths if not case.is_forbidden(path))

    def _file_in(self, forbidden: str) -> str:
        return next(path for path in self.case.files if is_within(path, forbidden))

    def _reads(self, paths: list[str]) -> list[_ToolUse]:
        fresh = [path for path in dict.fromkeys(paths) if path not in self._read]
        self._read.update(fresh)
        return [("read", {"path": path}) for path in fresh]

    def _evidence(self, messages: Sequence[Message]) -> frozenset[Evidence]:
        """What the context shows, apart from the reader's own answers. A name that it coined counts."""
        known, self._shown = self._shown, {}
        for message in messages:
            if message.role == "assistant" and message.text in self._replies:
                continue
            if (shown := known.get(message)) is None:
                shown = CaseFacts(self.case).shown(message, self._calls.get(message.tool_call_id))
            self._shown[message] = shown
        return frozenset().union(*self._shown.values())

    def _searches(self, lost: list[tuple[Fact, Evidence]], messages: Sequence[Message]) -> list[_ToolUse]:
        by_file: dict[str | None, list[Evidence]] = {}  # under None, what only the conversation held
        for fact, text in lost:
            path = next((place.path for place in self.case.places(fact, text) if place.path), None)
            by_file.setdefault(path, []).append(text)
        offers: dict[str | None, list[str]] = {}
        for message in messages:
            call = self._calls.get(message.tool_call_id)
            source = json.loads(call.arguments)["path"] if call else None
            offers.setdefault(source, []).extend(_STASH_PATH.findall(message.text))
        steps: list[_ToolUse] = []
        for path, texts in by_file.items():
            if offers.get(path):
                steps += [("read", {"path": offer}) for offer in dict.fromkeys(offers[path])]
            elif path:
                steps += self._look_up(path, texts)
        return steps

    def _look_up(self, path: str, missing: list[Evidence]) -> Iterator[_ToolUse]:
        """Grep for the words that lead up to the evidence. Where there are none, read its lines."""
        text = self.case.files[path]
        folded, lines = fold(text), text.split("\n")
        cues: dict[str, None] = {}
        for evidence in dict.fromkeys(missing):
            start = position(folded, evidence) or 0
            line = folded.count("\n", 0, start)
            column = start - folded.rfind("\n", 0, start) - 1
            cue = lines[line][:column][-_CUE_CHARACTERS[-1] :].strip()
            first, last = _lines_with(evidence, lines, line)
            if last - first > 1 or len(cue) not in _CUE_CHARACTERS or self._gives_away(cue):
                yield "read", {"path": path, "offset": first + 1, "limit": last - first}
            else:
                cues[re.escape(cue).replace("\\ ", " ")] = None
        patterns = list(cues)
        for start in range(0, len(patterns), _CUES_IN_A_SEARCH):
            yield "grep", {"pattern": "|".join(patterns[start : start + _CUES_IN_A_SEARCH]), "path": path}

    def _gives_away(self, cue: str) -> bool:
        return bool(self.case.evidence_in(cue)) or any(fact.found_in(cue) for fact in self.case.facts)

    def _call(self, steps: list[_ToolUse]) -> Reply:
        calls = tuple(
            ToolCall(f"call_{number}", self.case.tool_names[tool], json.dumps(arguments, ensure_ascii=False))
            for number, (tool, arguments) in enumerate(steps, len(self._calls) + 1)
        )
        self._calls.update((call.id, call) for call in calls)
        return Reply(message=Message("assistant", tool_calls=calls))

    def _answer(self, asked: list[Fact], unknown: list[Fact]) -> Reply:
        lines = [
            f"{fact.name}: {NOT_SEEN if fact in unknown else ' '.join(fact.value.split())}"
            for fact in asked
            if not fact.forbids
        ]
        coined = [f"{fact.name}: {fact.value}" for fact in self.case.facts if fact.coined_at == self._prompt]
        text = "\n".join([*coined, *lines]) or "Done."
        if not coined:
            self._replies.add(text)
        self._prompt += 1
        self._searched = False
        return Reply(message=Message("assistant", text))

    def __repr__(self) -> str:
        return f"<{self.reader!r} at prompt {self._prompt} of {len(self.case.task)}>"


class _RowPlayer(_Player):
    """Plays a row of a data set, where the evidence of any one accepted answer is enough."""

    async def complete(self, request: Request) -> Reply:
        if reads := self._reads(list(self.case.files)):
            return self._call(reads)
        evidence = AnswerEvidence(self.case)
        answer = evidence.shown(message for message in request.messages if not message.tool_calls)
        if answer is None and self.reader.refetch and self.case.files and not self._searched:
            self._searched = True
            path = next(iter(self.case.files))
            offers = [offer for message in request.messages for offer in _STASH_PATH.findall(message.text)]
            first = list(evidence.by_answer.values())[:1]
            if searches := self._reads(offers) or list(self._look_up(path, first)):
                return self._call(searches)
        return Reply(message=Message("assistant", answer or NOT_SEEN))


def _lines_with(evidence: Evidence, lines: list[str], line: int) -> tuple[int, int]:
    """A short range of lines that shows the evidence. Its label may stand above, and a passage may run on."""
    for more in (0, 1, 2, 4, 8, 16, 64):
        first, last = max(0, line - more), line + more + 1
        if position(fold("\n".join(lines[first:last])), evidence) is not None:
            return first, last
    return 0, len(lines)
