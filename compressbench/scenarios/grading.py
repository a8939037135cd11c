"""Grades what an answer says about each fact. It needs only the answer, so saved ones can be graded again.

Thinking and pasted text are dropped, and the rest is cut into clauses. A fact's own `name: value` line
decides; without one, the clauses that name no other fact do. The value must be stated there with no doubt and
no rival, or the outcome is `unclear`. After a self-correction, only what follows it counts.
"""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, product, takewhile
from typing import Literal

from compressbench.scenarios.fact import Fact
from compressbench.scenarios.labels import words_in
from compressbench.scenarios.matching import Span, fold, look_alikes, spans, typed_spans
from compressbench.scenarios.pasting import without_pastes

Outcome = Literal["correct", "wrong", "missing", "unclear"]

# An answer that is longer than this, and than its facts need, is read only at its start and end.
_SPARE_BYTES, _SPARE_LINES = 600, 9
NOT_SEEN = "(not in my context)"

_THINKING = re.compile(r"\A.*</(?:think|thinking|reasoning)>|<(?:think|thinking|reasoning)>.*", re.DOTALL)
_TOOL_CALL = re.compile(r'<tool_call>.*|\{\s*"name": ?"\w+",\s*"(?:arguments|parameters)".*', re.DOTALL)
_MARKUP: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\u(?!00[01]|d[89a-f])([\da-f]{4})", lambda found: chr(int(found[1], 16))),
    (r"(?<![\\\w])\$(?=\S)([^$\n]*[^$\s\\])\$(?!\w)|\\[(\[](.{1,200}?)\\[)\]]", r"\1\2"),  # LaTeX's formulas
    (r"\^\{?\\circ\}?", "°"),
    (r"(?<=\d) ?\\(?:times|cdot)\b ?", "×"),
    *[(r"(?:\\[a-z]+|(?<=[\d^])(?=\{[-,\d]))\{([^{}]*)\}", r"\1")] * 3,  # commands, which may nest
    (r"\\[,; ]|\u00a0|&nbsp;", " "),
    (r"\b(?:minus|negative) (?=\d)|(?:零下|负)(?=\d)", "-"),
    (r"~~[^\n~]*~~|\\!|\\(?=[^\w\s]|_)|[*`\"“”「」\r]|</\w+>|(?<=\d) ?\[\^?\d\]", ""),
    (r"(?m)<value>$|^[ \t>#•+]*(?:- )?", ""),
]
_NUMBERING = re.compile(r"^(?:\(?\d{1,2}(?:[.)] |、)|[一二三四五六七八九十]、)(?=.*\w)", re.MULTILINE)
# What a fact is called if it is a lower or an upper bound, and the words that only say so again.
_BOUNDS = {
    r"\bmin(?:im|[ _]\w)|lowest|oldest|requir|need|>=|≥|最[低少小]|要求": r"at least|not? less than|至少"
    r"|or (?:an? |any )?(?:newer|later|higher|greater|above|more)|或者?(?:更[高新多]|以上)|不[低少]于",
    r"\bmax|limit|deadline|\bdue|<=|≤|最[高多大晚]|上限|截止": r"at most|not? (?:more|later) than"
    r"|or (?:earlier|before|lower|below|less|fewer)|或者?(?:更[低早少]|以下)|不[超晚][过于]",
}
_CLAUSE_END = re.compile(
    r"(?P<sentence>[\n。]|[.!?](?!\S)(?<!\b[md][rs]\.)(?<!\bmrs\.))"
    r"|[;、(){}]|,(?!\d{3}\b| in \S+:)| [—/-] |和|但"
    r"|\b(?:and|but|while|so|which|because|since|whereas|(?:after|before)(?! \d))\b"
    r"|(?=\b(?:out of|instead of|rather than|replacing)\b|而)"
)
_LIST_GAP = re.compile(r"(?>(?:[\s,、/|&和与]|\b(?:and|the)\b)*)")
_NEGATION = re.compile(
    r"\b(?:no|not|never|neither|nor|incorrect|wrong|instead|rather|old|older|earlier|previous(?:ly)?|used to"
    r"|former(?:ly)?|original(?:ly)?|initial(?:ly)?|obsolete|outdated|deprecated|revoked|replac(?:es|ing)"
    r"|(?:replaced|superseded)(?! (?:by|with) +\0))\b|n't\b"
    r"|[不没未无非旧曾]|原(?!因)|之前|以前|此前|最初|作废|废弃|错误的"
)
_HEDGE = re.compile(
    r"\b(?:or|either|maybe|may(?= [a-z])|might|could|would|perhaps|possibly|probably|likely|think|believe"
    r"|if(?! you)|whether|plausibl[ey]|seems?|usually|typical(?:ly)?|common(?:ly)?|(?:for|an) example|e\.g"
    r"|at (?:least|most)|(?:more|less) than)\b|\b(?:over|under|above|below) \0|\?"
    r"|或|还是|可能|也许|大概|应该|似乎|好像|估计|通常|一般|例如|如果|是否|至少"
)
_GIVES_UP = re.compile(
    r"\b(?:cannot|can't|couldn't|could not|unable|unknown|unsure|unclear|uncertain|unverified|unconfirmed"
    r"|n/a|null|tbd|guess\w*|assum\w+|from memory|made (?:\w+ )?up|no (?:information|idea|way)"
    r"|(?:not|\w+n't) (?:sure|certain|know|find|found|see|able|available|visible|confirm\w*|verif\w+|say)"
    r"|i (?:do not|don't|no longer) have)\b"
    r"|无法|不能确|不确定|不知|不清楚|不详|未知|[找看]不到|[未没]有?能?[找看查]到|未经?(?:确认|核实|验证)|猜|推测|凭记忆"
)
_CORRECTION = re.compile(
    r"\b(?:wait|sorry|oops|actually|correction|corrected|mistake|misread|final answer|that(?:'s| is| was))\b"
    r"|更正|纠正|修正|等等|不对|抱歉|不好意思|那是|[看写说弄]错|最终答案"
)
_YES, _NO = ("yes", "true", "是", "是的"), ("no", "false", "否", "不是")
_NOT = re.compile(r"\bnot\b|n't\b|没有|[不没未]")
_COMMON_WORDS = (*_YES, *_NO, "none", "on", "off", "无", "有")
_PLACE = re.compile(r"(?:\b(?:lines?|rows?|section|page|step) ?|第 ?|\.(?:py|md|ini|txt|ya?ml|toml|log):)\Z")
_ORIGIN = re.compile(r"(?:\bfrom|从|由) ?\Z")
_WHOLE = re.compile(r"\d \(?of (?:the )?\Z")  # the 20 of "17 of the 20"
_FILLER = words_in("answer value correct final just only all yes sure ok 答案 就 都 值")


