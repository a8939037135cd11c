"""`Compact`: a harness's auto-compaction, with a real summarizer or as a what-if."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.models.base import Model, Request
from compressbench.models.resolve import resolve_model
from compressbench.reducers.base import Reducer
from compressbench.reducers.cache_aware import CacheState
from compressbench.reducers.context import Context, conversation_of, explain_if_idle
from compressbench.reducers.squeeze.prompts import checkpoint, without_leading_thinking
from compressbench.reducers.what_if import (
    KEPT,
    USUAL_READING,
    USUAL_SIZE,
    Keeps,
    Reading,
    SummarySize,
    WhatIf,
    token_scale,
)
from compressbench.session.events import Call
from compressbench.settings import UNCHECKED, Count, CountOrZero, PositiveOrZero, settings

_WINDOWS = (200_000, 272_000, 1_000_000)
_LONGEST_SUMMARY = 9000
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
    cache are on the bill. In a replay it takes the place of the log's own automatic compactions, which can
    be put off up to 90% of the window that they imply.

    With no summarizer it is a what-if, calibrated on real compactions. In a log of Claude Code the latest
    call and its results stay too, and in one of Codex the prompts. The agent then reads again at the measured
    rate, in place of fetching each lost fact, and those tokens bring the next compaction nearer. A side is
    spared the rereads after each of the log's compactions that it leaves out. Where the log does not bill
    its own summaries, as many of the side's are free.

    Args:
        at: The size in tokens of the whole request.
        summary_tokens: The summary's size. Left out, that of the log's own compactions, or else 3,340. A
            summarizer is asked for a fifth of `at`, up to 9,000.
        summarizer: A model, or its name. Left out, this is a what-if: the conversation's model is billed
            for a summary that holds nothing, so the loss is an upper bound.
        put_back_tokens: In a what-if, the files and notes that the harness adds to the summary. Left out,
            none with `summary_tokens`, and otherwise those of the log's own compactions, or else 8,750.
        reread_tokens: In a what-if, what the agent reads again over the next 80 calls. Left out, 19,400, or
            as much as was removed if that is less. The usual sizes are 28% larger from Opus 4.7 on.
        reread_calls: In a what-if, the calls that those reads add. Left out, 4.4.

    Examples:
        >>> cb.Compact(at=130_000)
        Compact(at=130000)
    """

    version = 3
    summarizes: ClassVar[bool] = True
    at: Count
    summary_tokens: Count | None = None
    summarizer: Annotated[Model | str | None, UNCHECKED] = None
    put_back_tokens: CountOrZero | None = None
    reread_tokens: CountOrZero | None = None
    reread_calls: PositiveOrZero | None = None

    def __post_init__(self) -> None:
        for name in ("summary_tokens", "put_back_tokens"):
            if (tokens := getattr(self, name)) and tokens >= self.at:
                raise ConfigError(f"{name}={tokens} must be below at={self.at}")
        if self.summarizer is None:
            return
        if {self.put_back_tokens, self.reread_tokens, self.reread_calls} != {None}:
            raise ConfigError(
                "put_back_tokens, reread_tokens and reread_calls size a what-if; leave out them or summarizer"
            )
        vars(self)["summarizer"] = resolve_model(self.summarizer)

    def models(self) -> Sequence[Model]:
        return [self.summarizer] if isinstance(self.summarizer, Model) else []

    @property
    def prefix_cut(self) -> int:
        """The tokens that a replay takes off the main conversation's fixed prefix for it."""
        return 0

    def trigger(self, model: str | None, log: WhatIf) -> float:
        """The size at which it compacts a conversation with this model."""
        return self.at

    def replaces(self, logged_at: int, model: str | None, log: WhatIf) -> bool:
        """Whether it takes the place of an automatic compaction that a log made at this size."""
        implied = [0.9 * window for window in _WINDOWS if 0.7 * window <= logged_at <= window]
        return self.at <= max([logged_at, *implied])

    def reading(self, model: str | None, removed: int) -> Reading:
        """What the agent reads again after a compaction that removed so many tokens."""
        tokens = USUAL_READING.tokens * token_scale(model)
        usual = Reading(tokens, USUAL_READING.calls).scaled(min(1, removed / tokens))
        return Reading(
            usual.tokens if self.reread_tokens is None else self.reread_tokens,
            usual.calls if self.reread_calls is None else self.reread_calls,
        )

    async def reduce(self, context: Context) -> Sequence[Message]:
        conversation, messages = conversation_of(context), context.messages
        at = self.trigger(conversation.next_call.model, conversation.what_if)
        reread = max(0, round(conversation.what_if.rereading.tokens))
        reason = f"No request passed at={self.at} tokens with enough history to summarize"
        if context.tokens() + reread <= max(at, context.state.get("retry above", 0)):
            explain_if_idle(self, context, acted=False, reason=reason)
            return messages
        before, replaced, after = self._keeps(context).split(messages)
        size = self._size(context, at)
        # Where the system prompt alone is near the limit, it would otherwise compact at every call.
        removed = context.counter.messages(message for message in replaced if not message.is_pinned)
        removed += reread
        acts = removed >= 2 * max(1, sum(size))
        explain_if_idle(self, context, acted=acts, reason=reason)
        if not acts:
            return messages
        asked = [
            *messages[: len(messages) - len(after)],
            Message("user", _TASK.format(words=size.wrote // 2)),
        ]
        if isinstance(self.summarizer, Model):
            summary = await self._summarize(context, self.summarizer, asked)
        else:
            summary = self._what_if(context, asked, size, removed)
        if not summary:
            context.state["retry above"] = context.tokens() + 2 * sum(size)
            return messages
        context.state.pop("retry above", None)
        return [*before, checkpoint(summary), *after]

    def _keeps(self, context: Context) -> Keeps:
        """What stays beside the summary. With a summarizer, that is as when shipped, whatever the log."""
        keeps = Keeps() if self.summarizer else KEPT.get(context.session.format, Keeps())
        if conversation_of(context).what_if.dropped_last_round:
            return keeps._replace(last_round=False)
        return keeps

    def _size(self, context: Context, at: float) -> SummarySize:
        conversation = conversation_of(context)
        if self.summary_tokens:
            size = SummarySize(self.summary_tokens, 0)
        elif self.summarizer:
            size = SummarySize(min(_LONGEST_SUMMARY, self.at // 5), 0)
        elif logged := conversation.what_if.logged_size:
            size = logged
        else:
            usual = self._usual_size().scaled(token_scale(conversation.next_call.model))
            size = usual.scaled(min(1, at / 5 / max(1, sum(usual))))
        return size if self.put_back_tokens is None else size._replace(put_back=self.put_back_tokens)

    def _usual_size(self) -> SummarySize:
        return USUAL_SIZE

    def _own_reading(self, model: str | None, removed: int) -> Reading:
        """What the agent reads again after a compaction of this reducer's, as against one of the log's."""
        return self.reading(model, removed)

    async def _summarize(self, context: Context, model: Model, messages: list[Message]) -> str:
        """The summary, or nothing if it cannot be used."""
        readable = [message for message in messages if message.text or not message.is_pinned]
        request = Request(readable, context.session.tools, max_tokens=self.summary_tokens)
        reply = await context.ask(model, request, purpose="summary")
        if reply.finish != "stop":
            context.warn("The summary was cut off or withheld, so the history was not compacted then.")
            return ""
        if not (summary := without_leading_thinking(reply.message.text).strip()):
            context.warn("The summarizer wrote no summary, so the history was not compacted then.")
        return summary

    def _what_if(self, context: Context, asked: list[Message], size: SummarySize, removed: int) -> str:
        """Bill the call that a harness would make, and give a text of its size that says nothing."""
        context.warn(_UPPER_BOUND)
        conversation = conversation_of(context)
        what_if = conversation.what_if
        what_if.compactions += 1
        what_if.put_back = size.put_back
        if what_if.compactions > what_if.unbilled:
            conversation.record(_summary_call(context, asked, size.wrote))
        what_if.rereading.compacted(self._own_reading(conversation.next_call.model, removed))
        words = math.ceil(100 * size.wrote / max(1, conversation.counter.text(_FILLER)))
        return f"{what_if.compactions}{' and' * words}"  # numbered, or the cache would serve the one before


def _summary_call(context: Context, asked: list[Message], output: int) -> Call:
    conversation, session = conversation_of(context), context.session
    counter = conversation.counter  # this is on the bill, so the study's counter sizes it
    what_if = conversation.what_if
    unlisted = (
        counter.preamble(session.tools, session.turns) - what_if.dropped + round(what_if.rereading.tokens)
    )
    cached = asked[:-1][: CacheState.before_call(context).sent]
    return Call(
        purpose="summary",
        model=conversation.next_call.model,
        input_estimate=unlisted + counter.messages(asked),
        cached_estimate=unlisted + counter.messages(cached) if cached else 0,
        output_estimate=output,
    )
