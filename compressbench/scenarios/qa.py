"""Scores an answer against a row's accepted answers, and tells whether a context still shows one."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from compressbench.facts.fact import Evidence
from compressbench.facts.form import without_thinking
from compressbench.facts.grading import NOT_SEEN
from compressbench.facts.labels import best_labels
from compressbench.facts.matching import fold, holds
from compressbench.facts.record import FactRecord, part_of
from compressbench.facts.tracker import Tracker
from compressbench.message import Message
from compressbench.scenarios.case import Case, position
from compressbench.scenarios.checks import RunView, scored

Metric = Literal["contains", "exact", "f1"]
ANSWER = "answer"
"""The `kind` of a score that a metric gave."""

_PUNCTUATION = str.maketrans("", "", string.punctuation + "，。、；：？！（）《》「」『』【】")
_CHINESE = re.compile("[\u4e00-\u9fff]")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
# These turn up in any text by chance.
_CHOICE = re.compile(r"yes|no|true|false|[a-z]|是|否")


def exact(reply: str, accepted: str) -> float:
    given, wanted = _words(reply, accepted)
    return float(given == wanted != [])


def f1(reply: str, accepted: str) -> float:
    given, wanted = _words(reply, accepted)
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0


def _words(reply: str, accepted: str) -> tuple[list[str], list[str]]:
    """As SQuAD normalises them, unless that would leave nothing of the accepted answer, as of `A` or `+`.

    Chinese has no spaces, so each of its characters is a word.
    """
    texts = [_CHINESE.sub(r" \g<0> ", text.lower()) for text in (reply, accepted)]
    for strip in (lambda text: text.translate(_PUNCTUATION), lambda text: _ARTICLE.sub(" ", text)):
        if strip(texts[1]).strip():
            texts = list(map(strip, texts))
    return texts[0].split(), texts[1].split()


def contains(reply: str, accepted: str) -> float:
    """A choice, such as yes or B, must open the reply as a clause of its own: "No idea" is not a no."""
    if _CHOICE.fullmatch(core := _core(accepted)):
        opening = rf"\W*(?:(?:the )?answer(?: is)?\W+)?{core}[*_`\"']*(?:[ \t]*(?:$|[\n.,;:!()。，–—])| -)"
        return float(bool(re.match(opening, fold(reply))))
    return float(holds(fold(reply), core))


def _core(accepted: str) -> str:
    """Without an article, quotation marks or a full stop around it."""
    return re.sub(r"^(?:a|an|the) +(?=\S)", "", fold(accepted).strip(' "“”').rstrip(".,")) or fold(accepted)


_METRICS: dict[Metric, Callable[[str, str], float]] = {"contains": contains, "exact": exact, "f1": f1}


@dataclass(frozen=True)
class AnswerScore:
    """The check of a row: its best score over the accepted answers, and the fate of their evidence."""

    metric: Metric

    def __call__(self, run: RunView) -> float:
        assert run.case
        reply = without_thinking(run.answer).replace(NOT_SEEN, "")
        return max(_METRICS[self.metric](reply, accepted) for accepted in run.case.answers)

    def record(self, run: RunView) -> FactRecord:
        assert run.case
        record = scored(ANSWER, ANSWER, self(run))
        outcome = "missing" if run.answer.strip() in ("", NOT_SEEN) else record.outcome
        return replace(record, value=run.case.answers[0], outcome=outcome)

    def score(self, run: RunView) -> list[FactRecord]:
        assert run.case
        record, evidence, nodes = self.record(run), AnswerEvidence(run.case), run.session.nodes
        record.depth = evidence.depth
        tracker = Tracker(run.session)
        holders = [node for node, message in enumerate(nodes) if evidence.shown([message])]
        arrivals = [node for node in holders if node not in tracker.replaced]
        source = next((node for node in arrivals if nodes[node].role != "assistant"), None)
        if source is None:
            return [replace(record, fate="never fetched")]
        presence = tracker.presence(holders, since=source, call=run.session.turns)
        fate, part = presence.fate(record.outcome), part_of(nodes[source])
        return [replace(record, fate=fate, removed_at=presence.removed_at, part=part)]


class AnswerEvidence:
    """Each accepted answer that a row's context holds, with its label.

    Where it holds none, as with yes or no, nothing tells which part matters: all of it must be seen.
    """

    def __init__(self, case: Case) -> None:
        self._case, self._context = case, fold(case.context or "\n".join(case.files.values()))
        self.by_answer: dict[str, Evidence] = {}
        for answer in case.answers:
            if not _CHOICE.fullmatch(core := _core(answer)):
                evidence = Evidence(core, best_labels([self._context], core, "", case.task[-1]))
                if position(self._context, evidence) is not None:
                    self.by_answer[answer] = evidence

    @property
    def depth(self) -> float | None:
        places = (position(self._context, evidence) or 0 for evidence in self.by_answer.values())
        return min((at / len(self._context) for at in places), default=None)

    def shown(self, messages: Iterable[Message]) -> str | None:
        """The first accepted answer that these messages show. The question and errors are no evidence."""
        texts = [fold(m.text.replace(self._case.task[-1], "")) for m in messages if not m.is_error]
        if not self.by_answer:
            whole = " ".join(self._context.split())
            return self._case.answers[0] if any(whole in " ".join(text.split()) for text in texts) else None
        for answer, evidence in self.by_answer.items():
            if any(position(text, evidence) is not None for text in texts):
                return answer
        return None
