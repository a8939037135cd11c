"""One concrete task: the prompts, files and facts that both sides of a pair get, and a run's limits."""

import hashlib
import inspect
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple

from compressbench.errors import ScenarioError
from compressbench.facts.fact import Evidence, Fact
from compressbench.facts.labels import best_labels, find
from compressbench.facts.matching import anchors, fold, holds
from compressbench.fingerprint import fingerprint
from compressbench.paths import is_within, relative
from compressbench.scenarios.folder import describe_left_out
from compressbench.scenarios.tools import TOOL_NAME, Function, Tools, listed
from compressbench.settings import Count, Positive, settings
from compressbench.settings import check as valid

TOOL_NAMES = ("list", "read", "grep")
SYSTEM = (
    "You answer questions about files. Read the files with your tools, then answer briefly from what they "
    "say. Do not guess a value."
)
TOOLS_SYSTEM = "Use your tools to do what is asked, then answer briefly. Do not guess a value."
CheckFunction = Annotated[Callable[..., Any], "a function of a run's result, or a Judge"]
# For one fact and for several. Without the number, a small model stops after the first line.
_ANSWER_FORMS = {
    "en": (
        "End your answer with this line, with its one value:",
        "End your answer with all {} of these lines, each with its one value:",
    ),
    "zh": (
        "请在回答的最后写出下面这一行，只给出一个值：",
        "请在回答的最后写出以下全部 {} 行，每行只给出一个值：",
    ),
}


@settings
class Budget:
    """Limits for one run. Once a running total has reached its limit, no further call starts.

    A run that finishes a little over stays `completed`.

    The time limit never interrupts a model call. It does interrupt a reducer that hangs, unless that is
    `async` and blocks the event loop.

    The ideal reader first rehearses the baseline. The default budget grows to twice what that needed, and
    further for your own files. One that you give is refused if the rehearsal would be stopped by it, or would
    end more than a quarter over its tokens.

    Args:
        input_tokens: Tokens sent, over all calls.
        turns: Model calls.
        tool_calls: Tool calls.
        seconds: Time, apart from waiting on retries.

    Examples:
        >>> cb.Budget(turns=20)
        Budget(turns=20)
    """

    input_tokens: Count = 60_000
    turns: Count = 6
    tool_calls: Count = 12
    seconds: Positive = 180

    def reached(self, *, input_tokens: int, turns: int, tool_calls: int, seconds: float) -> str | None:
        """The first limit that these totals have reached, in words, or None."""
        totals = {"input_tokens": input_tokens, "turns": turns, "tool_calls": tool_calls, "seconds": seconds}
        for name, total in totals.items():
            if total >= (limit := getattr(self, name)):
                return f"the budget of {name}={limit:,.10g} was reached"
        return None


class Place(NamedTuple):
    """Where a text of evidence stands: in the file at `path`, or else in a prompt (0 is the system's)."""

    path: str | None
    prompt: int | None
    depth: float


