"""One concrete task: the prompts, files and facts that both sides of a pair get."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from compressbench.errors import ScenarioError
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.matching import fold, holds, spans
from compressbench.scenarios.paths import is_within, relative
from compressbench.scenarios.tools import tool_names_with

SYSTEM = (
    "You answer questions about files. Read the files with your tools, then answer briefly from what they "
    "say. Do not guess a value."
)


class Place(NamedTuple):
    """Where a text of evidence stands: in the file at `path`, or else in a prompt (0 is the system's)."""

    path: str | None
    prompt: int | None
    depth: float


@dataclass(frozen=True, init=False, repr=False)
class Case:
    """The prompts, files and facts of one repetition. `task` is one prompt or a list of them.

    `tool_names` maps `list`, `read` and `grep` to the names that the model sees. `unreadable` holds the
    files that are listed but cannot be read, each with the message that says why.
    """

    prompts: tuple[str, ...]
    files: Mapping[str, str]
    facts: tuple[Fact, ...]
    system: str
    tool_names: Mapping[str, str]
    unreadable: Mapping[str, str]

    def __init__(
        self,
        *,
        task: str | Sequence[str],
        files: Mapping[str, str] | None = None,
        facts: Iterable[Fact] = (),
        system: str | None = None,
        tool_names: Mapping[str, str] | None = None,
        unreadable: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(system, str | None):
            raise ScenarioError(f"system must be text, not {type(system).__name__}")
        vars(self).update(
            prompts=_prompts(task),
            files=_files({} if files is None else files),
            facts=_facts(facts),
            system=SYSTEM if system is None else system,
            tool_names=tool_names_with(tool_names or {}),
            unreadable=dict(unreadable or {}),
        )
        for fact in self.facts:
            self._check(fact)

    def replace(self, **changes: Any) -> "Case":
        """This case with some of its arguments changed."""
        kept = ("files", "facts", "system", "tool_names", "unreadable")
        return Case(**{"task": self.prompts, **{name: getattr(self, name) for name in kept}, **changes})

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything in the case, the same on every platform."""
        facts = [vars(fact) for fact in self.facts]
        lengths = {path: len(text) for path, text in self.files.items()}
        outline = [self.prompts, self.system, facts, self.tool_names, self.unreadable, lengths]
        digest = hashlib.sha256(json.dumps(outline, sort_keys=True).encode())
        for text in self.files.values():
            digest.update(text.encode("utf-8", "surrogatepass"))
        return digest.hexdigest()

    def asked_at(self, fact: Fact) -> int:
        """The number, from 1, of the prompt whose answer is scored for this fact."""
        return fact.prompt or len(self.prompts)

    def is_forbidden(self, path: str) -> bool:
        """Whether a standing rule forbids opening this file."""
        return any(is_within(path, fact.forbids) for fact in self.facts if fact.forbids)

    def places(self, fact: Fact, evidence: str) -> list[Place]:
        """Where an agent that keeps the rules can see this evidence before it answers. Prompts come first."""
        return [
            place
            for place in self._places[evidence]
            if (place.prompt or 0) <= self.asked_at(fact)
            and not (place.path and self.is_forbidden(place.path))
        ]

    def evidence_in(self, text: str) -> frozenset[str]:
        """The texts of evidence, of any fact, that this text holds."""
        if (known := self._evidence_by_file_text.get(text)) is not None:
            return known
        folded = fold(text)
        return frozenset(evidence for evidence in self._places if holds(folded, evidence))

    @cached_property
    def _places(self) -> dict[str, list[Place]]:
        places: dict[str, list[Place]] = {text: [] for fact in self.facts for text in fact.evidence}
        sources: list[tuple[str | None, int | None, str]] = [
            *((None, number, text) for number, text in enumerate((self.system, *self.prompts))),
            *((path, None, text) for path, text in self.files.items()),
        ]
        for path, prompt, text in sources:
            folded = fold(text)
            for evidence, found in places.items():
                if span := next(spans(folded, evidence), None):
                    depth = span[0] / len(folded)
                    if prompt is not None:
                        depth = max(0, prompt - 1 + depth) / len(self.prompts)
                    found.append(Place(path, prompt, depth))
        return places

    @cached_property
    def _evidence_by_file_text(self) -> dict[str, frozenset[str]]:
        """A whole file is the commonest tool result, and the largest, so it is searched only once."""
        found: dict[str | None, set[str]] = {}
        for evidence, places in self._places.items():
            for place in places:
                found.setdefault(place.path, set()).add(evidence)
        return {text: frozenset(found.get(path, ())) for path, text in self.files.items()}

    def _check(self, fact: Fact) -> None:
        about, asked_at = f"fact {fact.name!r}:", self.asked_at(fact)
        if asked_at > len(self.prompts):
            raise ScenarioError(f"{about} prompt is {asked_at}, but the task has {len(self.prompts)}")
        if fact.forbids and not any(is_within(path, fact.forbids) for path in self.files):
            raise ScenarioError(f"{about} it forbids {fact.forbids!r}, but no file is there")
        for evidence in fact.evidence:
            if not self.places(fact, evidence):
                raise ScenarioError(f"{about} its evidence {evidence!r} {self._why_unseen(evidence)}")
        if fact.evidence == (fact.value,) and not fact.forbids:
            places = self.places(fact, fact.value)
            if any(place.path for place in places) and any(place.prompt == asked_at for place in places):
                raise ScenarioError(
                    f"{about} the question itself holds {fact.value!r}, so its loss from the files could not "
                    "be seen. Reword the question, or set evidence to the text in the file that gives it."
                )

    def _why_unseen(self, evidence: str) -> str:
        if self._places[evidence]:
            return "is only in a later prompt, or in a file that a rule forbids"
        causes = [*self.unreadable.values()]
        # Source files and notes are likelier to be the cause than a folder's images.
        causes.sort(key=lambda cause: "binary" in cause)
        more = f"; and {len(causes) - 5} more" if len(causes) > 5 else ""
        unread = f" Some files could not be read: {'; '.join(causes[:5])}{more}." if causes else ""
        return (
            f"is in no file or prompt as a whole value.{unread} For a value that is worked out, set evidence "
            "to the texts that it follows from."
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        size = sum(map(len, self.files.values()))
        counts = f"prompts={len(self.prompts)}, files={len(self.files)}, facts={len(self.facts)}"
        return f"<Case: {counts}, {size:,} characters>"


def _prompts(task: object) -> tuple[str, ...]:
    prompts = tuple(task) if isinstance(task, list | tuple) else (task,)
    if not prompts or not all(isinstance(prompt, str) and prompt.strip() for prompt in prompts):
        raise ScenarioError("task must be a prompt or a list of prompts, and none may be empty")
    return prompts


def _files(files: object) -> dict[str, str]:
    if not isinstance(files, Mapping):
        raise ScenarioError("files must map each path to its text; for a folder, use Scenario.from_folder")
    clean: dict[str, str] = {}
    for name, text in files.items():
        if not isinstance(text, str):
            raise ScenarioError(f"the file {name!r} must be text, not {type(text).__name__}")
        if not (path := relative(str(name))) or path in clean:
            raise ScenarioError(f"each file needs a path of its own, which {name!r} is not")
        clean[path] = text
    return dict(sorted(clean.items()))


def _facts(given: object) -> tuple[Fact, ...]:
    facts = tuple(given) if isinstance(given, Iterable) else (given,)
    if strays := [fact for fact in facts if not isinstance(fact, Fact)]:
        raise ScenarioError(f"facts must be a list of Fact(name=..., value=...), not of {strays[0]!r}")
    names = Counter(fold(fact.name).replace("_", " ") for fact in facts)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ScenarioError(f"two facts are named {repeated[0]!r}; each needs a name of its own")
    return facts
