"""Reducers that put a placeholder where an old or a repeated tool result stood."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Annotated

from compressbench.message import Message, ToolCall
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context, arrivals, cache_of, draft_of, explain_if_idle
from compressbench.reducers.repairs import POINTER
from compressbench.session.edits import Mapped, differing, tool_of
from compressbench.session.tokens import TokenCounter
from compressbench.settings import Count, CountOrZero, settings

PLACEHOLDER = "[old tool result omitted]"
# Models copy what they see in old calls, so this says what it is and that it is no value.
OMITTED_ARGUMENT = "[NOT CONTENT: the real value was sent, then hidden here to save space. Never copy this.]"
_LARGE = 200  # characters; a path or a usual command has fewer
_RECENT_REPLIES = 10  # their arguments are the agent's working memory

_Names = Annotated[list[str] | tuple[str, ...], 'a list of tools, such as ["memory"]']


@settings
class MaskOldResults(Reducer):
    """Replaces old tool results with a placeholder.

    The results of the latest reply's calls always stay, since the model has not seen them.

    Args:
        keep: How many of the latest results stay.
        every: Mask before every so many model calls. Each masking rewrites history and so breaks the
            prompt cache; a larger number does that less often, and `CacheAware` only when it is cheap.
        arguments: Also mask old calls' arguments of over 200 characters, such as a file that was written.
            Those of the last `keep` replies, up to ten, stay.

    Examples:
        >>> cb.MaskOldResults(keep=3, every=10)
        MaskOldResults(keep=3, every=10)
    """

    version = 2
    _reads_usage = False
    keep: CountOrZero = 10
    every: Count = 1
    arguments: bool = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        if (context.session.turns + 1) % self.every:
            return context.messages
        cache = cache_of(context)
        if not cache:
            cache["mask_all"] = Mapped(_Masks(context.counter, arguments=self.arguments).masked)
        return _mask_old(context.messages, cache["mask_all"], self.keep)


@settings
class AnthropicClearToolUses(Reducer):
    """A stand-in for Anthropic's server-side `clear_tool_uses_20250919`, with its documented defaults.

    The client sends its whole history each time, so once that is past the trigger, every call is cleared.

    Args:
        trigger: The size in tokens of the whole request, before any clearing.
        keep: How many of the latest results stay.
        clear_at_least: Nothing is cleared while fewer tokens than this would go.
        exclude_tools: The tools whose results always stay.
        clear_tool_inputs: Also clear old calls' large arguments.

    Examples:
        >>> cb.AnthropicClearToolUses(trigger=50_000, exclude_tools=["memory"])
        AnthropicClearToolUses(trigger=50000, exclude_tools=['memory'])
    """

    version = 2
    trigger: Count = 100_000
    keep: CountOrZero = 3
    clear_at_least: CountOrZero = 0
    exclude_tools: _Names = ()
    clear_tool_inputs: bool = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        state, counter = context.state, context.counter
        if not state:
            masks = _Masks(counter, arguments=self.clear_tool_inputs, excluded=self.exclude_tools)
            state.update(mask_all=Mapped(masks.masked), whole=Mapped(masks.original))
        whole: list[Message] = state["whole"](context.messages)
        cleared = _mask_old(whole, state["mask_all"], self.keep)
        if self.exclude_tools:
            for at in differing(whole, cleared):
                if tool_of(whole, at) in self.exclude_tools:
                    cleared[at] = whole[at]
        size, left = counter.messages(whole), counter.messages(cleared)
        tokens = counter.preamble(context.session.tools, context.session.turns) + size
        acts = tokens > self.trigger and size - left >= max(1, self.clear_at_least)
        reason = f"No request passed trigger={self.trigger} tokens with enough to clear"
        explain_if_idle(self, context, acted=acts, reason=reason)
        return cleared if acts else whole


@settings
class Dedupe(Reducer):
    """Replaces a new tool result with a pointer, where the same text is still in the context.

    It never rewrites history, so it costs nothing in the prompt cache. If another reducer later takes
    the first copy away, the pointer gets the text back.

    Examples:
        >>> cb.Dedupe() | cb.LineReducer()
        Dedupe() | LineReducer()
    """

    version = 2
    _reads_usage = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages, copies = context.messages, cache_of(context).setdefault("copies", Counter())
        copies.update(message.text for message in arrivals(context))
        for at in context.fresh_results():
            new = messages[at]
            may_repeat = copies[new.text] > 1 or draft_of(context)  # a draft's texts are not in the session
            is_worth_it = len(new.text) > _LARGE and not new.attachments
            if may_repeat and is_worth_it and (call_id := _first_copy(messages, at)):
                messages[at] = new.with_text(POINTER.format(call_id))
        return messages


def _first_copy(messages: list[Message], at: int) -> str | None:
    """The call id of an earlier result with the same text. An id that the server reused points nowhere."""
    uses = Counter(message.tool_call_id for message in messages)
    same = (old.tool_call_id for old in messages[:at] if old.text == messages[at].text)
    return next((call_id for call_id in same if call_id and uses[call_id] == 1), None)


def _start_of_last(messages: list[Message], number: int, is_wanted: Callable[[Message], bool]) -> int:
    """The position from which the list holds its last `number` wanted messages."""
    at = len(messages)
    while number and at:
        at -= 1
        number -= is_wanted(messages[at])
    return at


def _is_reply(message: Message) -> bool:
    return message.role == "assistant"


def _mask_old(messages: list[Message], mask_all: Mapped[Message], keep: int) -> list[Message]:
    """Mask all but the last `keep` results, and never those of the latest reply."""
    latest = _start_of_last(messages, 1, _is_reply)
    end = min(latest, _start_of_last(messages, keep, attrgetter("is_result")))
    masked = mask_all(messages[:end]) + messages[end:]
    # A call keeps its arguments while it is recent, or while one of its results stays.
    unmasked = _start_of_last(messages[: end + 1], 1, _is_reply)
    recent = _start_of_last(messages, min(keep, _RECENT_REPLIES), _is_reply)
    for at in range(min(unmasked, recent), end):
        if _is_reply(messages[at]):
            masked[at] = messages[at]
    return masked


class _Masks:
    """Each message's masked form, made once, and the way back from it."""

    def __init__(self, counter: TokenCounter, *, arguments: bool, excluded: Collection[str] = ()):
        self.counter, self.arguments, self.excluded = counter, arguments, excluded
        self._masked: dict[int, Message] = {}
        self._originals: dict[int, Message] = {}

    def original(self, message: Message) -> Message:
        return self._originals.get(id(message), message)

    def masked(self, message: Message) -> Message:
        return self._masked.get(id(message)) or self._add(message)

    def _add(self, old: Message) -> Message:
        new = old
        if old.is_result:
            if len(old.text) > len(PLACEHOLDER) or old.attachments:
                new = replace(old, text=PLACEHOLDER, attachments=())
        elif self.arguments and (calls := tuple(map(self._call, old.tool_calls))) != old.tool_calls:
            new = replace(old, tool_calls=calls)
            self.counter.replaced([old], [new])
        self._masked[id(old)] = self._masked[id(new)] = new
        self._originals[id(new)] = old
        return new

    def _call(self, call: ToolCall) -> ToolCall:
        """It stays valid JSON, with its short values, which say what the call was about."""
        if len(call.arguments) <= _LARGE or call.name in self.excluded:
            return call
        try:
            given = json.loads(call.arguments)
            short = self._short(given)
        except (ValueError, RecursionError):  # a free-form tool, such as Codex's apply_patch
            return replace(call, arguments=OMITTED_ARGUMENT)
        return call if short == given else replace(call, arguments=json.dumps(short, ensure_ascii=False))

    def _short(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._short(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._short(part) for part in value]
        return OMITTED_ARGUMENT if isinstance(value, str) and len(value) > _LARGE else value
