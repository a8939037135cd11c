"""`Compact`: a harness's auto-compaction, with a real summarizer or as a what-if."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated, ClassVar

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.models.base import Model, Request
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer
from compressbench.reducers.cache_aware import CacheState
from compressbench.reducers.context import Context, conversation_of, explain_if_idle
from compressbench.reducers.squeeze.prompts import checkpoint, without_thinking
from compressbench.session.edits import system_length
from compressbench.session.events import Call
from compressbench.settings import UNCHECKED, Count, settings

USUAL_SUMMARY_TOKENS = 9000
"""The summary and the files put back with it. In 28 real Claude Code compactions the median is 9,158."""

_FILLER = " and" * 100
_TASK = (
    "The conversation above is about to be removed. Write the summary from which the work will go on, in at "
    "most {words} words: what the user asked for, what was done and found, with exact names, paths and "
    "values, and what is still to do. Call no tool."
)
_UPPER_BOUND = (
    "Compact has no summarizer here, so its summary holds no fact. Its loss is an upper bound: a real "
    "summary would keep some of them."
)


@settings
class Compact(Reducer):
    """Replaces the history with one summary once the request passes a size, as Claude Code and Codex do.

    The system prompt stays, and a prompt that has no answer yet. The summarizer's call and the rewritten
    cache are on the bill. In a replay it takes the place of the log's own automatic compactions.

    The log's summary still joins the context, since the agent went on to use it. A compaction can be put off
    up to 90% of the window that the log's own one implies; past that, the log's stays. Claude Code does not
    log what its own summaries cost, so there only this side pays for any.

    Args:
        at: The size in tokens of the whole request.
        summary_tokens: The summary's size. Left out, a fifth of `at`, up to 9,000; a what-if takes that
            of the log's own compactions.
        summarizer: A model, or its name. Left out, this is a what-if: the conversation's model is billed
            for a summary that holds nothing, so the loss is an upper bound.

    Examples:
        >>> cb.Compact(at=130_000)
        Compact(at=130000)
    """

    version = 2
    summarizes: ClassVar[bool] = True
    at: Count
    summary_tokens: Count | None = None
    summarizer: Annotated[Model | str | None, UNCHECKED] = None

    def __post_init__(self) -> None:
        if self.summary_tokens and self.summary_tokens >= self.at:
            raise ConfigError(f"summary_tokens={self.summary_tokens} must be below at={self.at}")
        if self.summarizer is not None:
            vars(self)["summarizer"] = resolve_model(self.summarizer)

    def models(self) -> Sequence[Model]:
        return [self.summarizer] if isinstance(self.summarizer, Model) else []

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages, tokens = context.messages, self._summary_size(context)
        start = stop = 0
        if context.tokens() > max(self.at, context.state.get("retry above", 0)):
            start = system_length(messages)
            stop = len(messages) - len(list(takewhile(_is_unanswered, reversed(messages))))
        # Where the system prompt alone is near the limit, it would otherwise compact at every call.
        history = [message for message in messages[start:stop] if not message.is_pinned]
        acts = context.counter.messages(history) >= 2 * max(1, tokens)
        reason = f"No request passed at={self.at} tokens with enough history to summarize"
        explain_if_idle(self, context, acted=acts, reason=reason)
        if not acts:
            return messages
        task = Message("user", _TASK.format(words=tokens // 2))
        if isinstance(self.summarizer, Model):
            summary = await self._summarize(context, self.summarizer, [*messages[:stop], task])
        else:
            summary = self._what_if(context, task, tokens)
        if not summary:
            context.state["retry above"] = context.tokens() + 2 * tokens
            return messages
        context.state.pop("retry above", None)
        return [*messages[:start], checkpoint(summary), *messages[stop:]]

    def _summary_size(self, context: Context) -> int:
        logged = None if self.summarizer else conversation_of(context).next_call.summary_tokens
        return self.summary_tokens or logged or min(USUAL_SUMMARY_TOKENS, self.at // 5)

    async def _summarize(self, context: Context, model: Model, messages: list[Message]) -> str:
        """The summary, or nothing if it cannot be used."""
        readable = [message for message in messages if message.text or not message.is_pinned]
        request = Request(readable, context.session.tools, max_tokens=self.summary_tokens)
        reply = await context.ask(model, request, purpose="summary")
        if reply.finish != "stop":
            context.warn("The summary was cut off or withheld, so the history was not compacted then.")
            return ""
        if not (summary := without_thinking(reply.message.text).strip()):
            context.warn("The summarizer wrote no summary, so the history was not compacted then.")
        return summary

    def _what_if(self, context: Context, task: Message, tokens: int) -> str:
        """Bill the call that a harness would make, and give a text of its size that says nothing."""
        context.warn(_UPPER_BOUND)
        conversation, session = conversation_of(context), context.session
        counter = conversation.counter  # this is on the bill, so the study's counter sizes it
        preamble = counter.preamble(session.tools, session.turns)
        cached = context.messages[: CacheState.before_call(context).sent]
        conversation.record(
            Call(
                purpose="summary",
                model=conversation.next_call.model,
                input_estimate=preamble + counter.messages([*context.messages, task]),
                cached_estimate=preamble + counter.messages(cached) if cached else 0,
                output_estimate=tokens,
            )
        )
        return " and" * math.ceil(100 * tokens / max(1, counter.text(_FILLER)))


def _is_unanswered(message: Message) -> bool:
    return message.role != "assistant" and not message.is_result
