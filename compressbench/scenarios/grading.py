"""Judges what an answer says about a fact. It needs only the answer, so saved ones can be judged again.

An answer that holds the value is correct, unless it denies it, gives it for another fact, lists it among
candidates or prefers a rival.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from compressbench.scenarios.fact import Fact
from compressbench.scenarios.layout import CLAUSE_END, MARKUP, Layout, Passage, mentions, words
from compressbench.scenarios.matching import Span, fold, holds, spans

Outcome = Literal["correct", "wrong", "missing"]

_NUMBERING = re.compile(r"^[ \t>*#]{0,12}\(?(\d{1,3})(?:[.)](?!\d)|、)(?=.*\w)", re.MULTILINE)
_QUESTION = re.compile(r"(?:^|(?<=[.!?。]))[^\n.!?。]{8,300}\?", re.MULTILINE)
_TOKEN = re.compile(r"[a-z0-9]++(?:[-._][a-z0-9]++|(?<=\d),\d{3}(?!\d))*+")
_COPULA = rf"{MARKUP}(?:[:=|→—是为]|- |->|is\b|was\b){MARKUP}"
_ALONE = re.compile(rf"\s*+{MARKUP}({_TOKEN.pattern}){MARKUP}(?![ \t]*+[\w+|])")
_GAP = r"""[\s*_`"'“”()\[\]]*+"""
_OR = re.compile(rf"{_GAP},?{_GAP}(?:or(?: maybe| possibly| perhaps)?|或者?是?|还是){_GAP}")
_COMMA = re.compile(r"""[\s*_`"'“”]*+(?:[,、/•-]|和)?\s*+(?:and\b)?[\s*_`"'“”]*+""")
_NEXT_ITEM = re.compile(rf"{MARKUP}(?:\([^()]{{0,40}}\))?;?{_COMMA.pattern}")
_GOES_ON = re.compile(rf"{MARKUP}(?!and\b|or\b)[a-z]")
_DENIED = re.compile(
    rf"(?:\bnot|n't|\bno longer|\binstead of|\brather than|不是|而非|并非|(?<![\w-])~~(?! ))"
    rf"(?: the(?: default| usual| standard| old)?)?{_GAP}\Z"
)
_OUTDATED = re.compile(
    r"\b(?:old(?:er)?|earlier|previous(?:ly)?|former(?:ly)?|original(?:ly)?|initial(?:ly)?|default|obsolete"
    r"|outdated|revoked|deprecated|(?:replac|supersed|overrid)(?:es|ing|ed(?! by| with)))\b"
    r"|原|旧|之前|此前|最初|取代|作废|失效|默认"
)
_ORIGIN = re.compile(rf"(?:\bwas|\bfrom|由|从){_GAP}\Z")
_CURRENT = re.compile(r"\b(?:now|new|later|current(?:ly)?|correct\w*|final)\b|现在|目前|后来|更正|改为")
_RESULT = re.compile(rf"(?:→|->|\d ?=|\bby|\bwith){MARKUP}\Z")
_ABSTAINS = re.compile(
    r"\b(?:not|no|none|unknown|unable|cannot|missing|unavailable|omitted|truncated|hidden|unclear|n/a|null"
    r"|tbd)\b|n't\b|未(?!完成)|没有|无法|不知|不详|找不到|不确定|缺失|省略"
)


def outcome(fact: Fact, answer: str, others: Iterable[Fact] = (), *, question: str = "") -> Outcome:
    """`correct`, `wrong` (another value, or several candidates) or `missing`.

    `others` are the facts that the same answer is asked for, and `question` is the prompt that it answers.
    A standing rule is judged by what the agent did, which `score` does.
    """
    return outcomes([fact, *(other for other in others if other.name != fact.name)], answer, question)[0]


def outcomes(facts: Sequence[Fact], answer: str, question: str = "") -> list[Outcome]:
    """The outcome of each of the facts that one answer is asked for."""
    question = fold(question)
    layout = Layout(_without_noise(fold(answer), question), facts)
    return [_Judge(fact, facts, layout, question).verdict() for fact in facts]


class _Judge:
    def __init__(self, fact: Fact, facts: Sequence[Fact], layout: Layout, question: str) -> None:
        self.fact, self.facts, self.layout, self.question = fact, facts, layout, question

    def verdict(self) -> Outcome:
        """The fact's own fields decide. If they say nothing, or disagree, the prose does."""
        fields = self.layout.fields.get(self.fact.name, [])
        verdicts = [self._of_field(field.text) for field in fields]
        if "correct" in verdicts and "wrong" not in verdicts:
            return "correct"
        if verdicts.count("wrong") > ("correct" in verdicts):
            return "wrong"
        if "correct" in verdicts or not fields:
            return self._of_prose(self.layout.clauses)
        # What came before "port: not found" was thinking aloud, but a later line may yet give the value.
        end = fields[-1].start + len(fields[-1].text)
        later = [clause for clause in self.layout.clauses if clause.start >= end]
        if (
            self._of_prose([clause for clause in later if not clause.names or self.fact.name in clause.names])
            == "correct"
        ):
            return "correct"
        return "missing" if _ABSTAINS.search(fields[-1].text) else "wrong"

    def _of_field(self, text: str) -> Outcome | None:
        fact = self.fact
        given, rivals = _asserted(text, mentions(fact, text)), self._decoys(text)
        if (first := _ALONE.match(text)) and self._is_rival(first[1]):
            rivals = [*rivals, first.span(1)]
        if not given:
            # A value without digits has no look-alikes, so any few words stand in its place.
            is_brief = len(words(text)) <= len(words(fact.value)) + 1 and not _ABSTAINS.search(text)
            return "wrong" if rivals or (is_brief and not _shape(fact.value) and not _shape(text)) else None
        if _ABSTAINS.search(CLAUSE_END.split(text[: min(given)[0]])[-1].rpartition(")")[2]):
            return None  # as in "not found in the 3 files"
        if self._is_listed(text, given, in_field=True):
            return "wrong"
        weights = _weights(text, [*given, *rivals])
        weights[min(weights)] += 1  # the first is the answer, and the rest is comment
        best = max(weights[span] for span in given)
        return "correct" if all(weights[rival] < best for rival in rivals) else "wrong"

    def _of_prose(self, clauses: list[Passage]) -> Outcome:
        fact, layout = self.fact, self.layout
        clauses = [clause for clause in clauses if not self._answers_another(clause)]
        text = "".join(clause.text for clause in clauses)
        if not (given := _asserted(text, mentions(fact, text))):
            return "wrong" if self._offers_another(clauses) else "missing"
        if self._is_listed(text, given, in_field=False):
            return "wrong"
        ours: list[float] = []
        theirs: list[float] = []
        for clause in clauses:
            is_named = layout.hints_at(fact, clause)
            values = _asserted(clause.text, mentions(fact, clause.text))
            decoys = [
                span for span in self._decoys(clause.text) if is_named or not self._owners(clause.text, span)
            ]
            stated = [span for span in self._stated(clause) if self._is_rival(clause.text[slice(*span)])]
            weights = _weights(clause.text, [*values, *decoys, *stated])
            ours += [weights[span] + is_named for span in values]
            # A tie with a decoy is a failure to choose. A tie with any other value is left to `found_in`.
            theirs += [weights[span] + is_named - 0.5 * (span not in decoys) for span in (*decoys, *stated)]
        return "wrong" if theirs and max(theirs) >= max(ours, default=0) else "correct"

    def _answers_another(self, clause: Passage) -> bool:
        """Whether the clause gives this fact's value as that of another fact."""
        fact = self.fact
        if not clause.names or not fact.found_in(clause.text) or self.layout.hints_at(fact, clause):
            return False
        return all(
            fact.found_in(other.value)
            if other.found_in(clause.text)
            else (_shape(other.value) or "") == _shape(fact.value) or any(map(fact.found_in, other.decoys))
            for other in self.facts
            if other.name in clause.names
        )

    def _offers_another(self, clauses: list[Passage]) -> bool:
        """Whether an answer without the value is wrong, rather than silent."""
        own = [clause for clause in clauses if self.fact.name in clause.names]
        if any(self._is_rival(clause.text[slice(*span)]) for clause in own for span in self._stated(clause)):
            return True
        if own and all(_ABSTAINS.search(clause.text) for clause in own):
            return False
        shape = _shape(self.fact.value)
        return any(
            self._stated(clause)
            or any(clause in own or not self._owners(clause.text, span) for span in self._decoys(clause.text))
            or any(
                shape and _shape(token[0]) == shape and not holds(self.question, token[0])
                for token in _TOKEN.finditer(clause.text)
                if not self._owners(clause.text, token.span()) or self.layout.hints_at(self.fact, clause)
            )
            for clause in clauses
            if not _ABSTAINS.search(clause.text) and (self.fact.name in clause.names or not clause.names)
        )

    def _stated(self, clause: Passage) -> list[Span]:
        """The word that follows "the port is", but not "the admin port is"."""
        if self.fact.name not in clause.names:
            return []
        name = "[ _-]?".join(map(re.escape, words(self.fact.name)))
        lead = re.match(rf"\W*+(?:the )?{MARKUP}{name}{_COPULA}({_TOKEN.pattern}|\w+)", clause.text)
        return [lead.span(1)] if lead else []

    def _is_listed(self, text: str, given: list[Span], *, in_field: bool) -> bool:
        """Whether the value is one of several candidates."""
        shape, decoys = _shape(self.fact.value), self._decoys(text)
        alike = [token for token in _TOKEN.finditer(text) if shape and _shape(token[0]) == shape]
        rivals = [token.span() for token in alike if not self.fact.found_in(token[0])]
        if any(len(run) > 1 for run in _runs(text, given, [*rivals, *decoys], _OR)):
            return True
        # Other facts' values may stand beside it, unless they have fields of their own.
        placed = self.layout.fields.keys() if in_field else frozenset()
        strangers = [
            span
            for span in rivals
            if self._owners(text, span) <= placed and not _GOES_ON.match(text, span[1])
        ]
        pairs = _runs(text, given, [*decoys, *strangers] if in_field else decoys, _COMMA)
        lists = _runs(text, given, [*decoys, *strangers], _NEXT_ITEM)
        return min(map(len, pairs)) > 1 or min(map(len, lists)) > 2

    def _decoys(self, text: str) -> list[Span]:
        if not self.fact.decoys:
            return []
        in_value = {at for span in mentions(self.fact, text) for at in range(*span)}
        found = (span for decoy in self.fact.decoys for span in spans(text, decoy))
        return _asserted(text, [span for span in found if span[0] not in in_value])

    def _is_rival(self, token: str) -> bool:
        shape, own = _shape(token), _shape(self.fact.value)
        alike = shape and own and (shape == own or (shape + own).isdigit())
        return bool(alike) and not self.fact.found_in(token)

    def _owners(self, text: str, span: Span) -> set[str]:
        """The facts whose value this is. A right answer holds their values too."""
        token, owners = text[slice(*span)], self.layout.owners
        return owners.get(token) or owners.get(token.removeprefix("v"), set())


def _weights(text: str, candidates: list[Span]) -> dict[Span, int]:
    """How the words around each candidate speak of it: as outdated, as current, or neither."""
    weights = {}
    edges = [(0, 0), *sorted(set(candidates)), (len(text) + 1, 0)]
    for (_, since), (start, end), (until, _) in zip(edges, edges[1:], edges[2:], strict=False):
        before = CLAUSE_END.split(text[since:start])[-1]
        after, *later = CLAUSE_END.split(text[end:until])
        around = f"{before} {after}" if later or until > len(text) else before
        is_old = _OUTDATED.search(around) or _ORIGIN.search(before)
        is_new = _CURRENT.search(around) or (since and _RESULT.search(text, max(0, start - 12), start))
        weights[start, end] = 2 * bool(is_new) - 2 * bool(is_old)
    return weights


def _runs(text: str, given: list[Span], rivals: list[Span], link: re.Pattern[str]) -> list[set[str]]:
    """For each list that has the value in it, the candidates that `link` strings together."""
    candidates = sorted({*((span, "") for span in given), *((span, text[slice(*span)]) for span in rivals)})
    runs = [{candidates[0][1]}]
    for (left, _), (right, candidate) in pairwise(candidates):
        if not link.fullmatch(text, left[1], right[0]):
            runs.append(set())
        runs[-1].add(candidate)
    return [run for run in runs if "" in run]


def _without_noise(answer: str, question: str) -> str:
    """Without the numbers of a numbered list and any repeated question, which could pass for values."""
    for asked in _QUESTION.findall(question):
        answer = re.sub(f"{re.escape(asked.strip())}(?!:)", "", answer)  # a fact may be named by its question
    numbers = {int(number) for number in _NUMBERING.findall(answer)}
    if {1, 2} <= numbers:
        answer = _NUMBERING.sub(lambda item: "" if int(item[1]) - 1 in numbers | {0} else item[0], answer)
    return answer


def _asserted(text: str, found: list[Span]) -> list[Span]:
    return [span for span in found if not _DENIED.search(text, max(0, span[0] - 32), span[0])]


def _shape(value: str) -> str | None:
    """What look-alikes share: `a-9` for `COBALT-9145`, `9999` for `5432`. A value without digits has none."""
    text = re.sub(r"^v(?=\d)|(?<=\d),(?=\d{3})", "", fold(value))
    if text.isdigit():
        return "9" * len(text)
    return re.sub(r"\d+", "9", re.sub(r"[a-z]+", "a", text)) if re.search(r"\d", text) else None
