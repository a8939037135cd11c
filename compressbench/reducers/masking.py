"""Reducers that put a placeholder where an old or a repeated tool result stood."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated

from compressbench.message import Message, ToolCall
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context, arrivals, draft_of, explain_if_idle
from compressbench.session.edits import Mapped
from compressbench.session.tokens import TokenCounter
from compressbench.settings import Count, CountOrZero, settings

PLACEHOLDER = "[old tool result omitted]"
OMITTED_ARGUMENT = "[old argument omitted]"
_REPEATED = "[the same as the result of call {}]"
_LARGE = 200  # characters; a path or a usual command has fewer

_Names = Annotated[list[str] | tuple[str, ...], 'a list of tools, such as ["memory"]']


@settings
class MaskOldResults(Reducer):
    """Replaces old tool results with a placeholder.

    Args:
        keep: How many of the latest results stay.
        every: Mask before every so many model calls. Each masking rewrites history and so breaks the
            prompt cache; a larger number does that less often, and `CacheAware` only when it is cheap.
        arguments: Also mask old calls' arguments of over 200 characters, such as a file that was written.

    Examples:
        >>> cb.MaskOldResults(keep=3, every=10)
        MaskOldResults(keep=3, every=10)
    """

    version = 1
    keep: CountOrZero = 10
    every: Count = 1
    arguments: bool = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        state = context.state
        if not state:
            state.update(calls=0, mask_all=Mapped(_Masks(context.counter, self.arguments).masked))
        state["calls"] += 1
        if state["calls"] % self.every:
            return context.messages
        return _mask_old(context.messages, state["mask_all"], self.keep)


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

    version = 1
    trigger: Count = 100_000
    keep: CountOrZero = 3
    clear_at_least: CountOrZero = 0
    exclude_tools: _Names = ()
    clear_tool_inputs: bool = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        state, counter = context.state, context.counter
        if not state:
            masks = _Masks(counter, self.clear_tool_inputs, self.exclude_tools)
            state.update(mask_all=Mapped(masks.masked), whole=Mapped(masks.original))
            state["sizes"] = [Mapped(counter.message), Mapped(counter.message)]
        whole: list[Message] = state["whole"](context.messages)
        cleared = _mask_old(whole, state["mask_all"], self.keep)
        size, left = (sum(sizes(m)) for sizes, m in zip(state["sizes"], (whole, cleared), strict=True))
        tokens = counter.preamble(context.session.tools, context.session.turns) + size
        acts = tokens > self.trigger and size - left >= max(1, self.clear_at_least)
        reason = f"No request passed trigger={self.trigger} tokens with enough to clear"
        explain_if_idle(self, context, acted=acts, reason=reason)
        return cleared if acts else whole


@settings
class Dedupe(Reducer):
    """Replaces a new tool result with a pointer, where the same text is still in the context.

    It never rewrites history, so it costs nothing in the prompt cache.

    Examples:
        >>> cb.Dedupe() | cb.LineReducer()
        Dedupe() | LineReducer()
    """

    version = 1

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages, copies = context.messages, context.state.setdefault("copies", Counter())
        copies.update(message.text for message in arrivals(context))
        for at in context.fresh_results():
            new = messages[at]
            may_repeat = copies[new.text] > 1 or draft_of(context)  # a draft's texts are not in the session
            if may_repeat and len(new.text) > _LARGE and not new.attachments:
                same = (old for old in messages[:at] if old.text == new.text and old.tool_call_id)
                if first := next(same, None):
                    messages[at] = new.with_text(_REPEATED.format(first.tool_call_id))
        return messages


def _mask_old(messages: list[Message], mask_all: Mapped[Message], keep: int) -> list[Message]:
    end = len(messages)
    while keep and end:
        end -= 1
        keep -= messages[end].is_result
    masked = mask_all(messages[:end])
    call = end - 1
    while call > 0 and messages[call].is_result:
        call -= 1
    if 0 < end < len(messages) and messages[call].tool_calls:  # one of its results stays
        masked[call] = messages[call]
    masked += messages[end:]
    return masked


class _Masks:
    """Each message's masked form, made once, and the way back from it."""

    def __init__(self, counter: TokenCounter, arguments: bool, excluded: Collection[str] = ()):
        self.counter, self.arguments, self.excluded = counter, arguments, excluded
        self._masked: dict[int, Message] = {}
        self._originals: dict[int, Message] = {}
        self._excluded_calls: set[str | None] = set()

    def original(self, message: Message) -> Message:
        return self._originals.get(id(message), message)

    def masked(self, message: Message) -> Message:
        return self._masked.get(id(message)) or self._add(message)

    def _add(self, old: Message) -> Message:
        new = old
        if old.is_result and old.tool_call_id not in self._excluded_calls:
            if len(old.text) > len(PLACEHOLDER) or old.attachments:
                new = replace(old, text=PLACEHOLDER, attachments=())
        elif old.tool_calls:
            self._excluded_calls.update(call.id for call in old.tool_calls if call.name in self.excluded)
            if self.arguments and (calls := tuple(map(self._call, old.tool_calls))) != old.tool_calls:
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
        except (ValueError, RecursionError):  # a free-form tool, such as Codex's apply_patch
            return replace(call, arguments=OMITTED_ARGUMENT)
        short = self._short(given)
        return call if short == given else replace(call, arguments=json.dumps(short, ensure_ascii=False))

    def _short(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._short(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._short(part) for part in value]
        return OMITTED_ARGUMENT if isinstance(value, str) and len(value) > _LARGE else value