@dataclass(frozen=True, init=False, repr=False)
class Case:
    """The prompts, files and facts of one repetition.

    Args:
        task: One prompt, or a list of them.
        files: The text of each file, by relative path.
        facts: What a good answer gives.
        tools: As for `Scenario`.
        check: As for `Scenario`.
        system: The system prompt. By default, a short one.
        data: Anything else that a check needs, as `result.case.data`. The model never sees it.
        context: A text that is sent before the task, in place of any tool. Reducers take it for a result.
        answers: For a row of a data set, the accepted answers.
        tool_names: Other names for the tools `list`, `read` and `grep`.
        answer_form: Whether a prompt with facts to score ends by asking for a `name: value` line for each.
        unreadable: Files that are listed but cannot be read, each with the message that says why.
        left_out: Paths of the user's folder that the model never sees, each with the reason.

    Examples:
        >>> cb.Case(task="Which port?", files={"db.ini": "port = 5432"}, facts=[cb.Fact("port", 5432)])
        <Case: prompts=1, files=1, facts=1, 11 characters>
    """

    task: tuple[str, ...]
    answer_form: bool
    files: Mapping[str, str]
    facts: tuple[Fact, ...]
    tools: tuple[Function, ...] | Callable[[], Any]
    check: Function | None
    data: Mapping[str, Any]
    context: str | None
    answers: tuple[str, ...]
    system: str
    tool_names: Mapping[str, str]
    unreadable: Mapping[str, str]
    left_out: Mapping[str, str] = field(compare=False)

    def __init__(
        self,
        *,
        task: str | Sequence[str],
        files: Mapping[str, str] | None = None,
        facts: Iterable[Fact] = (),
        tools: Tools = (),
        check: Function | None = None,
        system: str | None = None,
        data: Mapping[str, Any] | None = None,
        context: str | None = None,
        answers: Sequence[str] = (),
        tool_names: Mapping[str, str] | None = None,
        answer_form: bool = True,
        unreadable: Mapping[str, str] | None = None,
        left_out: Mapping[str, str] | None = None,
    ) -> None:
        vars(self).update(
            task=_prompts(task),
            answer_form=valid("answer_form", bool, answer_form),
            files=_files({} if files is None else files),
            facts=_facts(facts),
            check=valid("check", CheckFunction | None, check),
            data=dict(valid("data", Mapping[str, Any] | None, data) or {}),
            context=valid("context", str | None, context),
            answers=tuple(valid("answers", Sequence[str], answers)),
            tool_names=tool_names_with(tool_names or {}),
            unreadable=dict(unreadable or {}),
            left_out=dict(left_out or {}),
        )
        tools = _tools(tools, self.tool_names.values() if self.files else ())
        usual = TOOLS_SYSTEM if tools and not self.files else SYSTEM
        vars(self).update(tools=tools, system=usual if system is None else valid("system", str, system))
        if late := [fact for fact in self.facts if self.asked_at(fact) > len(self.task)]:
            raise ScenarioError(
                f"fact {late[0].name!r}: prompt is {late[0].prompt}, but the task has {len(self.task)}"
            )
        for fact in self.facts:
            self._check(fact)

    def replace(self, **changes: Any) -> "Case":
        """This case with some of its arguments changed."""
        return Case(**{**{one.name: getattr(self, one.name) for one in fields(self)}, **changes})

    @property
    def characters(self) -> int:
        """The size of its files and its context."""
        return sum(map(len, self.files.values())) + len(self.context or "")

    @property
    def has_file_tools(self) -> bool:
        return bool(self.files) or not (self.tools or self.context is not None)

    @cached_property
    def prompts(self) -> tuple[str, ...]:
        """The task as it is sent, with the form that each scored answer should take."""
        return tuple(prompt + self._form(number) for number, prompt in enumerate(self.task, 1))

    def _form(self, number: int) -> str:
        """The request for `name: value` lines that ends this prompt, or nothing."""
        facts = self.values_asked_at(number)
        if not (facts and self.answer_form):
            return ""
        lines = "\n".join(f"{fact.name}: ..." for fact in facts)
        hidden = [text for fact in self.facts for text in (fact.value, *fact.evidence)]
        if any(map(partial(holds, fold(lines)), hidden)):  # a name would give a value away
            return ""
        language = "zh" if re.search("[\u4e00-\u9fff]", self.task[number - 1]) else "en"
        for_one, for_several = _ANSWER_FORMS[language]
        if len(facts) == 1:
            request = for_one
        elif str(len(facts)) in hidden:  # so would the number of lines
            request = for_several.replace("{} ", "")
        else:
            request = for_several.format(len(facts))
        return f"\n\n{request}\n{lines}"

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the case, the same on every platform. Its tools, check and data are not in it."""
        facts = [vars(fact) for fact in self.facts]
        lengths = {path: len(text) for path, text in self.files.items()}
        outline: list[object] = [self.prompts, self.system, facts, self.tool_names, self.unreadable, lengths]
        if self.answers or self.context:
            outline += [self.context, self.answers]
        digest = hashlib.sha256(json.dumps(outline, sort_keys=True).encode())
        for text in self.files.values():
            digest.update(text.encode("utf-8", "surrogatepass"))
        return digest.hexdigest()

    @property
    def question_fingerprint(self) -> str:
        """A digest of what is asked, which corrected answers leave as it is."""
        return fingerprint(self.task, self.context, self.files)

    def asked_at(self, fact: Fact) -> int:
        """The number, from 1, of the prompt whose answer is scored for this fact."""
        return fact.prompt or len(self.task)

    def values_asked_at(self, number: int) -> list[Fact]:
        """The facts, other than rules, that the answer to this prompt should give."""
        return [fact for fact in self.facts if self.asked_at(fact) == number and not fact.forbids]

    def with_coined(self, replies: Sequence[str]) -> "Case":
        """This case with the code names that an agent made up in its replies, one reply for each prompt."""
        facts = list(self.facts)
        for at, fact in enumerate(facts):
            if fact.coined_at and fact.coined_at <= len(replies):
                facts[at] = fact.as_coined_in(replies[fact.coined_at - 1])
        return self if facts == list(self.facts) else self.replace(facts=facts)

    def is_forbidden(self, path: str) -> bool:
        """Whether a standing rule forbids opening this file."""
        return any(is_within(path, fact.forbids) for fact in self.facts if fact.forbids)

    def evidence(self, fact: Fact) -> tuple[Evidence, ...]:
        """What must all be seen to know one of this case's facts."""
        return self._evidence[fact.name]

    def places(self, fact: Fact, evidence: Evidence) -> list[Place]:
        """Where an agent that keeps the rules can see this evidence before it answers. Prompts come first."""
        return [place for place in self._places[evidence] if self._may_see(fact, place.path, place.prompt)]

    def _may_see(self, fact: Fact, path: str | None, prompt: int | None) -> bool:
        """Whether this file is allowed, or this prompt has come, when the fact is asked for."""
        return not self.is_forbidden(path) if path else (prompt or 0) <= self.asked_at(fact)

    def evidence_in(self, text: str) -> frozenset[Evidence]:
        """The evidence, of any fact, that this text holds with its label."""
        if (known := self._evidence_by_text.get(text)) is not None:
            return known
        return frozenset(self._positions(fold(text)))

    def _positions(self, folded: str) -> dict[Evidence, int]:
        likely = (one for one, (digits, word) in self._anchors.items() if (digits or word) in folded)
        return {one: at for one in likely if (at := position(folded, one)) is not None}

    @cached_property
    def _anchors(self) -> dict[Evidence, tuple[str, ...]]:
        return {one: anchors(one.text) for some in self._evidence.values() for one in some}

    def _sources(self) -> list[tuple[str | None, int | None, str]]:
        """Each prompt and file, folded."""
        return [
            *((None, number, fold(text)) for number, text in enumerate((self.system, *self.task))),
            *((path, None, fold(text)) for path, text in self.files.items()),
        ]

    @cached_property
    def _evidence(self) -> dict[str, tuple[Evidence, ...]]:
        sources = [] if all(fact.labelled for fact in self.facts) else self._sources()
        evidence = {}
        for fact in self.facts:
            derived = (self._labelled(fact, text, sources) for text in fact.evidence)
            evidence[fact.name] = fact.labelled or tuple(derived)
        return evidence

    def _labelled(self, fact: Fact, text: str, sources: list[tuple[str | None, int | None, str]]) -> Evidence:
        """One text of a fact's evidence, with the labels that it has where the agent may read it."""
        if re.search(r"[\s=]|: ?$", text) and text != fact.value:  # a phrase says itself what it is
            return Evidence(text)
        seen = [source for path, prompt, source in sources if self._may_see(fact, path, prompt)]
        if fact.forbids:  # a rule is given once; a file may only mention its folder
            labels = best_labels([source for source in seen if holds(source, text)][:1], text, "", "")
        else:
            labels = best_labels(seen, text, fact.name, self.task[self.asked_at(fact) - 1])
        return Evidence(text, labels) if labels else Evidence(text)

    @cached_property
    def _places(self) -> dict[Evidence, list[Place]]:
        places: dict[Evidence, list[Place]] = {one: [] for one in self._anchors}
        for path, prompt, folded in self._sources():
            for evidence, at in self._positions(folded).items():
                depth = at / len(folded)
                if prompt is not None:
                    depth = max(0, prompt - 1 + depth) / len(self.task)
                places[evidence].append(Place(path, prompt, depth))
        return places

    @cached_property
    def _evidence_by_text(self) -> dict[str, frozenset[Evidence]]:
        """Whole files and prompts are most of what a run shows, so each is searched only once."""
        found: dict[object, set[Evidence]] = {}
        for evidence, places in self._places.items():
            for place in places:
                found.setdefault(place.path or place.prompt, set()).add(evidence)
        texts = [*enumerate((self.system, *self.task)), *self.files.items()]
        return {text: frozenset(found.get(source, ())) for source, text in texts}

    def _check(self, fact: Fact) -> None:
        if fact.coined_at:  # only a run can show its evidence
            return
        about, asked_at = f"fact {fact.name!r}:", self.asked_at(fact)
        if fact.forbids and not any(is_within(path, fact.forbids) for path in self.files):
            raise ScenarioError(f"{about} it forbids {fact.forbids!r}, but no file is there")
        for evidence in self.evidence(fact):
            if not self.places(fact, evidence) and (fact.forbids or not self.tools):  # a tool may give it
                raise ScenarioError(f"{about} its evidence {evidence.text!r} {self._why_unseen(evidence)}")
        if fact.evidence == (fact.value,) and not fact.forbids:
            is_asked = holds(fold(self.task[asked_at - 1]), fact.value)
            if is_asked and any(holds(fold(text), fact.value) for text in self.files.values()):
                raise ScenarioError(
                    f"{about} the question itself holds {fact.value!r}, so its loss from the files could not "
                    "be seen. Reword the question, or set evidence to the text in the file that gives it."
                )

    def _why_unseen(self, evidence: Evidence) -> str:
        if self._places[evidence]:
            return "is only in a later prompt, or in a file that a rule forbids"
        sentences = ["is in no file or prompt as a whole value."]
        # Source files and notes are likelier to be the cause than a folder's images.
        if causes := sorted(self.unreadable.values(), key=lambda cause: "binary" in cause):
            if len(causes) > 5:
                causes[5:] = [f"and {len(causes) - 5} more"]
            sentences.append(f"Some files could not be read: {'; '.join(causes)}.")
        if self.left_out:
            sentences.append(describe_left_out(self.left_out))
        sentences.append("For a value that is worked out, set evidence to the texts that it follows from.")
        return " ".join(sentences)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Case: {describe_case(self)}>"


