"""Cuts a folded answer into plain clauses, and finds where each fact's name and value stand in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from compressbench.facts.fact import Fact
from compressbench.facts.form import without_markup
from compressbench.facts.matching import Span, fold, holds, overlaps, spans
from compressbench.facts.prose.layout import readable
from compressbench.facts.prose.wording import BOUNDS, Words, is_unsure, size, stems
from compressbench.facts.prose.yes_no import yes_or_no
from compressbench.facts.spellings import TRUTH, look_alikes, loose_spans, spellings

_CLAUSE_END = re.compile(
    r"(?P<sentence>[\n。]|[.!?](?!\S)(?<!\b[md][rs]\.)(?<!\b(?:mrs|apt|tel|ref|i\.e)\.)(?<!approx\.))"
    r"|[;、(){}—]|,(?!\d{3}\b| in \S+:)| [/-] (?!\d+ ?[=+-])|:(?= [a-z]+ \S+ [a-z]+ )"
    r"|(?=\b(?:and|but|while|so|which|who|because|since|whereas|until|unless|(?:al)?though|out of|instead of"
    r"|(?:after|before)(?! \d)|rather than|replacing|compared|versus|vs)\b|和|但|而|(?<!原)因为|所以)"
)
_LINK = re.compile(r"(?<=\w) (?:for|at|to|with|from|on|in|by|plus|against|than)\b|[到至比]")
_SECOND_WORD = re.compile(r"(?<=[a-z]) (?=[a-z])")
_LEAD_IN = re.compile(r" *(?:(?:for|in|on|at|after|before|by|under|as)\b|[在对按]|.*:)")
_LIST_GAP = re.compile(r"(?>(?:[\s,、/|&和与]|\b(?:and|the)\b)*)")
_PREFIX = re.compile(r"\b([a-z]{2,})-?(?=\d)")
_NONE = re.compile(r"\b(?:no|none|nil)\b|没有|无")
_LEFT = stems("left remaining currently any found today 目前 当前 任何 已经 剩余")
_PLACE = re.compile(r"(?:\b(?:lines?|rows?|section|page|step) ?|\.(?:py|md|ini|txt|ya?ml|toml|log):)\Z")
_COUNT = re.compile(r" ?(?:more )?(files|lines|characters|[行页章节步]|部分|个文件)")
_OPERATOR = r"(?: [a-z]+)? ?(?:[+×÷]| [-x/] ) ?[$€£¥]?"
_WHOLE = r"\d \(?(?:out )?of (?:the )?\Z"  # the 20 of "17 of the 20"
_IS_START = re.compile(
    r"start|begin|\bopens?\b|from|origin|\bold|previous|before|开始|之前|出发|发[货出]|[起原旧]"
)


@dataclass
class Clause:
    start: int
    end: int
    sentence: int
    text: str  # with the facts' names and decoys blanked out, and their values as NULs
    words: Words
    field: Span | None  # the name that starts the `name: value` line that it is part of
    is_bracketed: bool

    @property
    def span(self) -> Span:
        return self.start, self.end


@dataclass
class Mention:
    """A place where the answer gives a fact's value, or a rival."""

    span: Span
    quote: str
    is_value: bool
    clause: Clause
    text: str  # its part of the clause's text
    words: Words  # the other words in that part
    label: Words  # the same, with those of a clause that leads up to it

    @property
    def is_alone(self) -> bool:
        return not size(self.clause.words - stems(self.quote))