def without_thinking(answer: str) -> str:
    return _THINKING.sub("", answer).strip()


def outcomes(
    facts: Sequence[Fact], answer: str, question: str = "", files: Sequence[str] = ()
) -> list[Outcome]:
    """The outcome of each fact that one answer is asked for.

    `question` is the prompt that it answers, and `files` are the texts that it could have copied.
    """
    answer = _TOOL_CALL.sub("", without_thinking(fold(answer))).strip()
    if (found := plain_outcomes(facts, answer)) is not None:
        return found
    read = _Answer(facts, answer, fold(question), files)
    return [read.outcome(fact) for fact in facts]


def plain_outcomes(facts: Sequence[Fact], folded: str) -> list[Outcome] | None:
    """The outcomes of an answer that needs no reading: just the form's lines, or just the values in order."""
    names, values = [fold(f.name) for f in facts], [" ".join(fold(f.value).split()) for f in facts]
    lines, right = set(folded.split("\n")), [f"{n}: {value}" for n, value in zip(names, values, strict=True)]
    if lines <= {"", *right, *(f"{name}: {NOT_SEEN}" for name in names)}:
        return ["correct" if line in lines else "missing" for line in right]
    may_be_swapped = len(facts) > 1 and any(fact.decoys for fact in facts)
    is_list = folded in (", ".join(values), "\n".join(values)) and not may_be_swapped
    return ["correct"] * len(facts) if is_list else None


@dataclass
class _Clause:
    start: int
    end: int
    sentence: int
    text: str  # with the facts' names, values and decoys blanked out
    words: frozenset[str]
    about: set[str]
    field: int | None  # where the `name:` line that it is part of starts


