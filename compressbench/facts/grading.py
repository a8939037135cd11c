"""Grades what an answer says about each fact.

A `name: value` line, a flat JSON object, or an answer that is nothing but values, is read strictly. An answer
that holds the value nowhere earns no credit. Any other is read by the restatement that its model gave,
and the prose reader may veto the credit.
"""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Literal

from compressbench.facts.fact import Fact
from compressbench.facts.form import form_values, named_values, plain, spoken
from compressbench.facts.matching import Span, fold, holds, overlaps, spans
from compressbench.facts.prose.reading import not_vetoed
from compressbench.facts.spellings import TRUTH, is_spelling, look_alikes, spellings

Outcome = Literal["correct", "wrong", "missing", "unclear"]

NOT_SEEN = "(not in my context)"

_NO_VALUE = re.compile(r"[ (]*+(?:unknown|none|null|n/a|not in my context|未知)?[ ).。…?—-]*")
_BETWEEN_VALUES = re.compile(r"(?:(?<!\s)\s+)?(?:\n|,? and |, |、|;)\s*")


def outcomes(
    facts: Sequence[Fact], answer: str, question: str = "", files: Sequence[str] = (), restated: str = ""
) -> list[Outcome]:
    """The outcome of each fact that one answer is asked for: `unclear` where it must be `restated` first.

    `question` is the prompt that it answers. It and the `files` may tell a value's unit.
    """
    if (found := _verbatim(facts, answer)) is not None:
        return found
    return _reading(tuple(facts), answer, question, tuple(files)).outcomes(restated)


def needs_restating(
    facts: Sequence[Fact], answer: str, question: str = "", files: Sequence[str] = ()
) -> bool:
    return "unclear" in outcomes(facts, answer, question, files)


def _verbatim(facts: Sequence[Fact], answer: str) -> list[Outcome] | None:
    """The outcomes of the usual answer: the exact values, bare or in the form. None for any other."""
    if _BETWEEN_VALUES.split(answer.strip()) == [fact.value for fact in facts]:
        return ["correct"] * len(facts)
    lines = set(fold(answer).split("\n"))
    right = [fold(f"{fact.name}: {' '.join(fact.value.split())}") for fact in facts]
    if not lines <= {"", *right, *(fold(f"{fact.name}: {NOT_SEEN}") for fact in facts)}:
        return None
    return ["correct" if line in lines else "missing" for line in right]


@lru_cache(maxsize=32)
def _reading(facts: tuple[Fact, ...], answer: str, question: str, files: tuple[str, ...]) -> "_AnswerReading":
    """Kept from when a run asks whether to restate an answer until it scores that answer."""
    return _AnswerReading(facts, spoken(answer), question, files)


class _AnswerReading:
    def __init__(self, facts: Sequence[Fact], answer: str, question: str, files: Sequence[str]) -> None:
        self._facts, self._question, self._files = facts, fold(question), files
        self._answer, self._text = answer, plain(answer)
        self._lines = form_values([fact.name for fact in facts], answer) or self._bare_values()
        self._strict = {fact.name: self._strict_outcome(fact) for fact in facts}

    def outcomes(self, restated: str) -> list[Outcome]:
        found = dict(self._strict)
        lines = named_values(list(found), spoken(restated))
        claimed = set()
        for fact in self._facts:
            if found[fact.name] == "unclear" and fact.name in lines:
                outcome = self._by_lines(fact, lines[fact.name], quoted=self._text)
                if outcome == "correct":
                    claimed.add(fact.name)
                elif outcome == "wrong":
                    found[fact.name] = "wrong"
        if claimed:
            for name in not_vetoed(claimed, self._facts, self._answer, self._question, self._files):
                found[name] = "correct"
        return [found[fact.name] for fact in self._facts]

    @cached_property
    def _source(self) -> str:
        return "\n".join([self._question, *map(fold, self._files)])

    def _bare_values(self) -> dict[str, list[str]]:
        """Each fact's value, if the answer is nothing but these, in the order in which they were asked."""
        facts = self._facts
        given = _BETWEEN_VALUES.split(self._text) if len(facts) > 1 else [self._text]
        if len(given) != len(facts) or not all(map(self._is_value, facts, given)):
            return {}
        return {fact.name: [value] for fact, value in zip(facts, given, strict=True)}

    def _strict_outcome(self, fact: Fact) -> Outcome:
        """The outcome without a restatement."""
        if lines := self._lines.get(fact.name):
            return self._by_lines(fact, lines)
        if self._may_give(fact, self._text):
            return "unclear"
        return "wrong" if not self._lines and self._has_rival(fact, self._text) else "missing"

    def _by_lines(self, fact: Fact, lines: list[str], quoted: str = "") -> Outcome:
        """The outcome of a fact's own lines: `unclear` if they hold its value among other things."""
        if all(self._is_value(fact, line, quoted) for line in lines):
            return "correct"
        if any(self._may_give(fact, line) for line in lines):
            return "unclear"
        lacks_number = re.search(r"\d", fact.value) and not re.search(r"\d", lines[-1])
        return "missing" if lacks_number or _NO_VALUE.fullmatch(lines[-1]) else "wrong"

    def _is_value(self, fact: Fact, given: str, quoted: str = "") -> bool:
        name = fold(fact.name)
        return any(is_spelling(given, form, name, self._source, quoted) for form in _forms(fact))

    def _may_give(self, fact: Fact, text: str) -> bool:
        """Whether the text holds the value. Any words but the bare opposite may spell a yes or no."""
        if fold(fact.value) in TRUTH and text.strip(" .。!") not in TRUTH:
            return not _NO_VALUE.fullmatch(text)
        return bool(self._places(fact, text))

    def _places(self, fact: Fact, text: str) -> list[Span]:
        """Where the text holds the value or an alias, in any spelling."""
        name = fold(fact.name)
        return [span for form in _forms(fact) for span in spellings(text, form, name, self._source)]

    def _has_rival(self, fact: Fact, text: str) -> bool:
        """Whether the text gives a decoy, or a look-alike that is no other fact's and not in the question."""
        if text.strip(" .。!") in TRUTH or any(holds(text, decoy) for decoy in fact.decoys):
            return True
        taken = [span for other in self._facts for span in spans(text, other.value)]
        others = (span for span in look_alikes(text, fold(fact.value)) if not overlaps(span, taken))
        return any(not holds(self._question, text[start:end]) for start, end in others)


def _forms(fact: Fact) -> list[str]:
    return [plain(form) or fold(form) for form in (fact.value, *fact.aliases)]
