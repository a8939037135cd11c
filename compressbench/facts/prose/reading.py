"""Whether prose states a fact's value in earnest.

The answer is cut into clauses. A fact's own `name: value` line decides; without one, the prose does. The
value must be stated with no doubt, and must beat each rival, such as another number: the words beside the
value must fit the fact better than those beside the rival do. After a self-correction, only what follows
it counts.
"""

import re
from collections.abc import Sequence

from compressbench.facts.fact import Fact
from compressbench.facts.matching import Span, fold
from compressbench.facts.prose.clauses import Clause, Mention, ProseAnswer
from compressbench.facts.prose.wording import (
    CORRECTION,
    DENIAL,
    GENERAL,
    GIVES_UP,
    GUESS,
    HEDGE,
    SPEAKER,
    Words,
    denies,
    is_unsure,
    size,
    stems,
    stress,
)
from compressbench.facts.spellings import TRUTH

_EMPHASIS = re.compile(r"(?:there is )?no doubt|i would say|毫?无疑问?")  # these only look like doubts
_LONGER_NAME = re.compile(r": ?\0{2,3}(?![市区县省了的])[\u4e00-\u9fff]\W*\Z")  # 王建国 is not 王建
_COMMON_WORDS = ("none", "on", "off", "无", "有")


def not_vetoed(
    claimed: set[str], facts: Sequence[Fact], answer: str, question: str, files: Sequence[str]
) -> set[str]:
    """Of the facts that a restatement gives rightly, by name, those whose values the answer does state.

    This reader cannot check a value's label in another language than the fact's name. It leaves that to the
    restatement, unless it has caught that restatement in a mistake about another fact.
    """
    read = ProseAnswer(facts, _EMPHASIS.sub("", fold(answer)), fold(question), files)
    readings = {fact.name: _FactInProse(read, fact) for fact in facts if fact.name in claimed}
    stated = {name for name, reading in readings.items() if reading.is_stated()}
    if stated == claimed:
        return stated
    return {name for name in stated if not readings[name].has_foreign_label()}