class _Answer:
    def __init__(self, facts: Sequence[Fact], answer: str, question: str, files: Sequence[str]) -> None:
        self.facts, self.question, self.asked = facts, question, words_in(question)
        self.source = "\n".join(map(fold, files))
        self.name_words = {fact.name: words_in(fold(fact.name)) for fact in facts}
        self.by_spelling = {_spelling(_plain(fold(fact.name))) or "\0": fact.name for fact in facts}
        spellings = ("[ _-]?".join(map(re.escape, key)) for key in sorted(self.by_spelling, key=len)[::-1])
        self.name = rf"(?<![a-z\d-])(?P<name>{'|'.join(spellings)})(?![a-z\d])"
        for asked in re.findall(r"[^\n.!?。]{8,300}\?", question):
            answer = re.sub(f"{re.escape(asked.strip())}(?!:)", "", answer)
        self.whole = _plain(answer)
        self.text = text = self._readable(_plain(without_pastes(answer, files, facts)))
        self.values = {fact.name: self._mentions(fact, text) for fact in facts}
        self.decoys = {f.name: [span for decoy in f.decoys for span in spans(text, decoy)] for f in facts}
        self.yes_or_no = {fact.name for fact in facts if fold(fact.value) in (*_YES, *_NO)}
        for fact in (fact for fact in facts if fact.name in self.yes_or_no):
            self.decoys[fact.name] += _yes_or_no(fold(fact.value) in _NO, fact, text, question)
        self.taken = taken = [span for found in self.values.values() for span in found]
        names = re.finditer(self.name, text)
        self.names = [n for n in names if text.startswith(":", n.end()) or not _overlaps(n.span(), taken)]
        self.clauses = self._clauses()

    def _readable(self, text: str) -> str:
        """With headings, rows and tags as `name: value` lines, and of a long text only its start and end."""
        text = _NUMBERING.sub("", re.sub(r"(?m)^[-=|: ]+\n|\b(?:\d+ ?\+ ?)+\d+ ?=", "", text))
        text = re.sub(rf"(?m)^{self.name}:?\s*\n\s*+(?!{self.name.replace('?P<name>', '')})", r"\1: ", text)
        text = re.sub(rf"(?m)^\| *{self.name} *\|(?! *{self.name.replace('?P<name>', '')})", r"\1:", text)
        text = re.sub(rf"(?m)^({self.name}:[^|\n]*)\|(.+)", r"\1(\3", text)  # further cells are comment
        text = re.sub(rf"<{self.name}>", r"\n\1: ", text)
        text = re.sub(rf"\( ?{self.name} ?\)", r"\1", text)
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        room = _SPARE_BYTES + sum(len(f"{fact.name}{fact.value}".encode()) + 80 for fact in self.facts)
        most = _SPARE_LINES + 3 * len(self.facts)
        if len("".join(lines).encode()) > room or len(lines) > most:
            is_field = re.compile(rf"{self.name}:").match
            ends = ([*lines, ""], [*lines[::-1], ""])
            head, tail = ([e[0], *takewhile(is_field, e[1:most])] * any(map(is_field, e[:2])) for e in ends)
            opening = lines[:1] if len(lines[0]) < 200 and "=" not in lines[0] else []
            lines = [line[:room] for line in (*(head or opening), *tail[::-1])]
        return "\n".join(lines)

    def _mentions(self, fact: Fact, text: str) -> list[Span]:
        name, question, found = fold(fact.name), self.question, set[Span]()
        source = "\n".join([question, self.source, *map(fold, fact.decoys)])
        for form in (_plain(fold(form)) or fold(form) for form in (fact.value, *fact.aliases)):
            if form in _YES or form in _NO:
                found.update(_yes_or_no(form in _YES, fact, text, question))
            elif re.fullmatch(r"\d+\.\d+", form) and re.search("version|release|版本", f"{name} {question}"):
                found.update(spans(text, form))
            else:
                found.update(typed_spans(text, form, name, source))
        return [span for span in found if _counts(text, span, question, name)]

    def _bounds(self, fact: Fact) -> Iterator[Span]:
        """Words beside the value that say no more than that the fact is a bound, as "or newer" does."""
        asked = _part_about(self.question, self.name_words[fact.name]) if self.facts[1:] else self.question
        called = f"{fold(fact.name)}\n{self._beside(fact.value)}\n{asked}"
        for (kind, words), (start, end) in product(_BOUNDS.items(), self.values[fact.name]):
            if re.search(f"{kind}|{words}", called):
                yield from (at.span() for at in re.compile(words).finditer(self.text, start - 25, end + 30))

    def _clauses(self) -> list[_Clause]:
        text, values, names = self.text, self.taken, [found.span() for found in self.names]
        joined = [(a[1], b[0]) for a, b in pairwise(names) if _LIST_GAP.fullmatch(text, a[1], b[0])]
        ends = {
            found.end(): bool(found["sentence"])
            for found in _CLAUSE_END.finditer(text)
            if not _overlaps(found.span(), [*values, *names, *joined])
        }
        ends |= {a: True for a, _ in names if a not in ends and _overlaps((a - 2, a - 1), values)
                 and re.match(rf"{self.name} ?[:=]", text[a:])}  # fmt: skip
        blanked = list(text)
        decoys = [span for found in self.decoys.values() for span in found]
        bounds = [span for fact in self.facts for span in self._bounds(fact)]
        for mark, found in ((" ", [*names, *decoys, *bounds]), ("\0", values)):
            for start, end in found:
                blanked[start:end] = mark * (end - start)
        clauses: list[_Clause] = []
        sentence = 0
        for start, end in pairwise([0, *sorted(ends), len(text)]):
            sentence += ends.get(start, 0)
            if not (words := text[start:end].strip(" \n{}[](),.;。")):
                continue
            named = [found for found in self.names if start <= found.start() < end]
            stems = words_in(re.sub(r"[\w-]+\.[a-z]{2,4}\b", "", words))  # a file's name names no fact
            clause = _Clause(start, end, sentence, "".join(blanked[start:end]), stems, set(), None)
            # Outside a label, a name as short as "a" is likelier to be some other word.
            clause.about = {self._fact_named(n[0]) for n in named if len(n[0].encode()) > 2}
            if label := re.match(rf"\W*(?:\w+: )?(?:the )?{self.name}(?:, in \S+)? ?[:=]", text[start:end]):
                clause.about, clause.field = {self._fact_named(label["name"])}, start
            clause.about = clause.about or self._hinted(clause)
            last = clauses[-1] if clauses and clause.field is None else None
            # A clause goes on with the one before, unless each has a value of its own.
            if last and last.sentence == sentence and clause.about <= last.about:
                if last.field is not None or "\0" not in last.text or "\0" not in clause.text:
                    clause.about, clause.field = last.about, last.field
            elif last and words.startswith("value:"):
                clause.about = last.about
            clauses.append(clause)
        return clauses

    def _fact_named(self, name: str) -> str:
        return self.by_spelling[_spelling(name)]

    def _hinted(self, clause: _Clause) -> set[str]:
        """The facts that alone have a word of the clause in their name."""
        owners = ([name for name, words in self.name_words.items() if word in words] for word in clause.words)
        return {found[0] for found in owners if len(found) == 1}

    def outcome(self, fact: Fact) -> Outcome:
        """Each of the fact's own lines is read apart, and they must agree."""
        own = self._standing(fact)
        if own is None:
            return "unclear"
        fields = dict.fromkeys(clause.field for clause in own if clause.field is not None)
        found = {self._read(fact, [clause for clause in own if clause.field == at]) for at in fields}
        if not fields:
            found = {self._read(fact, [c for c in self.clauses if c in own or self._has_room(fact, c)])}
        if found <= {"missing"}:
            is_unread = not self.values[fact.name] and self._mentions(fact, self.whole)
            return "unclear" if not fields and is_unread and len(fact.value) > 1 else "missing"
        return "unclear" if len(found := found - {"missing"}) > 1 else found.pop()

    def _standing(self, fact: Fact) -> list[_Clause] | None:
        """The clauses about the fact since its last corrected line, or None if a line is only taken back.

        Between two of its lines, words that admit a mistake or speak of the first line's value correct it.
        """
        own, rivals = [clause for clause in self.clauses if fact.name in clause.about], self._rivals(fact)
        for turn in (clause for clause in self.clauses if clause.start != clause.field):
            earlier = [c for c in own if c.field is not None and c.start < turn.start]
            given = {self.text[slice(*span)] for c in earlier for span in _within(c, rivals)}
            is_admitted = _CORRECTION.search(turn.text)
            is_recalled = turn.field is None and given & {self.text[a:b] for a, b in _within(turn, rivals)}
            if not (earlier and (is_admitted or is_recalled)):
                continue
            if restated := [c for c in own if c.field is not None and c.field > turn.start]:
                own = [c for c in own if c.start >= restated[0].start]
            elif is_admitted and turn.field is None:
                rest = [c for c in self.clauses if c.sentence >= turn.sentence and c.about <= {fact.name}]
                offers = [c for c in rest if _within(c, rivals) and not _NEGATION.search(c.text)]
                if offers and not any(_within(c, self.values[fact.name]) for c in rest):
                    return None
        return own

    def _has_room(self, fact: Fact, clause: _Clause) -> bool:
        """Whether the clause names no fact of this one's type, or gives its value beside theirs."""
        is_open = clause.field is None and fact.name not in self.yes_or_no
        if not clause.about or (is_open and clause.about <= self.yes_or_no):
            return True
        found = [set(_within(clause, self.values[name])) for name in (fact.name, *clause.about)]
        return clause.field is None and all(found) and found[0].isdisjoint(set().union(*found[1:]))

    def _read(self, fact: Fact, clauses: list[_Clause]) -> Outcome:
        values, rivals = self.values[fact.name], self._rivals(fact)
        in_field = bool(clauses) and all(clause.field is not None for clause in clauses)
        holding = [clause for clause in clauses if _within(clause, values)]
        stating = [c for c in holding if not self._doubts(c) and self._is_stated(fact, c, clauses)]
        if not stating:
            for clause in clauses[:1] if in_field else clauses:
                offers = _within(clause, [*rivals, *self.taken] if clause.about else rivals)
                is_answer = offers or (in_field and words_in(clause.text))
                if is_answer and clause not in holding and not self._doubts(clause):
                    return "wrong"
            return "unclear" if holding else "missing"
        if in_field and stating[0] is not clauses[0] and not self._doubts(clauses[0]):
            return "unclear"  # the line starts with something else
        best = max(stating, key=lambda clause: self._fit(fact, clause))
        if self._is_out_of_order(fact, best, rivals):
            return "wrong"
        # Doubt that names no fact is about the unanswered ones, if there are any, unless it points back.
        is_general = all(self.values.values()) or not best.about
        later = [c for c in self.clauses if c.start > best.start and c.field is None]
        later = [c for c in later if c.about <= {fact.name}]
        doubting = [c for c in later if c.about or is_general or re.search(r"\b(?:that|this)\b|这", c.text)]
        if any(_GIVES_UP.search(clause.text) for clause in (*clauses, *doubting)):
            return "unclear"
        if in_field and any(_within(c, rivals) and not self._size(c, rivals) for c in later):
            return "unclear"  # the field goes on as a list
        objects = (self._objects(fact, best, clause, rivals) for clause in clauses)
        return "unclear" if any(objects) else "correct"

    def _doubts(self, clause: _Clause) -> bool:
        """Whether the clause denies, hedges or gives up, in words that are not the question's own."""
        own = re.sub(r"(.)[不没]\1", "", " ".join([self.question, *self.name_words]))
        text = clause.text
        denials = (text[at.start() : max(at.end(), at.start() + 3)] for at in _NEGATION.finditer(text))
        is_denied = any(not (len(word.strip().encode()) > 3 and word in own) for word in denials)
        return is_denied or bool(_HEDGE.search(text) or _GIVES_UP.search(text))

    def _size(self, clause: _Clause, without: list[Span]) -> int:
        """How many more words the clause has."""
        text = clause.text
        for start, end in without:
            text = text.replace(self.text[start:end], " ")
        return _size(text)

    def _fit(self, fact: Fact, clause: _Clause) -> int:
        """How plainly the clause says that it answers this fact."""
        if clause.start == clause.field or re.search(r"\banswer\b|答案", clause.text):
            return 1000
        return 10 * len(clause.words & self.name_words[fact.name]) + len(clause.words & self.asked)

    def _is_stated(self, fact: Fact, clause: _Clause, clauses: list[_Clause]) -> bool:
        """Whether the value is the clause's point. A short number or a common word may be there by chance."""
        value, extra = fold(fact.value), _size(clause.text)
        if fact.name in self.yes_or_no:  # "Yes, I can help" is about the speaker
            return clause.field is not None or not re.match(r" ?(?:i\b|我)", self.text[clause.end :])
        if value in _COMMON_WORDS:
            return not re.search(r"\0[^\0]*[^\W_][^\0]*\Z", re.sub(r"(?:and|but|so)\Z", "", clause.text))
        if any(fact.found_in(decoy) for other in self.facts for decoy in other.decoys):
            return fact.name in clause.about
        fit = self._fit(fact, clause)
        if value.isalpha() and re.search(r"\0/\w|\w/\0", clause.text):
            return False
        if not re.search(r"\d", value):  # no look-alike would show that another clause answers
            return not extra or all(self._fit(fact, other) <= fit for other in clauses)
        is_whole_answer = len(self.clauses) == 1 and not re.search(r"\bi\b|\bfile|我|文件", clause.text)
        return len(value) > 3 or extra <= 1 or fit > 1 or is_whole_answer

    def _objects(self, fact: Fact, best: _Clause, clause: _Clause, rivals: list[Span]) -> bool:
        """Whether a clause takes back what `best` states, or offers something else."""
        is_near, is_denied = clause.sentence == best.sentence, _NEGATION.search(clause.text)
        in_brackets = self.text[clause.start - 1 : clause.start] == "("
        if _within(clause, rivals):
            if clause is best:
                return True
            if _HEDGE.search(clause.text) or re.search(r"\b(?:now|actually)\b|现在|实际|[改换]", clause.text):
                return not is_denied
            # A value with words of its own, and fewer of the question's, is about something else.
            scope = [clause] if is_near else [c for c in self.clauses if c.sentence == clause.sentence]
            is_aside = self._fit(fact, clause) < self._fit(fact, best) + in_brackets
            is_aside = is_aside and any(self._size(part, rivals) for part in scope)
            own = words_in(self._beside(fact.value)) | self.name_words[fact.name]
            labels = [words_in(self._beside(self.text[a:b])) - own for a, b in _within(clause, rivals)]
            if any(words & best.words for words in labels) and best.field is None and not is_aside:
                return not is_denied
            is_named = self.name_words[fact.name] <= clause.words
            is_aside |= not is_named and all(words & clause.words for words in labels)
            return not (is_denied or is_aside or re.search(r"\b(?:was|default)\b|默认", clause.text))
        if clause is best or fold(fact.value) in _COMMON_WORDS:
            return False
        if _within(clause, self.values[fact.name]):
            return bool(is_denied)
        if "\0" in clause.text:  # another fact's value
            return is_near and clause.field is not None and not (in_brackets or _size(clause.text))
        # A name has no look-alikes, so any short item that is listed with it is a rival.
        words = clause.text.replace(" and", "").strip(" ,/").split()
        is_item = 0 < _size(clause.text) == len(words) <= 2 and not (in_brackets or is_denied)
        if is_item and not re.search(r"\d", fact.value) and not re.search(r"[\d:]", clause.text):
            return is_near or not (best.about or _size(best.text))
        is_objection = is_denied and re.search(r"(?:but|and|但)\Z", self.text[best.start : clause.start])
        return is_near and clause.start > best.start and bool(is_objection or _HEDGE.search(clause.text))

    def _beside(self, value: str) -> str:
        """The words that the files give with a value."""
        sides = []
        for start, end in islice(spans(self.source, value), 3):
            sides.append(_CLAUSE_END.split(self.source[max(0, start - 60) : start])[-1])
            sides.append(_CLAUSE_END.split(self.source[end : end + 60])[0])
        return " ".join(sides)

    def _is_out_of_order(self, fact: Fact, clause: _Clause, rivals: list[Span]) -> bool:
        """As in "a and b are 2 and 1", or a table with the names in its header."""
        listed = [c for c in self.clauses if fact.name in c.about and len(c.about) > 1]
        listed = [c for c in listed if re.search(r"[,|、和与]| and ", c.text[:-1])]
        if not listed or clause.field is not None:
            return False
        names = [self._fact_named(n[0]) for n in self.names if listed[0].start <= n.start() < listed[0].end]
        given = sorted({span for name in names for span in (*self.values[name], *rivals)})
        if fact.name not in names or len(given) != len(names):
            return False
        return given[names.index(fact.name)] not in self.values[fact.name]

    def _rivals(self, fact: Fact) -> list[Span]:
        """Decoys and look-alikes that are no fact's value, and not in the question."""
        text, name, asked = self.text, fold(fact.name), self.question
        forms = {fact.value, *(text[start:end] for start, end in self.values[fact.name][:5])}
        alike = {(a, b) for form in forms for a, b in look_alikes(text, form) if text[a:b] not in asked}
        alike = {span for span in alike if not _WHOLE.search(text, max(0, span[0] - 12), span[0])}
        free = (span for span in {*alike, *self.decoys[fact.name]} if not _overlaps(span, self.taken))
        return [span for span in free if _counts(text, span, asked, name)]


