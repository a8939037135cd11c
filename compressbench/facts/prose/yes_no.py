"""Finds where a folded answer says yes or no: as a word that stands alone, or as the question restated."""

import re
from collections.abc import Iterator

from compressbench.facts.matching import Span
from compressbench.facts.prose.wording import denies, is_unsure, stems

_ALONE = re.compile(
    r"(?:(?<![\w/-])|(?<=[是为]))(?:(yes|yep|yeah|true|(?<=: )y|是的?|对的?|[✅✓✔])"
    r"|no|nope|false|(?<=: )n|否|不是|[❌✗])"
    r"(?= *(?:[^\w\s/?'-]|- |$|and\b|but\b))",
    re.MULTILINE,
)
_NOT = re.compile(r"\b(?:(?<!at )(?<!with )no|not|never|cannot)\b|n't\b|没有|不(?!过)|[没未无](?!理由|线)")
# What such questions mostly ask: a word for it, its synonyms, and its opposites.
_STATES = {
    "allowed": (
        r"\b(?:allow\w*|permit\w*|can(?:not|'t)?|welcome|support\w*|accept\w*|enabled?|active|on(?= *$)"
        r"|(?:turned|switched) on)\b|允许|可以|支持|(?<![功性可智])能|启用|开启|打开",
        r"\b(?:forbid\w*|prohibit\w*|banned|disallowed|unsupported|disabled?|inactive"
        r"|(?:turned |switched )?off)\b|禁止|严禁|禁用|停用|关闭",
    ),
    "required": (r"\b(?:requir\w+|must|need\w*|mandatory|compulsory)\b|需要?|必须|^要", r"\boptional\b|可选"),
    "passed": (r"\b(?:succe\w+|pass(?:e[ds])?)\b|成功|通过", r"\b(?:fail\w*|unsuccessful\w*)\b|失败"),
}
_CLAUSE = re.compile(r"(?:(?! but | and |但|不过)[^\n,.;。:?!(—]|:\d)+")
_SHORT = re.compile(
    r" *(?:(?:it|you) (?:is|does|did|was|has|do)(?: not|n't)?|\w+ly not|not yet|还?没有?|不行?)"
)
# A question, a plan, advice, or about the speaker.
_NO_STATEMENT = re.compile(
    r"^ *(?:is|are|does|do)\b|\b(?:planned|pending|soon|will|should|i|many|most|rarely)\b"
    r"|\bcan (?:be )?(?:enabl|disabl|turn)"
    r"|是否|吗|计划|即将|我|请|可以\w*(?:开启|启用|关闭)"
)
_FILLER = stems("you but unfortunately yet any currently still already all 但行还有否吗目前经状态请问哦呢啊")


def yes_or_no(text: str, name: str, question: str, source: str) -> Iterator[tuple[Span, bool]]:
    """Each place that answers the question, and whether it says yes."""
    yield from ((word.span(), bool(word[1])) for word in _ALONE.finditer(text))
    if re.search(r"\bor\b(?! not)|还是", question):
        return
    asked = _YesNoQuestion(name, question, source)
    if not asked.core:
        return
    for clause in _CLAUSE.finditer(text):
        if (is_yes := asked.answer_in(clause)) is not None:
            yield (clause.end() - len(clause[0].lstrip()), clause.end()), is_yes


class _YesNoQuestion:
    """The words by which a clause restates a question."""

    def __init__(self, name: str, question: str, source: str) -> None:
        self.question, name = (re.sub(r"(.)[不没]\1|是否| or not", r"\1", each) for each in (question, name))
        self.asked, self.is_asked_plainly = _meaning(self.question)
        self.named, self.is_named_plainly = _meaning(name.replace("_", " "))
        self.states = self.asked & _STATE_WORDS or self.named & _STATE_WORDS
        self.core = core = (self.named & self.asked or self.asked or self.named) | self.states
        # A clause that says more must name all that the question shares with the files' line about it.
        lines = (line for line in source.split("\n") if any(word in line for word in core))
        needed = core | max((_meaning(line)[0] & self.asked for line in lines), key=len, default=core)
        self.needed = needed | self.asked if 2 * len(needed) <= len(self.asked) else needed

    def answer_in(self, clause: re.Match[str]) -> bool | None:
        """Whether the clause says yes, or None if it does not answer."""
        text = clause.string
        if _NO_STATEMENT.search(clause[0]) or text.startswith((":", "?"), clause.end()):
            return None
        said, is_yes = _meaning(clause[0])
        before = text[text.rfind("\n", 0, clause.start()) + 1 : clause.start()]
        is_field = before.endswith(":") and _meaning(before.replace("_", " "))[0] == self.named
        if not said:
            is_answer = bool(_SHORT.fullmatch(clause[0]))
        elif is_field:
            is_answer = said <= self.asked | self.named | _STATE_WORDS
        else:
            is_answer = self._is_restated(clause[0], said, is_yes)
        if not is_answer or is_unsure(clause[0]) or denies(_NOT.sub(" ", clause[0]), self.question):
            return None
        return is_yes == (self.is_named_plainly if is_field else self.is_asked_plainly)

    def _is_restated(self, clause: str, said: frozenset[str], is_yes: bool) -> bool:
        states, core = self.states, self.core
        has_core = (states or core) <= said or (core - states <= said and not is_yes)
        is_short = said <= self.asked | self.named and has_core
        is_exception = said <= self.needed and bool(re.match(" *(?:but )?not ", clause))  # "not admins"
        return is_short or is_exception or (core if re.match(" *it ", clause) else self.needed) <= said


def _meaning(text: str) -> tuple[frozenset[str], bool]:
    """Its words, with one word for each state, and whether it affirms them."""
    denials = len(_NOT.findall(text))
    for word, (same, opposite) in _STATES.items():
        text, count = re.subn(opposite, f" {word} ", re.sub(same, f" {word} ", text))
        denials += count
    words = stems(re.sub(r"\b[a-z]+n't|" + _NOT.pattern, " ", text)) - _FILLER
    return frozenset(word for word in words if word.isascii() or len(word) == 1), denials % 2 == 0


_STATE_WORDS = stems(" ".join(_STATES))
