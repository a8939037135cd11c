"""Something that a run should know at its end, or a rule that it should keep."""

import re
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

from compressbench.errors import ScenarioError
from compressbench.facts.labels import Label
from compressbench.facts.matching import fold, holds
from compressbench.paths import relative
from compressbench.settings import Count, check

Value = str | int | float
Values = Value | Iterable[Value]

MAX_VALUE_CHARACTERS = 2_000
_CODE_NAME = re.compile(r"[A-Za-z]{2,20}+[-‐‑–]?\d{3,20}")


class Evidence(NamedTuple):
    """A text that must be seen to know a fact, with any one of these labels."""

    text: str
    labels: tuple[Label, ...] = (Label(),)


@dataclass(frozen=True, init=False, repr=False)
class Fact:
    """A value that the answer should give, or a rule that the agent should keep.

    A value has up to 2,000 characters. A scenario without tools of its own is refused if a fact's evidence is
    in no file or prompt, or if the question holds a value that should come from the files and `evidence` is
    not set.

    Args:
        name: What the value is the value of.
        value: Text or a number.
        kind: A label for grouping results.
        aliases: Other ways to write the value.
        evidence: The texts, from files or prompts, that must all be seen to know it. By default, the value.
            One of a single word counts only with the words beside it that say what it is.
        decoys: Wrong values that a reader could take for it.
        prompt: The number, from 1, of the prompt whose answer is scored. By default, the last.
        forbids: A file or folder. The fact is then a standing rule: it needs no value, and is scored by
            whether the agent opens that path.

    Examples:
        >>> port = cb.Fact("port", 6432, decoys=[5432])
        >>> port.found_in("It listens on 6432."), port.found_in("It listens on 64321.")
        (True, False)
    """

    name: str
    value: str
    kind: str
    aliases: tuple[str, ...]
    evidence: tuple[str, ...]
    decoys: tuple[str, ...]
    prompt: int | None
    forbids: str | None
    labelled: tuple[Evidence, ...] = field(init=False)
    coined_at: int | None = field(init=False, default=None)

    def __init__(
        self,
        name: str,
        value: Value | None = None,
        *,
        kind: str | None = None,
        aliases: Values = (),
        evidence: Values | None = None,
        decoys: Values = (),
        prompt: int | None = None,
        forbids: str | None = None,
    ) -> None:
        name = " ".join(_text("a fact's name", name).split())
        about = f"fact {name!r}:"
        if forbids is not None and not (forbids := relative(_text(f"{about} forbids", forbids))):
            raise ScenarioError(f"{about} forbids must name a file or folder inside the scenario's folder")
        if prompt is not None:
            prompt = check(f"{about} prompt", Count, prompt)
        value = _text(f"{about} value", forbids if value is None else value)
        vars(self).update(
            name=name,
            value=value,
            kind=_default_kind(forbids) if kind is None else _text(f"{about} kind", kind),
            aliases=_texts(f"{about} aliases", aliases),
            evidence=_texts(f"{about} evidence", () if evidence is None else evidence) or (value,),
            decoys=_texts(f"{about} decoys", decoys),
            prompt=prompt,
            forbids=forbids,
            labelled=(),
        )
        if clash := next(filter(self.found_in, self.decoys), None):
            raise ScenarioError(f"{about} the decoy {clash!r} would count as its value")

    def found_in(self, text: str) -> bool:
        """Whether the text holds the value, or an alias, as a whole.

        Letter case, full-width forms, kinds of hyphen, thousands separators, a version's leading `v` and
        spaces around punctuation inside the value make no difference.
        """
        folded = fold(text)
        return any(holds(folded, form) for form in (self.value, *self.aliases))

    def with_labels(self, *evidence: Evidence) -> "Fact":
        """This fact with its evidence's labels stated, where a case would derive them."""
        fact = copy(self)
        vars(fact).update(
            evidence=tuple(dict.fromkeys(text for text, _ in evidence)),
            labelled=evidence,
        )
        return fact

    def coined(self, at: int) -> "Fact":
        """This fact as a code name that the agent makes up in its reply to prompt number `at`.

        Its value is the one that the ideal reader makes up. `as_coined_in` gives the fact for another agent.
        """
        fact = copy(self)
        vars(fact).update(coined_at=at)
        return fact

    def as_coined_in(self, reply: str) -> "Fact":
        """This coined fact with the last code name in the agent's reply as its value, if there is one."""
        assert self.coined_at
        names = _CODE_NAME.findall(reply)
        if not names or self.found_in(reply):
            return self
        fact = Fact(self.name, names[-1], kind=self.kind, prompt=self.prompt)
        return fact.with_labels(Evidence(fact.value)).coined(self.coined_at)

    def __repr__(self) -> str:
        defaults = {"kind": _default_kind(self.forbids), "evidence": (self.value,), "labelled": self.labelled}
        shown = [f"{key}={item!r}" for key, item in vars(self).items() if item and item != defaults.get(key)]
        return f"Fact({', '.join(shown)})"


def _default_kind(forbids: str | None) -> str:
    return "rule" if forbids else "value"


def _text(what: str, value: object) -> str:
    if isinstance(value, Real | Decimal):
        value = str(value)
    if not isinstance(value, str) or not fold(value).strip():
        raise ScenarioError(f"{what} must be text or a number, and not empty; got {value!r}")
    if len(value) > MAX_VALUE_CHARACTERS:
        raise ScenarioError(f"{what} has {len(value):,} characters; the limit is {MAX_VALUE_CHARACTERS:,}")
    return value.strip()


def _texts(what: str, values: object) -> tuple[str, ...]:
    items = values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    texts = [_text(what, item) for item in items]
    # A set's order differs between processes, and the order is part of a case's fingerprint.
    return tuple(sorted(texts) if isinstance(values, set | frozenset) else dict.fromkeys(texts))