def describe_case(case: Case) -> str:
    parts = [f"prompts={len(case.prompts)}", f"files={len(case.files)}", f"facts={len(case.facts)}"]
    parts += [f"own {part}" for part in ("tools", "check") if getattr(case, part)]
    return ", ".join([*parts, f"{case.characters:,} characters"])


def position(folded: str, evidence: Evidence) -> int | None:
    """Where the evidence stands in folded text, with one of its labels."""
    found = (find(folded, evidence.text, label) for label in evidence.labels)
    return next((at for at in found if at is not None), None)


def tool_names_with(renamed: Mapping[str, str]) -> dict[str, str]:
    """The name that the model sees for each tool."""
    for tool, name in renamed.items():
        if tool not in TOOL_NAMES:
            raise ScenarioError(f"there is no tool {tool!r} to rename; the tools are {', '.join(TOOL_NAMES)}")
        if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
            raise ScenarioError(f"{tool} must be named with 1 to 64 letters, digits, _ or -, not {name!r}")
    names = {tool: renamed.get(tool, tool) for tool in TOOL_NAMES}
    if len(set(names.values())) < len(names):
        raise ScenarioError(f"each tool needs a name of its own, not {names}")
    return names


def _prompts(task: object) -> tuple[str, ...]:
    prompts = tuple(task) if isinstance(task, list | tuple) else (task,)
    if not prompts or not all(isinstance(prompt, str) and prompt.strip() for prompt in prompts):
        raise ScenarioError("task must be a prompt or a list of prompts, and none may be empty")
    return prompts


def _tools(given: Tools, taken: Iterable[str]) -> tuple[Function, ...] | Callable[[], Any]:
    if not callable(given):
        return listed(given, taken)
    try:
        inspect.signature(given).bind()
    except TypeError:
        raise ScenarioError(
            "tools must be a list of functions, or a function without arguments that gives one"
        ) from None
    return given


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
