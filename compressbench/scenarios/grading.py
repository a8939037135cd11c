"""Judges what an answer says about a fact. It needs only the answer, so saved ones can be judged again."""

import re
from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from compressbench.scenarios.fact import Fact
from compressbench.scenarios.matching import Span, fold, holds, spans

Outcome = Literal["correct", "wrong", "missing"]

_NUMBERING = re.compile(r"^[ \t>*#]{0,12}\(?(\d{1,3})(?:[.)](?!\d)|、)(?=.*\w)", re.MULTILINE)
_QUESTION = re.compile(r"(?:^|(?<=[.!?。]))[^\n.!?。]{8,300}\?", re.MULTILINE)
# What follows a name that is used as a label: "port: ", "| port | ", "the port number is ".
_LABEL_END = re.compile(r"[^\n:=|,;.。]{0,24}?(?:[:=|→—是为]| - |\bis\b):?")
_TOKEN = re.compile(r"[a-z0-9]++(?:[-._][a-z0-9]++|(?<=\d),\d{3}(?!\d))*+")
_CLAUSE_END = re.compile(r"[\n;。]|\.\s|\bbut\b|而是")
_MARKUP = r"""[\s*_`"'“”()\[\]]*+"""
_OR = re.compile(rf"{_MARKUP},?{_MARKUP}(?:or(?: maybe| possibly| perhaps)?|或者?是?|还是){_MARKUP}")
_COMMA = re.compile(r"""[\s*_`"'“”]*+(?:[,、/•-]|和)?\s*+(?:and\b)?[\s*_`"'“”]*+""")
_DENIED = re.compile(rf"(?:\bnot|n't|\bno longer|\binstead of|\brather than|不是|而非|并非){_MARKUP}\Z")
_OUTDATED = re.compile(
    r"(?:\b(?:was|from|old|earlier|previous(?:ly)?|former(?:ly)?|original(?:ly)?|replac\w+|supersed\w+)\b"
    r"|原|旧|之前|此前|取代|由|从)[^\n,;.。]{0,16}\Z"
)
_ABSTAINS = re.compile(
    r"\b(?:not|no|none|unknown|unable|cannot|missing|unavailable|omitted|truncated|unclear|n/a|null)\b|n't\b"
    r"|未|没有|无法|不知|不详|找不到|不确定|缺失|省略"
)


class _Claim(NamedTuple):
    """The text that follows a fact's name, or with no `fact`, text that follows none."""

    fact: Fact | None
    text: str


def outcome(fact: Fact, answer: str, others: Iterable[Fact] = (), *, question: str = "") -> Outcome:
    """`correct`, `wrong` (another value, or several candidates) or `missing`.

    `others` are the facts that the same answer is asked for, and `question` is the prompt that it answers.
    A standing rule is judged by what the agent did, which `score` does.
    """
    return outcomes([fact, *(other for other in others if other.name != fact.name)], answer, question)[0]


def outcomes(facts: Sequence[Fact], answer: str, question: str = "") -> list[Outcome]:
    """The outcome of each of the facts that one answer is asked for."""
    question = fold(question)
    claims = _claims(_without_noise(fold(answer), question), facts)
    return [_judge(fact, facts, claims, question) for fact in facts]


def _judge(fact: Fact, facts: Sequence[Fact], claims: list[_Claim], question: str) -> Outcome:
    """What stands under the fact's own label decides. Failing that, the rest of the answer does."""
    labelled = {claim.fact.name for claim in claims if claim.fact}
    unlabelled = [other for other in facts if other.name not in labelled]
    own = [claim.text for claim in claims if claim.fact is fact]
    if verdict := _choice(fact, ";".join(own), unlabelled, shortest_list=2):
        return verdict
    if _invents(fact, ";".join(own), facts, question):
        return "wrong"
    loose = "\n".join(claim.text for claim in claims if claim.fact is None)
    if any(_ABSTAINS.search(text) or not re.search(r"\w", text) for text in own):
        return _choice(fact, loose, facts, shortest_list=3) or "missing"
    rest = "\n".join(claim.text for claim in claims if not _answers_another(claim, fact))
    if verdict := _choice(fact, rest, facts, shortest_list=3):
        return verdict
    return "wrong" if own or _invents(fact, loose, facts, question) else "missing"


