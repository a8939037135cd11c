"""LangChain's trimming, tool-result clearing and summarization.

None of them runs one of LangChain's `Runnable`s here, and only those are traced to LangSmith.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

from compressbench.errors import ContextOverflowError
from compressbench.message import Message
from compressbench.models.base import Model, Request
from compressbench.models.providers import PROVIDERS
from compressbench.models.resolve import resolve_setting
from compressbench.reducers.base import Reducer
from compressbench.reducers.context import Context, conversation_of, explain_if_idle
from compressbench.reducers.third_party import package_version, preload, use
from compressbench.session.edits import balanced_cuts, system_length, tool_of
from compressbench.settings import Count, CountOrZero, describe, settings
from compressbench.wire.langchain import to_langchain


class _LangChain(Reducer):
    def details(self) -> Mapping[str, Any]:
        return {**_versions(), **vars(self), "token_counter": "count_tokens_approximately"}

    def check(self) -> None:
        preload(_load)
        super().check()


@settings
class LangChainTrim(_LangChain):
    """Keeps the system prompt and the latest messages that fit, by LangChain's `trim_messages`.

    Needs the `langchain` extra.

    Args:
        max_tokens: The size to get under, by LangChain's own estimate.
        keep_question: When the work on one prompt outgrows the limit, `trim_messages` drops the prompt
            itself. This keeps it and the latest turn, and trims between them.

    Examples:
        >>> cb.LangChainTrim(max_tokens=4000)
        LangChainTrim(max_tokens=4000)
    """

    version = 1
    max_tokens: Count = 8_000
    keep_question: bool = True

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        kept = await use(context, _load, lambda _: self._trim(context, messages))
        reason = f"Nothing could be dropped at max_tokens={self.max_tokens}"
        explain_if_idle(self, context, acted=len(kept) < len(messages), reason=reason)
        return [messages[at] for at in sorted(kept)]

    def _trim(self, context: Context, messages: list[Message]) -> set[int]:
        from langchain_core.messages.utils import count_tokens_approximately, trim_messages

        def last(given: list[Any], tokens: int, start_on: str) -> set[int]:
            options: dict[str, Any] = {"token_counter": count_tokens_approximately, "include_system": True}
            fitting: list[Any] = trim_messages(
                given, max_tokens=tokens, strategy="last", start_on=start_on, **options
            )
            return {int(message.id) for message in fitting}

        theirs = _numbered(messages)
        kept = last(theirs, self.max_tokens, "human")
        question = max((at for at, message in enumerate(messages) if message.is_prompt), default=None)
        if question is None or question in kept:
            return kept
        if not self.keep_question:
            context.warn("trim_messages dropped the question")
            return kept
        context.warn("trim_messages would have dropped the question, so it and the latest turn were kept")
        pinned = {0, question} if messages[0].role == "system" else {question}
        room = self.max_tokens - count_tokens_approximately(theirs[at] for at in pinned)
        latest = max(cut for cut in balanced_cuts(messages) if cut < len(messages))
        return pinned | last(theirs[question + 1 :], max(0, room), "ai") | set(range(latest, len(messages)))


@settings
class LangChainClearToolUses(_LangChain):
    """Clears old tool results once the history is long, by LangChain's `ClearToolUsesEdit`.

    Needs the `langchain` extra.

    Args:
        trigger: The history's size in tokens. LangChain's own 100,000 is above the built-in scenarios.
        keep: How many of the latest results stay.

    Examples:
        >>> cb.LangChainClearToolUses(trigger=100_000)
        LangChainClearToolUses(trigger=100000)
    """

    version = 1
    trigger: Count = 8_000
    keep: CountOrZero = 3

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages, reclaimed = context.messages, context.state.setdefault("reclaimed", {})
        after = await use(context, _load, lambda package: self._clear(package, messages, reclaimed))
        reason = f"History never passed both trigger={self.trigger} tokens and keep={self.keep} tool results"
        explain_if_idle(self, context, acted=after != messages, reason=reason)
        return after

    def _clear(
        self, package: Any, messages: list[Message], reclaimed: dict[str | None, int]
    ) -> list[Message]:
        from langchain_core.messages.utils import count_tokens_approximately as count

        history = _numbered(messages)[system_length(messages) :]
        # The middleware edits a copy for each call, so its trigger goes by the history as it was uncleared.
        hidden = sum(reclaimed.get(message.tool_call_id, 0) for message in messages)
        edited, after = history.copy(), messages.copy()
        edit = package.ClearToolUsesEdit(trigger=self.trigger, keep=self.keep)
        edit.apply(edited, count_tokens=lambda given: count(given) + hidden)
        for old, new in zip(history, edited, strict=True):
            if new is not old:
                reclaimed.setdefault(old.tool_call_id, count([old]) - count([new]))
                after[int(old.id)] = replace(messages[int(old.id)], text=new.content, attachments=())
        return after


@settings
class LangChainSummarize(_LangChain):
    """Summarizes old messages once the history is long, by LangChain's `SummarizationMiddleware`.

    As in LangChain, a cut-off or empty summary replaces the history too, and an overflow is tried once more
    without the middle of the history. The report warns of each. By default LangChain itself keeps 20 messages
    and has no trigger, so it would never run. Needs the `langchain` extra.

    Args:
        summarizer: The model that writes the summary.
        trigger: The history's size in tokens, or the last call's if the summarizer's provider reported it.
        keep: How many of the latest messages stay.
        trim_tokens_to_summarize: LangChain's own 4,000 hides a large result from the summarizer, so here
            it is off.

    Examples:
        >>> cb.LangChainSummarize(summarizer="deepseek:deepseek-flash", keep=4)
        LangChainSummarize(summarizer='deepseek:deepseek-flash', keep=4)
    """

    version = 3
    summarizer: str | Model
    trigger: Count = 8_000
    keep: Count = 6
    trim_tokens_to_summarize: Count | None = None

    def __post_init__(self) -> None:
        self.models()

    async def reduce(self, context: Context) -> Sequence[Message]:
        messages = context.messages
        package = await use(context, _load, lambda package: package)
        from langchain_core import exceptions

        middleware = package.SummarizationMiddleware(
            _ChargedModel(context, self.models()[0]),
            trigger=("tokens", self.trigger),
            keep=("messages", self.keep),
            trim_tokens_to_summarize=self.trim_tokens_to_summarize,
        )
        # A LangChain agent keeps its system prompt apart from the history that middleware sees.
        start, history = system_length(messages), _numbered(messages)
        _add_usage(history, context)
        try:
            update = await middleware.abefore_model({"messages": history[start:]}, None)
        except exceptions.ContextOverflowError as error:
            raise ContextOverflowError(f"the summarizer's window is too small: {error}") from None
        reason = f"History never passed both trigger={self.trigger} tokens and keep={self.keep} messages"
        explain_if_idle(self, context, acted=update is not None, reason=reason)
        if update is not None:
            _remove_all, summary, *kept = update["messages"]
            checkpoint = Message("user", summary.content, origin="checkpoint")
            context.messages = [*messages[:start], checkpoint, *(messages[int(one.id)] for one in kept)]
        return context.messages

    @property
    def label(self) -> str:
        return describe(self, summarizer=self.models()[0].label)  # which has no address or path in it

    def details(self) -> Mapping[str, Any]:
        return {**super().details(), "summarizer": self.models()[0].label}

    def models(self) -> Sequence[Model]:
        return [resolve_setting("summarizer", self.summarizer)]


@dataclass(frozen=True)
class _ChargedModel:
    """What the middleware uses of a chat model. A real one would be traced, cached and retried again."""

    context: Context
    model: Model
    profile = None

    @property
    def _llm_type(self) -> str:
        return f"{_provider(self.model.label)}-chat"  # "anthropic-chat" gets fewer characters to a token

    def _get_ls_params(self) -> dict[str, str]:
        return {"ls_provider": _provider(self.model.label)}

    def with_retry(self, **_: object) -> Self:
        return self

    async def ainvoke(self, prompt: str, config: object = None) -> Any:
        from langchain_core import exceptions
        from langchain_core.messages import AIMessage

        try:
            reply = await self.context.ask(self.model, Request([Message("user", prompt)]), purpose="summary")
        except ContextOverflowError as error:
            self.context.warn("The history overflowed the summarizer, so LangChain cut out its middle")
            raise exceptions.ContextOverflowError(str(error)) from None
        if reply.finish == "length":
            self.context.warn("A summary was cut off at the summarizer's max_tokens, and LangChain used it")
        elif reply.finish == "refused" or not reply.message.text.strip():
            self.context.warn("A summary was empty or withheld, and LangChain used it")
        return AIMessage(reply.message.text)


def _versions() -> dict[str, str]:
    return {
        name: package_version(name, "A LangChain reducer", "langchain")
        for name in ("langchain", "langchain-core")
    }


@functools.cache
def _load() -> Any:
    _versions()
    return import_module("langchain.agents.middleware")


def _provider(label: str) -> str:
    """Whose LangChain client would call this model. Logs name a model without its provider."""
    prefix, _, name = label.partition(":")
    if name and prefix in PROVIDERS:
        return prefix
    makers = {"claude": "anthropic", "deepseek": "deepseek", "gemini": "gemini"}
    return next((maker for start, maker in makers.items() if label.startswith(start)), "openai")


def _add_usage(history: list[Any], context: Context) -> None:
    """Give each reply its call's total tokens: the middleware triggers on them, and scales its estimate."""
    replies = [
        (ours, theirs)
        for ours, theirs in zip(context.messages, history, strict=True)
        if ours.role == "assistant"
    ]
    conversation = conversation_of(context)
    usage, call = conversation.last_usage, conversation.last_call
    if not (replies and call):
        return
    totals = context.state.setdefault("totals", {})
    if usage.input_tokens and usage.output_tokens is not None:
        totals.setdefault(id(replies[-1][0]), usage.input_tokens + usage.output_tokens)
    provider = _provider(call.model or "")
    for ours, theirs in replies:
        theirs.response_metadata["model_provider"] = provider
        if id(ours) in totals:
            theirs.usage_metadata = {"total_tokens": totals[id(ours)]}


def _numbered(messages: Sequence[Message]) -> list[Any]:
    """LangChain's messages, each with its position as its id, which leads back to the original."""
    return [to_langchain(one, id=str(at), tool=tool_of(messages, at)) for at, one in enumerate(messages)]