class ProseAnswer:
    def __init__(self, facts: Sequence[Fact], answer: str, question: str, files: Sequence[str]) -> None:
        self.facts, self.question = facts, question
        self.source = "\n".join(map(fold, files))
        self.name_words = {fact.name: stems(fold(fact.name)) for fact in facts}
        for asked in map(str.strip, re.findall(r"[^\n.!?。]{8,300}\?", question)):
            answer = answer if f"{asked}:" in answer else answer.replace(asked, "")
        self.text = text = readable(answer, facts)
        self.values = {fact.name: self._find(fact, text) for fact in facts}
        self.decoys = {f.name: [span for decoy in f.decoys for span in spans(text, decoy)] for f in facts}
        for fact in (fact for fact in facts if fold(fact.value) in TRUTH):
            self.decoys[fact.name] += self._yes_or_no(fact, text, not TRUTH[fold(fact.value)])
        self.taken = [span for found in self.values.values() for span in found]
        self.names = self._names()
        self.clauses = self._clauses()

    def _find(self, fact: Fact, text: str) -> list[Span]:
        """Where the text gives the fact's value."""
        name, found = fold(fact.name), list[Span]()
        source = "\n".join([self.question, self.source, *map(fold, fact.decoys)])
        if fact.value[0].isdigit():  # its name may be a prefix, as in PR-4812
            text = _PREFIX.sub(lambda at: " " * len(at[0]) if at[1] in name.split("_") else at[0], text)
        is_version = re.search("version|release|版本", f"{name} {self.question}")
        for form in (without_markup(fold(form)) or fold(form) for form in (fact.value, *fact.aliases)):
            if form in TRUTH:
                found += self._yes_or_no(fact, text, TRUTH[form])
            elif is_version and re.fullmatch(r"\d+\.\d+", form):
                found += spans(text, form)
            else:
                found += [
                    span for span in spellings(text, form, name, source) if not _NONE.match(text, span[0])
                ]
                if form == "0":
                    found += self._none(fact, text)
        return [span for span in _apart(found) if self._counts(fact, text, span)]

    def mentions(self, fact: Fact) -> Iterator[Mention]:
        """The value, its decoys, like facts' values and look-alikes, where they are given for this fact."""
        values = self.values[fact.name]
        kin = [f for f in self.facts if f is fact or _is_alike(self._given(fact), self._given(f))]
        rivals = [span for span in self._rivals(fact) if self._counts(fact, self.text, span)]
        owners = {span: other.name for other in kin for span in self.values[other.name]}
        found = _apart([*values, *(span for span in (*rivals, *owners) if not overlaps(span, values))])
        for mention, about in self._placed(fact, kin, found):
            span = mention.span
            if fact.name in about and (span in (*values, *rivals) or owners[span] not in about):
                yield mention

    def _placed(self, fact: Fact, kin: list[Fact], found: list[Span]) -> Iterator[tuple[Mention, set[str]]]:
        """Each of the places `found` as a mention, with the names of the like facts that it is given for."""
        text, values, in_order = self.text, self.values[fact.name], self._names_in_order(kin, found)
        for clause in self.clauses:
            is_label = clause.field and clause.start <= clause.field[0]
            if clause.field and is_label and self.names[clause.field] != fact.name:
                continue
            for span, part in _parts(text, clause, found):
                words = stems(f"{text[part[0] : span[0]]} {text[span[1] : part[1]]}")
                start, end = self._with_neighbour(clause, part, found, is_bare=not size(words))
                about = self._only_named(part, words) or self.about((start, end), kin)
                if in_order:
                    about = {in_order[span]}
                if clause.field and (is_label or len(about) == len(kin)):
                    about = {self.names[clause.field]}
                own = clause.text[part[0] - clause.start : part[1] - clause.start]
                label = stems(f"{text[start : span[0]]} {text[span[1] : end]}")
                yield Mention(span, text[slice(*span)], span in values, clause, own, words, label), about

    def _names_in_order(self, kin: list[Fact], found: list[Span]) -> dict[Span, str]:
        """Each place's fact, if all the names come first and then as many values: "a and b are 2 and 1"."""
        listed = [at for at, name in self.names.items() if any(name == other.name for other in kin)]
        if len(listed) == len(found) > 1 and listed[-1] < found[0]:
            return {span: self.names[at] for span, at in zip(found, listed, strict=True)}
        return {}

    def _only_named(self, part: Span, words: Words) -> set[str]:
        """The fact, of any type, whose name is all that this part says beside a value."""
        named = (name for at, name in self.names.items() if part[0] <= at[0] < part[1])
        return {name for name in named if not size(words - self.name_words[name])}

    def _rivals(self, fact: Fact) -> Iterator[Span]:
        """Decoys, and look-alikes that are no fact's value or name and not in the question."""
        yield from self.decoys[fact.name]
        for form in {self.text[start:end] for start, end in self.values[fact.name][:5]} or {fold(fact.value)}:
            for start, end in look_alikes(self.text, form, self.source):
                is_taken = overlaps((start, end), self.taken) or overlaps((end - 1, end), self.names)
                if not (is_taken or holds(self.question, self.text[start:end])):
                    yield start, end

    def _with_neighbour(self, clause: Clause, part: Span, found: list[Span], is_bare: bool) -> Span:
        """A mention's part, with a clause that labels it: "For staging, it is X", or "X (staging)"."""
        for other in (c for c in self.clauses if c.sentence == clause.sentence):
            is_free = not overlaps(other.span, [*found, *self.taken])
            leads_in = (
                (is_free or clause.is_bracketed) if is_bare else (is_free and _LEAD_IN.match(other.text))
            )
            if other.end == part[0] and leads_in and not other.is_bracketed:
                return other.start, part[1]
            if other.start == part[1] and is_bare and (is_free or other.text.startswith(("and", "和"))):
                return part[0], other.end
        return part

    def _counts(self, fact: Fact, text: str, span: Span) -> bool:
        """Not a line number, a count of what was read, a term of a sum, or the far end of "from A to B"."""
        before, after = text[max(0, span[0] - 40) : span[0]], text[span[1] : span[1] + 24]
        asked = f"{self._asked_of(fact)} {fold(fact.name)}"
        if re.search(r"\d", text[slice(*span)] + fact.value):
            if _is_term(before, after) or _is_place_or_count(fact, asked, before, after):
                return False
            is_no_count = before.endswith("/") or text[span[1] - 1] == "%" or re.match(r" ?[ap]m\b", after)
            if is_no_count and "how many" in asked:
                return False
        if _IS_START.search(asked):
            return not re.search(r"(?:(?:\bfrom|从|由)[^,.\n]+|\d ?)(?:\bto|[到至往]) ?\Z", before)
        is_origin = re.search(r"(?:\bfrom|[从由])[^,.\n\d]{0,16}\Z", before)
        is_origin = is_origin and re.match(
            r"[^,\n]{0,12}?(?: (?:to|through|until)\b|[改变调更升降增减到至])", after
        )
        is_former = re.search(r"\b(?:over|up|down|changed|moved) from \Z", before)
        return not (is_origin or is_former or re.match(r" ?(?:→|->)", after))

    def beside(self, value: str) -> Words:
        """The words that the files give with a value."""
        return stems(self._text_beside(value))

    def _text_beside(self, value: str) -> str:
        sides = []
        for start, end in islice(spans(self.source, value), 3):
            sides.append(_CLAUSE_END.split(self.source[max(0, start - 60) : start])[-1])
            sides.append(_CLAUSE_END.split(self.source[end : end + 60])[0])
        return " ".join(sides)

    def labels_near(self, value: str) -> list[Words]:
        """The `label:` of each line around the value's in the files."""
        labels = re.findall(r"(?m)^(.{1,40}?) ?[:=]", self._near(value))
        return [words for words in map(stems, labels) if size(words)]

    def beside_look_alikes(self, value: str) -> list[Words]:
        """The words that the files give with each value of the same shape near this one."""
        near = self._near(value)
        return [self.beside(near[start:end]) for start, end in look_alikes(near, value)]

    def _near(self, value: str) -> str:
        start = next(spans(self.source, value), (0, 0))[0]
        return self.source[max(0, start - 300) : start + 300]

    def _given(self, fact: Fact) -> str:
        """The value as the answer first writes it, if it does."""
        value, found = fold(fact.value), self.values[fact.name]
        return self.text[slice(*found[0])] if found and re.search(r"\d", value) else value

    def about(self, span: Span, facts: Sequence[Fact]) -> set[str]:
        """The facts that this part speaks of: those that share the most words of their names with it."""
        whole = {name for at, name in self.names.items() if span[0] <= at[0] < span[1]}
        words = stems(
            re.sub(r"(?<![\w-])[\w-]++\.[a-z]{2,4}\b", "", self.text[slice(*span)])
        )  # no file's name
        shared = {fact.name: words & self.name_words[fact.name] for fact in facts}
        best = {name for name, own in shared.items() if not any(own < other for other in shared.values())}
        return best & whole or best

    def _asked_of(self, fact: Fact) -> str:
        """The part of the question that is about the fact."""
        parts = re.split(r"[,.?。]|\band\b", self.question) if self.facts[1:] else [self.question]
        return max(parts, key=lambda part: len(stems(part) & self.name_words[fact.name]))

    def _yes_or_no(self, fact: Fact, text: str, truth: bool) -> list[Span]:
        found = yes_or_no(text, fold(fact.name), self._asked_of(fact), self.source)
        return [span for span, is_yes in found if is_yes == truth]

    def _none(self, fact: Fact, text: str) -> Iterator[Span]:
        """Where "none" or "no open incidents" stands for 0: its clause says nothing that was not asked."""
        asked = stems(self.question) | self.name_words[fact.name] | _LEFT
        for found in _NONE.finditer(text):
            before = re.split(r"[\n,.:;。]", text[: found.start()])[-1]
            after = re.split(r"[\n,.:;。(—]| - ", text[found.end() :])[0]
            if not size(stems(f"{before} {after}") - asked) and not is_unsure(before + found[0] + after):
                yield found.span()

    def _names(self) -> dict[Span, str]:
        """Where each fact is named. The longer of two names takes the place, and so does a value."""
        text, found = self.text, dict[Span, str]()
        for fact in sorted(self.facts, key=lambda fact: -len(fact.name)):
            for start, end in loose_spans(text, without_markup(fold(fact.name))):
                is_part = re.search(
                    r"[a-z\d-]\0|\0[a-z\d]", f"{text[start - 1 : start]}\0{text[end : end + 1]}"
                )
                # Outside a label, a name as short as "a" is likelier to be some other word.
                is_name = len(fact.name.encode()) > 2 and not overlaps((start, end), self.taken)
                if (is_name or text.startswith(":", end)) and not (is_part or overlaps((start, end), found)):
                    found[start, end] = fact.name
        return dict(sorted(found.items()))

    def _bounds(self, fact: Fact) -> Iterator[Span]:
        """Words beside the value that say no more than that the fact is a bound, as "or newer" does."""
        for kind, words in BOUNDS.items():
            for start, end in self.values[fact.name]:
                for found in re.compile(words).finditer(self.text, max(0, start - 25), end + 30):
                    called = f"{fold(fact.name)}\n{self._text_beside(fact.value)}\n{self._asked_of(fact)}"
                    if re.search(f"{kind}|{words}", called):
                        yield found.span()

    def _clauses(self) -> list[Clause]:
        text, decoys = self.text, [span for found in self.decoys.values() for span in found]
        labels = [name for name in self.names if re.match(r"(?:, in \S+)? ?[:=]", text[name[1] :])]
        ends, stops = self._ends(labels, decoys)
        blanked = self._blanked(decoys)
        clauses, sentence, field = list[Clause](), 0, None
        for start, end in pairwise([0, *sorted(stops | ends), len(text)]):
            if start in stops:
                sentence, field = sentence + 1, None
            for name in labels:
                if start <= name[0] < end and re.fullmatch(
                    r"\W*(?:[\w ]+: )?(?:the )?", text[start : name[0]]
                ):
                    field = name
            if (words := text[start:end]).strip(" \n{}[](),.;。"):
                shown, is_bracketed = "".join(blanked[start:end]), text[start - 1 : start] == "("
                clauses.append(Clause(start, end, sentence, shown, stems(words), field, is_bracketed))
        return clauses

    def _ends(self, labels: list[Span], decoys: list[Span]) -> tuple[set[int], set[int]]:
        """Where clauses end, and where sentences do. No name or value is cut."""
        text = self.text
        joined = [(a[1], b[0]) for a, b in pairwise(self.names) if _LIST_GAP.fullmatch(text, a[1], b[0])]
        whole = [*self.taken, *((a, b + text.startswith(":", b)) for a, b in self.names), *joined, *decoys]
        ends = [end for end in _CLAUSE_END.finditer(text) if not overlaps(end.span(), whole)]
        stops = {end.end() for end in ends if end["sentence"]}
        stops |= {start for start, _ in labels if overlaps((start - 2, start - 1), self.taken)}
        return {end.end() for end in ends}, stops

    def _blanked(self, decoys: list[Span]) -> list[str]:
        """The text's characters, with spaces for names, decoys and bounds, and NULs for values."""
        blanked, bounds = list(self.text), [span for fact in self.facts for span in self._bounds(fact)]
        for mark, found in ((" ", [*self.names, *decoys, *bounds]), ("\0", self.taken)):
            for start, end in found:
                blanked[start:end] = mark * (end - start)
        return blanked