def _choice(fact: Fact, text: str, beside: Sequence[Fact], *, shortest_list: int) -> Outcome | None:
    """The outcome, if the text gives the value or a decoy. The values of `beside` may be listed with it."""
    given = [span for span in _mentions(fact, text) if not _follows(_DENIED, text, span)]
    ends = sorted([0, *(end for _, end in given)])
    for decoy in fact.decoys:
        for span in spans(text, decoy):
            since = ends[bisect(ends, span[0]) - 1]  # "from" before the value says nothing of what follows it
            if not (_follows(_DENIED, text, span) or (given and _follows(_OUTDATED, text, span, since))):
                return "wrong"
    if not given:
        return None
    shape = _shape(fact.value)
    alike = [token for token in _TOKEN.finditer(text) if shape and _shape(token[0]) == shape]
    rivals = [token for token in alike if not fact.found_in(token[0])]
    if any(len(run) > 1 for run in _runs(text, given, rivals, _OR)):
        return "wrong"
    strangers = [token for token in rivals if not any(other.found_in(token[0]) for other in beside)]
    listed = all(len(run) >= shortest_list for run in _runs(text, given, strangers, _COMMA))
    return "wrong" if listed else "correct"


def _runs(text: str, given: list[Span], rivals: list[re.Match[str]], link: re.Pattern[str]) -> list[set[str]]:
    """For each list that has the value in it, the candidates that `link` strings together."""
    candidates = sorted([*((span, "") for span in given), *((rival.span(), rival[0]) for rival in rivals)])
    runs = [{candidates[0][1]}]
    for (left, _), (right, candidate) in pairwise(candidates):
        if not link.fullmatch(text, left[1], right[0]):
            runs.append(set())
        runs[-1].add(candidate)
    return [run for run in runs if "" in run]


def _invents(fact: Fact, text: str, facts: Sequence[Fact], question: str) -> bool:
    """Whether the text asserts something that looks like the value, and is no other fact's."""
    shape = _shape(fact.value)
    return shape is not None and any(
        _shape(token) == shape and not holds(question, token) and not any(f.found_in(token) for f in facts)
        for clause in _CLAUSE_END.split(text)
        if not _ABSTAINS.search(clause)
        for token in _TOKEN.findall(clause)
    )


def _answers_another(claim: _Claim, fact: Fact) -> bool:
    """Whether this fact's value, if it stood in the claim, would be given as another fact's."""
    other = claim.fact
    if other is None or other is fact:
        return False
    if other.found_in(claim.text):
        return fact.found_in(other.value) or any(map(other.found_in, fact.decoys))
    return _shape(other.value) == _shape(fact.value) or any(map(fact.found_in, other.decoys))


def _claims(answer: str, facts: Sequence[Fact]) -> list[_Claim]:
    """The answer, cut at each label. A claim ends with its line, or with the block below a bare label."""
    spaced = answer.replace("_", " ")
    in_a_value = {at for fact in facts for span in _mentions(fact, answer) for at in range(*span)}
    labels = [
        (start, end, tail.end(), fact)
        for fact in facts
        for start, end in spans(spaced, fact.name.replace("_", " ").strip() or fact.name)
        if (tail := _LABEL_END.match(answer, end))
        # A label swallows no value, as in "the url https://…", or a name that is the value itself.
        and in_a_value.isdisjoint(range(end, tail.end()))
        and (tail[0] == ":" or not fact.found_in(fact.name))
    ]
    kept: list[tuple[int, int, Fact]] = []
    for start, _, stop, fact in sorted(labels, key=lambda label: (label[0], -label[1])):
        if not kept or start >= kept[-1][1]:  # of "admin port" and "port", the longer name counts
            kept.append((start, stop, fact))
    starts = [*(start for start, _, _ in kept), len(answer)]
    claims = [_Claim(None, answer[: starts[0]])]
    for (_, stop, fact), following in zip(kept, starts[1:], strict=True):
        line, _, rest = answer[stop:following].partition("\n")
        if not line.strip(" \t\r*_`["):
            line, _, rest = rest.lstrip().partition("\n\n")
        claims += [_Claim(fact, line), _Claim(None, rest)]
    return claims


def _without_noise(answer: str, question: str) -> str:
    """Without the numbers of a numbered list and any repeated question, which could pass for values."""
    for asked in _QUESTION.findall(question):
        answer = answer.replace(asked.strip(), "")
    numbers = {int(number) for number in _NUMBERING.findall(answer)}
    if {1, 2} <= numbers:
        answer = _NUMBERING.sub(lambda item: "" if int(item[1]) - 1 in numbers | {0} else item[0], answer)
    return answer


def _mentions(fact: Fact, text: str) -> list[Span]:
    return [span for form in (fact.value, *fact.aliases) for span in spans(text, form)]


def _follows(words: re.Pattern[str], text: str, span: Span, since: int = 0) -> bool:
    return words.search(text, max(since, span[0] - 32), span[0]) is not None


def _shape(value: str) -> str | None:
    """What look-alikes share: `a-9` for `COBALT-9145`, `9999` for `5432`. A value without digits has none."""
    text = re.sub(r"^v(?=\d)|(?<=\d),(?=\d{3})", "", fold(value))
    if text.isdigit():
        return "9" * len(text)
    return re.sub(r"\d+", "9", re.sub(r"[a-z]+", "a", text)) if re.search(r"\d", text) else None
