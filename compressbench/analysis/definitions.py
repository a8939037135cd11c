"""The fixed prefix of a recorded thread, split into its definitions: each tool, each skill, and the rest."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compressbench.agents.recorded import RecordedThread
from compressbench.message import Message, Tool
from compressbench.pricing.prices import tokenizer_scale
from compressbench.session.program import SKILL
from compressbench.session.session import Session
from compressbench.session.sizes import RecordedCounter
from compressbench.session.tokens import TokenCounter

SYSTEM_PROMPT, OPENING, UNLOGGED = "system prompt", "other opening text", "not in the log"

# A first request that exceeds its estimate by more than this, beyond the model's usual ratio, holds text
# that the log does not show.
_MOST_EXCESS = 1.25
# How a skill shows in a log: as a tool's argument, a file that is read, a typed command, or an inserted text.
_SKILL_IN_CALL = re.compile(r'"skill":\s*"/?([^"]+)"|([\w.-]+)[/\\]+SKILL\.md')
_SKILL_IN_TEXT = re.compile(r"<command-name>/?([^<]+)</command-name>|<skill>\s*<name>([^<]+)</name>")


class DefinitionBill(NamedTuple):
    """What one thread paid for a definition. `size` is its tokens in one request."""

    definition: str
    size: int
    tokens: int
    cost: float


class Stretch(NamedTuple):
    """Some tokens of a request: a definition, or with None a part of the conversation."""

    definition: str | None
    size: float


class PrefixLayout:
    """Sizes a thread's tools and messages as spans. Definitions together fit the first request's usage."""

    def __init__(self, thread: RecordedThread) -> None:
        session, self._counter = thread.session, thread.counter
        self._nodes, self._named = session.nodes, session.program.definitions
        self._estimate = TokenCounter(thread.counter.estimator)
        self._spans: dict[int, list[Stretch]] = {}
        first = next(moment for moment in session.timeline() if moment.call)
        self._opening = set(first.surface)
        self._ratio = 1.0
        if isinstance(self._counter, RecordedCounter):
            self._ratio = self._counter.scale
        # The thread's usual ratio comes from tool results, which tokenize unlike instructions.
        if first.tools and first.call and (billed := first.call.usage.input_tokens):
            estimate = self._estimate.request([self._nodes[node] for node in first.surface], first.tools)
            self._ratio = min(billed / estimate, _MOST_EXCESS * tokenizer_scale(first.call.model or ""))

    def spans(self, tools: Sequence[Tool], surface: Sequence[int]) -> tuple[list[Stretch], list[int]]:
        """A request's spans in order, and how many of them lie before its first 0, 1, 2... messages end."""
        spans = [Stretch(tool.name, self._ratio * self._estimate.tools([tool])) for tool in tools]
        counts = [len(spans)]
        for node in surface:
            if node not in self._spans:
                self._spans[node] = list(self._split(node))
            spans += self._spans[node]
            counts.append(len(spans))
        return spans, counts

    def _split(self, node: int) -> Iterator[Stretch]:
        message = self._nodes[node]
        texts = []
        if message.role == "system" or message.origin == "injected":
            texts = [text for text in self._named if text in message.text]
        rest_is = self._kind(node)
        if not texts and not rest_is:
            yield Stretch(None, self._counter.message(message))
            return
        named = [Stretch(self._named[text], self._ratio * self._estimate.text(text)) for text in texts]
        rest = self._ratio * self._estimate.message(message) - sum(span.size for span in named)
        yield from named
        yield Stretch(rest_is, max(0, rest))

    def _kind(self, node: int) -> str | None:
        """The definition that takes a message's unnamed text, or None if that is no part of the prefix."""
        message = self._nodes[node]
        if message.role == "system":
            return SYSTEM_PROMPT
        return OPENING if message.origin == "injected" and node in self._opening else None


def uses(session: Session) -> Counter[str]:
    """How often each tool was called and each skill was loaded, by the name of its definition."""
    return Counter(name for message in session.history for name in _used_in(message))


def _used_in(message: Message) -> Iterator[str]:
    found = []
    for call in message.tool_calls:
        yield call.name
        if "SKILL" in call.arguments or call.name == "Skill":
            found += _SKILL_IN_CALL.findall(call.arguments)
    if message.role == "user":
        found += _SKILL_IN_TEXT.findall(message.text)
    for groups in found:
        yield SKILL + "".join(groups)