def _is_term(before: str, after: str) -> bool:
    """Whether the number between these texts is part of a sum or a comparison."""
    is_operand = re.search(rf"\d{_OPERATOR}\Z|{_WHOLE}", before) or re.match(rf"{_OPERATOR}\d", after)
    return bool(is_operand or re.match(r" (?:more|less|[a-z]+er) than", after))


def _is_place_or_count(fact: Fact, asked: str, before: str, after: str) -> bool:
    """Whether the number between these texts is a line's, or counts what was read, and that was not asked."""
    place, count = _PLACE.search(before), _COUNT.match(after)
    if place and place[0].strip() not in re.split(r"[\W_]", fold(fact.name)):
        return True
    if not count or count[1].rstrip("s") in asked:
        return False
    return not (count[1] == "characters" and re.search(r"\b(?:long|length)\b", asked.replace("_", " ")))


def _is_alike(value: str, other: str) -> bool:
    """Whether one could be given for the other."""
    if value in TRUTH or other in TRUTH:
        return value in TRUTH and other in TRUTH
    return any(start == 0 for start, _ in look_alikes(other, value)) or not re.search(r"\d", value + other)


def _parts(text: str, clause: Clause, found: list[Span]) -> Iterator[tuple[Span, Span]]:
    """Each mention in the clause, and its part of it: "4 nights | for 2 guests", "port 80 | timeout 30"."""
    inside, cuts = [span for span in found if clause.start <= span[0] < clause.end], [clause.start]
    for (_, end), (start, _) in pairwise(inside):
        link = _LINK.search(text, end + 1, start) or _LINK.search(text, end, start)
        if not (link or stems(text[clause.start : inside[0][0]])):  # the words follow their values
            link = _SECOND_WORD.search(text, end + 1, start)
            end = start
        cuts.append(link.start() if link else end)
    return zip(inside, pairwise([*cuts, clause.end]), strict=False)


def _apart(found: list[Span]) -> list[Span]:
    """In order, and of two that overlap only the first or longer."""
    kept: list[Span] = []
    for span in sorted(found, key=lambda span: (span[0], -span[1])):
        if not kept or kept[-1][1] <= span[0]:
            kept.append(span)
    return kept
