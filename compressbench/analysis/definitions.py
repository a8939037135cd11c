"""The fixed prefix of a recorded thread, split into its definitions: each tool, each skill, and the rest."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from compressbench.agents.recorded import RecordedThread
from compressbench.message import Message, Tool
from compressbench.pricing.prices import tokenizer_scale
from compressbench.session.program import SKILL
from compressbench.session.session import Session
from compressbench.session.sizes import RecordedCounter

SYSTEM_PROMPT, OPENING, UNLOGGED = "system prompt", "other opening text", "not in the log"

# A first request that exceeds its estimate by more than this, beyond the model's usual ratio, holds text
# that the log does not show.
_MOST_EXCESS = 1.25
# How a skill shows in a log: as a tool's argument, a file that is read, a typed command, or an inserted text.
_SKILL_IN_CALL = re.compile(r'"skill":\s*"/?([^"]+)"|(?<![\w.-])([\w.-]++)[/\\]++SKILL\.md')
_SKILL_IN_TEXT = re.compile(r"<command-name>/?([^<]+)</command-name>|<skill>\s*<name>([^<]+)</name>")


class DefinitionBill(NamedTuple):
    """What one thread paid for a definition. `size` is its tokens in one request."""

    definition: str
    size: int
    tokens: int
    cost: float


class Spans(NamedTuple):
    """A request in stretches of these `sizes`, of which `counts[n]` lie before the end of `n` messages.

    `definitions` names those that belong to the prefix, by their place.
    """

    sizes: list[float]
    counts: list[int]
    definitions: dict[int, str]


class PrefixLayout:
    """Sizes a thread's tools and messages as spans. Definitions together fit the first request's usage."""

    def __init__(self, thread: RecordedThread) -> None:
        session, self._counter, self._estimate = thread.session, thread.counter, thread.estimate
        self._nodes, self._named = session.nodes, session.program.definitions
        first = next(moment for moment in session.timeline() if moment.call)
        self._ratio = 1.0
        if isinstance(self._counter, RecordedCounter):
            self._ratio = self._counter.scale
        # The thread's usual ratio comes from tool results, which tokenize unlike instructions.
        if first.tools and first.call and (billed := first.call.usage.input_tokens):
            estimate = self._estimate.request([self._nodes[node] for node in first.surface], first.tools)
            self._ratio = min(billed / estimate, _MOST_EXCESS * tokenizer_scale(first.call.model or ""))
        opening = set(first.surface)
        self._splits = {
            node: self._split(message, is_opening=node in opening)
            for node, message in enumerate(self._nodes)
            if message.role == "system" or message.origin == "injected"
        }

    def spans(self, tools: Sequence[Tool], surface: Sequence[int]) -> Spans:
        sizes = [self._ratio * self._estimate.tools([tool]) for tool in tools]
        counts, definitions = [len(sizes)], {at: tool.name for at, tool in enumerate(tools)}
        for node in surface:
            if node in self._splits:
                for definition, size in self._splits[node]:
                    if definition:
                        definitions[len(sizes)] = definition
                    sizes.append(size)
            else:
                sizes.append(self._counter.message(self._nodes[node]))
            counts.append(len(sizes))
        return Spans(sizes, counts, definitions)

    def _split(self, message: Message, *, is_opening: bool) -> list[tuple[str | None, float]]:
        """The harness's own text by definition. None is text that is no part of the prefix."""
        rest_is = OPENING if is_opening else None
        if message.role == "system":
            rest_is = SYSTEM_PROMPT
        texts = [text for text in self._named if text in message.text]
        if not texts and not rest_is:
            return [(None, self._counter.message(message))]
        named = [(self._named[text], self._ratio * self._estimate.text(text)) for text in texts]
        rest = self._ratio * self._estimate.message(message) - sum(size for _, size in named)
        return [*named, (rest_is, max(0, rest))]


def uses(session: Session) -> Counter[str]:
    """How often each tool was called and each skill was loaded, by the name of its definition."""
    names: list[str] = []
    skills: list[tuple[str, str]] = []
    for message in session.history:
        for call in message.tool_calls:
            names.append(call.name)
            if call.name == "Skill" or "SKILL" in call.arguments:
                skills += _SKILL_IN_CALL.findall(call.arguments)
        if message.role == "user":
            skills += _SKILL_IN_TEXT.findall(message.text)
    return Counter(names) + Counter(SKILL + "".join(groups) for groups in skills)