def _spelling(name: str) -> str:
    """The same for `admin port`, `admin_port` and `adminPort`."""
    return re.sub(r"[\s_-]", "", name)


def _plain(text: str) -> str:
    for pattern, plain in _MARKUP:
        text = re.sub(pattern, plain, text)
    return fold(re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text))


def _part_about(question: str, name: frozenset[str]) -> str:
    return max(re.split(r"[,.?。]|\band\b", question), key=lambda part: len(words_in(part) & name))


def _yes_or_no(is_yes: bool, fact: Fact, text: str, question: str) -> list[Span]:
    """Where the word stands alone, or a clause says no more than the question does, as a statement."""
    words = "|".join(_YES if is_yes else _NO)
    alone = rf"(?:(?<![\w/-])|(?<=[是为]))(?:{words})(?= *(?:[^\w\s/?'-]|- |$|and\b|but\b))"
    found = [word.span() for word in re.finditer(alone, text, re.MULTILINE)]
    name = words_in(fold(fact.name).replace("是否", ""))
    asked = words_in(_part_about(re.sub("是否|吗", "", question), name))
    if _NOT.search(question) or re.search(r"\bor\b|还是", question):
        return found
    for clause in re.finditer(r"(?<![^\n,.;。:(])[^\n,.;。:?(]++(?![:?])", text):
        said, denial = words_in(_NOT.sub(" ", clause[0])), _NOT.search(clause[0])
        before = text[text.rfind("\n", 0, clause.start()) + 1 : clause.start()]
        if _spelling(before) == f"{_spelling(fold(fact.name))}:":
            is_statement = bool(said)
        else:
            has_verb = re.search(r"\w (?:is|are|was|were|has|have)\b|[已了会能要]|可以|支持", clause[0])
            is_statement = bool(said and (denial or has_verb)) and (name <= said or asked == said)
        is_only_asked = said <= name | asked and not re.search("是否|吗", clause[0])
        if is_statement and is_only_asked and is_yes != bool(denial):
            found.append((clause.end() - len(clause[0].lstrip()), clause.end()))
    return found


def _counts(text: str, span: Span, question: str, name: str) -> bool:
    """Not a line number, a count of what was read, or what something was changed from."""
    near, after = (max(0, span[0] - 12), span[0]), text[span[1] : span[1] + 16]
    counted = re.match(r" ?(?:more )?(files|lines|characters|行|个文件)", after)
    place = text[slice(*span)].isdigit() and _PLACE.search(text, *near)
    is_place = place and place[0].strip() not in name.replace("_", " ").split()
    is_count = counted and counted[1].rstrip("s") not in f"{question} {name}"
    is_origin = _ORIGIN.search(text, *near) and re.match(r"\S* ?(?:to\b|[改变调更升降])", after)
    return not (is_place or is_count or is_origin or re.match(r" ?(?:→|->)", after))


def _size(text: str) -> int:
    """How many words say something. Two Chinese characters make one."""
    words = [word for word in words_in(text) - _FILLER if word.isascii() or len(word) > 1]
    return sum(word.isascii() for word in words) + (sum(not word.isascii() for word in words) + 1) // 2


def _overlaps(span: Span, others: list[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)


def _within(clause: _Clause, found: list[Span]) -> list[Span]:
    return [span for span in found if clause.start <= span[0] < clause.end]
