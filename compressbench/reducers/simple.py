"""The reducers that need no model and no extra."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from annotated_types import Ge

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.reducers.base import Reducer, TextReducer
from compressbench.reducers.context import Context
from compressbench.settings import Count, CountOrZero, settings
from compressbench.wire.content import minified


@settings
class Control(Reducer):
    """Changes nothing, on purpose: an A/A control. Whatever its side differs by is the model's own noise.

    Examples:
        >>> cb.compare(cb.scenarios.large_read(size=2000), cb.Control()).runs["reductions"].tolist()
        [0, 0]
    """

    version = 1
    _reads_usage = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        return context.messages


_HEAD_SHARE = 0.6
_TAIL_SHARE = 0.2


@settings
class LineReducer(TextReducer):
    """Cuts a long tool result to its first and last lines, with one line between that says what was omitted.

    Args:
        limit: A result over this many characters keeps 60% of it from the head and 20% from the tail.

    Examples:
        >>> report = cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000))
        >>> report.runs["facts_correct"].tolist()
        [3, 2]
    """

    version = 1
    _reads_usage = False
    # Below this, the omission line could outgrow the cut.
    limit: Annotated[int, Ge(300), "a whole number of at least 300"] = 12_000

    def shorten(self, text: str, context: Context) -> str:
        if len(text) <= self.limit:
            return text
        head, tail = text[: int(self.limit * _HEAD_SHARE)], text[-int(self.limit * _TAIL_SHARE) :]
        # A line that takes over half of its share is cut, not dropped.
        if (end := head.rfind("\n") + 1) > len(head) // 2:
            head = head[:end]
        if 0 < (start := tail.find("\n") + 1) < len(tail) // 2:
            tail = tail[start:]
        omitted = len(text) - len(head) - len(tail)
        return f"{head.removesuffix(chr(10))}\n[... {omitted:,} characters omitted ...]\n{tail}"


MARKER = "\n\n[... tool result middle pruned ...]\n\n"


@settings
class HeadTailPruner(TextReducer):
    """Cuts the middle out of a long tool result as it arrives, by DeepSeek Harness's rule.

    Args:
        threshold: A result over this many code points is cut.
        head: How many it keeps from the start. Left out, half of the threshold.
        tail: How many it keeps from the end. Left out, an eighth of the threshold.

    Examples:
        >>> cb.HeadTailPruner(threshold=2000, tail=500)
        HeadTailPruner(threshold=2000, tail=500)
    """

    version = 1
    _reads_usage = False
    threshold: Count = 8192
    head: CountOrZero | None = None
    tail: CountOrZero | None = None

    def __post_init__(self) -> None:
        if sum(self._kept()) + len(MARKER) > self.threshold:
            raise ConfigError(
                f"head, tail and the {len(MARKER)}-character marker must fit in threshold={self.threshold}"
            )

    def _kept(self) -> tuple[int, int]:
        return (
            self.threshold // 2 if self.head is None else self.head,
            self.threshold // 8 if self.tail is None else self.tail,
        )

    def shorten(self, text: str, context: Context) -> str:
        if len(text) <= self.threshold:
            return text
        head, tail = self._kept()
        return text[:head] + MARKER + text[len(text) - tail :]


@settings
class SlidingWindow(Reducer):
    """Drops the oldest turns until the request fits. A tool call and its results go together.

    The system prompt, the latest prompt and the latest turn always stay, even when they do not fit.

    Args:
        tokens: The size of the whole request to get under.
        keep_prompts: Keep every prompt of the user's, whatever a harness injected, and any summary of earlier
            work. An instruction that is dropped does harm that a replay cannot see.

    Examples:
        >>> cb.SlidingWindow(tokens=50_000)
        SlidingWindow(tokens=50000)
    """

    version = 2
    tokens: Count = 8000
    keep_prompts: bool = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        if (excess := context.tokens() - self.tokens) <= 0:
            return messages
        end = _latest_turn(messages) + 1
        prompt = next((at for at in reversed(range(end)) if messages[at].is_prompt), -1)
        starts = (at for at, message in enumerate(messages[:end]) if at == 0 or not message.is_result)
        kept: list[Message] = []
        rest = 0
        for start, stop in pairwise(starts):
            first = messages[start]
            if excess <= 0 and (start >= prompt or _opens_with_user(kept, first)):
                break
            if start == prompt or self._stays(first):
                kept += messages[start:stop]
            else:
                excess -= context.counter.messages(messages[start:stop])
            rest = stop
        return kept + messages[rest:]

    def _stays(self, message: Message) -> bool:
        is_users = message.role == "user" and not message.is_result
        return message.role == "system" or message.is_pinned or (self.keep_prompts and is_users)


def _latest_turn(messages: list[Message]) -> int:
    """Where the latest turn starts: at the last reply if it has results, which the model has not seen."""
    backwards = range(len(messages) - 1, -1, -1)
    reply = next((at for at in backwards if messages[at].role == "assistant"), len(messages))
    if any(message.is_result for message in messages[reply:]):
        return reply
    return next((at for at in backwards if messages[at].role != "system" and not messages[at].is_result), 0)


def _opens_with_user(kept: list[Message], first: Message) -> bool:
    """Providers want a conversation to open with the user, so an answer goes with its prompt."""
    earlier = (message.role for message in reversed(kept) if message.role != "system")
    return first.role == "user" or next(earlier, None) == "user"


@settings
class MinifyJSON(TextReducer):
    """Takes the spaces and line breaks out of each tool result that is JSON. It changes no value.

    Examples:
        >>> cb.MinifyJSON() | cb.Dedupe()
        MinifyJSON() | Dedupe()
    """

    version = 1
    _reads_usage = False

    def shorten(self, text: str, context: Context) -> str:
        return minified(text)