class _FactInProse:
    """What an answer says about one fact."""

    def __init__(self, answer: ProseAnswer, fact: Fact) -> None:
        self.answer, self.text, self.fact, self.value = answer, answer.text, fact, fold(fact.value)
        self.named, self.asked = answer.name_words[fact.name], stems(answer.question)
        self.is_name = not (re.search(r"\d", self.value) or self.value in TRUTH)
        self.fields = {c.field for c in answer.clauses if c.field and answer.names[c.field] == fact.name}
        self.clauses, self.mentions = answer.clauses, list(answer.mentions(fact))
        if start := self._last_correction():
            self.fields = {field for field in self.fields if field[0] >= start}
            self.clauses = [clause for clause in self.clauses if clause.start >= start]
            self.mentions = [mention for mention in self.mentions if mention.span[0] >= start]
        self.rivals = [m for m in self.mentions if not (m.is_value or self._denies(m.text))]

    def is_stated(self) -> bool:
        """Each of the fact's own lines must state it, or give no answer. Without any, the prose decides."""
        if not self.fields:
            return self._is_stated_in_prose()
        return set(map(self._is_stated_in_field, self.fields)) - {None} == {True}

    def has_foreign_label(self) -> bool:
        """Whether the value stands only in prose of another language than the fact's name."""
        return not self.fields and all(self._is_foreign(m) for m in self.mentions if m.is_value)

    def _is_foreign(self, mention: Mention) -> bool:
        """Whether its words are English for a Chinese name, or the reverse, and none belongs to the fact."""
        is_english = all(word.isascii() for word in mention.label)
        is_other_language = size(mention.label) > 0 and is_english != self.fact.name.isascii()
        return is_other_language and not self._has_own_words(mention)

    def _has_own_words(self, mention: Mention) -> bool:
        """Whether a word beside it is from the name, the question, or the value's place in the files."""
        in_files = mention.label & self.answer.beside(self.value)
        return bool(self._fit(mention.label) or self._stress(mention) or in_files)

    def _is_stated_in_field(self, field: Span) -> bool | None:
        """The line must start with the value. What follows is comment, unless it offers another.

        None for a line that gives no answer at all.
        """
        line = [c for c in self.clauses if c.field == field and stems(self.text[field[1] : c.end])]
        held = [mention for mention in self.mentions if mention.is_value and mention.clause.field == field]
        first_sure = next((clause for clause in line if not self._doubts(clause.text)), None)
        if (best := next(filter(self._states, held), None)) is None:
            opens_with_answer = first_sure is not None and first_sure is line[0]
            return False if held or opens_with_answer else None
        if first_sure and self._follows_another_answer(best, first_sure, field):
            return False
        return self._is_only_answer(best, line, field)

    def _is_only_answer(self, best: Mention, line: list[Clause], field: Span) -> bool:
        if any(HEDGE.search(clause.text) for clause in line if clause.start < best.clause.start):
            return False  # it is the end of a range, or a second guess
        is_one_of_several = any(self._is_offered(rival, best, field) for rival in self.rivals)
        return not (is_one_of_several or self._is_taken_back(best))

    def _follows_another_answer(self, best: Mention, first: Clause, field: Span) -> bool:
        """Whether the line's `first` sure clause stands before the value, and is no other word for it."""
        if first.start >= best.clause.start:
            return False
        if re.search(r"\w", best.text):
            return True
        lead, source = self.text[field[1] : first.end].strip(":= ("), self.answer.source
        is_gloss = best.clause.is_bracketed and source and lead not in source
        return self.is_name and not is_gloss

    def _is_offered(self, rival: Mention, best: Mention, field: Span) -> bool:
        """Whether a rival is given as an answer beside the value of a fact's own line."""
        if rival.clause.field != field:  # the line may go on as a list, or be overruled
            is_overruling = self._stress(rival) > 1 or not size(rival.label - self.named)
            is_overruling &= self.named <= rival.label
            is_offered = (rival.is_alone and not rival.clause.is_bracketed) or is_overruling
            return is_offered and rival.span > best.span and not rival.clause.field
        if rival.span < best.span:
            return self._beats(rival, best)
        is_labelled = size(rival.words - best.words - self.named - {"到", "至"})
        is_comment = is_labelled or self.text[best.span[0] : rival.span[1]] in self.answer.source
        return not is_comment or bool(HEDGE.search(rival.text)) or self._stress(rival) > 1

    def _is_stated_in_prose(self) -> bool:
        """The value must be stated, and must beat every rival."""
        stating = [mention for mention in self.mentions if mention.is_value and self._states(mention)]
        if not stating:
            return False
        best = max(stating, key=lambda mention: self._fit(mention.label) + self._stress(mention))
        is_beaten = any(self._beats(rival, best) for rival in self.rivals)
        return not (is_beaten or self._is_misplaced(best) or self._is_taken_back(best))

    def _last_correction(self) -> int:
        """Where the answer starts anew: between two answers, it admits a mistake or explains the first."""
        start = 0
        for clause in self.clauses:
            if not clause.is_bracketed and self._corrects(clause, start):
                start = clause.start
        return start

    def _corrects(self, clause: Clause, start: int) -> bool:
        """Whether the clause sets aside what was answered since `start`."""
        earlier = [m for m in self.mentions if start <= m.span[0] < clause.start]
        later = [m for m in self.mentions if m.span[0] >= clause.start and not self._doubts(m.text)]
        has_answered = earlier or any(start <= at < clause.start for at, _ in self.fields)
        if not (has_answered and later):
            return False
        return bool(CORRECTION.search(clause.text)) or self._explains(clause, earlier, later)

    def _explains(self, clause: Clause, earlier: list[Mention], later: list[Mention]) -> bool:
        """Whether the clause says what an earlier line's value really was, and a new line follows."""
        given = {m.quote for m in earlier if m.clause.field}
        is_explained = any(m.clause is clause and m.quote in given for m in self.mentions)
        is_explained |= bool(re.search(r"\bthat(?:'s| is| was)\b|那是", clause.text))
        return is_explained and not clause.field and any(m.clause.field for m in later)

    def _denies(self, text: str) -> bool:
        return denies(text, asked=f"{self.answer.question} {fold(self.fact.name)}")

    def _stress(self, mention: Mention) -> int:
        return stress(mention.text, self.answer.question)

    def _doubts(self, text: str) -> bool:
        return self._denies(text) or is_unsure(text)

    def _fit(self, words: Words) -> int:
        """How well the words say that this fact is meant. Those of its name count twice."""
        return len(words & self.named) + len(words & (self.asked | self.named))

    def _states(self, mention: Mention) -> bool:
        """Whether it gives the value in earnest. A short number or a common word may be there by chance."""
        clause = mention.clause
        if is_unsure(clause.text) or self._denies(mention.text):
            return False
        if self.value in TRUTH:  # "Yes, I can help" is about the speaker
            return bool(clause.field) or not re.match(r" ?(?:i\b|我)", self.text[clause.end :])
        if self.value in _COMMON_WORDS:
            return not re.search(r"\0.*[^\W_]", mention.text)
        if self.is_name:
            is_longer = clause.field and _LONGER_NAME.search(mention.text)
            return not (self.value.isalpha() and (is_longer or re.search(r"\0/\w|\w/\0", mention.text)))
        return bool(clause.field) or len(self.value) > 3 or self._means_short_number(mention)

    def _means_short_number(self, mention: Mention) -> bool:
        """Whether a number of up to three digits in prose is the answer, and no aside."""
        clause = mention.clause
        if not size(mention.words):
            return True
        fit = (
            self._fit(mention.label)
            + len(mention.label & self.answer.beside(self.value))
            + self._stress(mention)
        )
        is_aside = clause is not self.clauses[0] and len(mention.quote) < 3 and size(mention.words) > 1
        is_aside |= mention.quote == "one" or self.text.startswith(("but", "但"), clause.end)
        return fit > 1 or not (SPEAKER.search(mention.text) or (is_aside and not fit))

    def _beats(self, rival: Mention, best: Mention) -> bool:
        """Whether the rival's words make it the answer as much as the value's do, by question and files."""
        if HEDGE.search(self.text, max(rival.clause.start, rival.span[0] - 16), rival.span[1] + 2):
            return True
        if not size(rival.label):
            is_concluded = self._stress(best) > 0 and rival.span < best.span
            return rival.clause is best.clause or (rival.is_alone and not is_concluded)
        if not size(rival.label - best.label):
            return self._fit(rival.label) >= self._fit(best.label)
        ours, theirs = self.answer.beside(self.value), self.answer.beside(rival.quote)
        ours, theirs = ours - theirs, theirs - ours - self.asked - self.named

        def claim(mention: Mention) -> int:
            in_files = len(mention.label & ours) - 2 * len(mention.label & theirs)
            return self._fit(mention.label | stems(mention.quote)) + in_files + self._stress(mention)

        # With nothing to choose between them, the first is the answer, unless the other is a known trap
        # or the labels are in a language that cannot be compared with the fact's.
        is_trap = rival.span in self.answer.decoys[self.fact.name] or (rival.label - best.label) & self.named
        wins_tie = bool(is_trap) or rival.span < best.span or self._is_foreign(best)
        return claim(rival) + wins_tie > claim(best)

    def _is_misplaced(self, best: Mention) -> bool:
        """Whether the value is called what the files call another, or another clause answers better."""
        if self._has_other_label(best) or self._has_look_alikes_words(best):
            return True
        return self.is_name and size(best.label) > 0 and self._has_better_clause(best)

    def _has_other_label(self, best: Mention) -> bool:
        """Whether it has the label of a line near the value's in the files, and no word of its own."""
        labels = self.answer.labels_near(self.value)
        return not self._has_own_words(best) and any(label <= best.words for label in labels)

    def _has_look_alikes_words(self, best: Mention) -> bool:
        """Whether its words are those that the files give with a look-alike, and not with the value."""
        if self.named <= best.label:
            return False
        ours = self.answer.beside(self.value)
        return any(
            best.words & (theirs - ours - self.asked - self.named) and not best.label & (ours - theirs)
            for theirs in self.answer.beside_look_alikes(self.value)
        )

    def _has_better_clause(self, best: Mention) -> bool:
        """A name has no look-alikes, so any clause that says something new may give another."""
        news = (c for c in self.clauses if "\0" not in c.text and size(c.words - self.asked - self.named))
        claims = [c for c in news if not (SPEAKER.search(c.text) or self._doubts(c.text))]
        if len(self.answer.facts) > 1 and self.named <= best.label:  # the others answer the other facts
            claims = [clause for clause in claims if clause.words & self.named]
        own, is_vague = self._fit(best.label | stems(self.value)), not best.label & (self.asked - self.named)
        fits = (self._fit(c.words) * (3 if is_vague and c.text.startswith("but") else 1) for c in claims)
        return max(fits, default=0) > own

    def _is_taken_back(self, best: Mention) -> bool:
        """Whether another clause denies the value, gives up, or lists another with it."""
        again = (
            m for m in self.mentions if m.is_value and m.span > best.span and self.value not in _COMMON_WORDS
        )
        denials = (m for m in again if m.clause.field == best.clause.field and self._denies(m.text))
        if any(size(m.words - self.named) < 3 and not HEDGE.search(m.text) for m in denials):
            return True
        tests = (self._gives_up, self._objects, self._lists_another)
        return any(
            test(clause, best) for clause in self.clauses if clause is not best.clause for test in tests
        )

    def _gives_up(self, clause: Clause, best: Mention) -> bool:
        """Whether it says that this fact is not known, and not that some other thing is not."""
        answer, is_guess = self.answer, bool(GUESS.search(clause.text))
        if not (is_guess or GIVES_UP.search(clause.text)):
            return False
        about = {answer.names[clause.field]} if clause.field else answer.about(clause.span, answer.facts)
        is_named = bool(best.clause.field or best.label & self.named)
        points_back = re.search(r"\bth(?:at|is)\b|这", clause.text)
        is_for_unanswered = is_named and len(about) > 1 and not (all(answer.values.values()) or points_back)
        if self.fact.name not in about or is_for_unanswered:
            return False
        if is_guess or clause.sentence == best.clause.sentence:
            return True
        return self._is_general_caveat(clause, best, is_named)

    def _is_general_caveat(self, clause: Clause, best: Mention, is_named: bool) -> bool:
        """Where the fact was named, a caveat with a subject of its own is only about that subject."""
        start = (
            next(c.start for c in self.clauses if c.sentence == clause.sentence) if is_named else clause.start
        )
        words = stems(GIVES_UP.sub(" ", self.text[start : clause.end]))
        is_general = self._fit(words) > is_named or not size(words - self.asked - GENERAL)
        return is_general and not (best.clause.field and clause.start < best.clause.start)

    def _objects(self, clause: Clause, best: Mention) -> bool:
        """Whether the value's sentence goes on with "but that is wrong", "(maybe)" or "or Bob"."""
        if clause.sentence != best.clause.sentence or clause.start < best.span[0] or "\0" in clause.text:
            return False
        words = stems(DENIAL.sub(" ", HEDGE.sub(" ", self.text[slice(*clause.span)])))
        is_pointed = not size(words - self.named - GENERAL) or re.match(r" *(?:or\b|或)", clause.text)
        return bool(is_pointed) and self._doubts(clause.text)

    def _lists_another(self, clause: Clause, best: Mention) -> bool:
        """Whether the clause is only another name, as in "Alice, Bob" but not in "Lyon, France"."""
        gap = self.text[best.span[1] : clause.start] if clause.start >= best.span[1] else None
        item = re.sub(r"^ *(?:and|和)", "", clause.text).strip(" ,;/、.。\n")
        is_item = 0 < size(stems(item)) == len(item.split()) <= 2 or re.fullmatch(
            r"[\u4e00-\u9fff]{2,3}", item
        )
        is_note = clause.is_bracketed or re.search(r"\bv?\d|[:!\0]", item) or self._doubts(item)
        if is_note or not (
            self.is_name and is_item and (gap in (" ", "", ",", "、", ";", " / ") or not size(best.words))
        ):
            return False
        is_only_one = gap == "," and not re.match(r",|and|、", self.text[clause.end - 1 :].lstrip())
        source = self.answer.source  # a rival would be in the files, and apart from the value
        return not (is_only_one and source and (item not in source or f"{best.quote}, {item}" in source))
