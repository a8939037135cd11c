"""Headroom's `compress()`: it routes each tool result to a compressor for its kind of content."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from compressbench.errors import CompressbenchError, SetupError
from compressbench.message import Message
from compressbench.reducers.base import Reducer, restore
from compressbench.reducers.context import Context, explain_if_idle
from compressbench.reducers.third_party import environment, package_version, preload, use
from compressbench.settings import Count, CountOrZero, settings
from compressbench.wire.openai import to_openai

_PRIVATE = {
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_STATELESS": "1",
    "HEADROOM_BEACON": "off",
    "HEADROOM_TELEMETRY": "off",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
# `model` picks only Headroom's tokenizer. Kompress, its model for prose, loads in the background and passes
# text through until then, or when it is short of time, so that results would depend on the clock.
_FIXED = {"model": "gpt-4o", "kompress_model": "disabled"}
_FAILURE = re.compile(r"^Compression .*failed|failing open")
# By the start of Headroom's own word for what it did with a message.
_REASONS = {
    "protected:excluded_tool": "it skips tools named read, grep, glob and the like. "
    'To measure it on this text, rename the tool: scenario.with_tool_names(read="fetch")',
    "protected:error_output": "it protects a result of up to 8,000 characters that reads like an error",
    "protected:recent_code": "it protects recent source code",
    "compressed": "it took its own change back, as lossy or no smaller",
    "passthrough:ratio_too_high": "it could not shrink it enough. "
    "Prose needs its Kompress model, which is off here",
}


@settings
class Headroom(Reducer):
    """Passes each request through `headroom.compress`, with the messages already sent frozen, as it advises.

    It skips tools named `read` or `grep`: see `Scenario.with_tool_names`. Its Kompress model for prose is
    off. Needs the `headroom` extra. The arguments are Headroom's own.

    It leaves a result of up to 8,000 characters alone if that reads like an error. The model gets no tool for
    the hashes in its markers. Where Headroom would log a failure and return its input, the run is an `error`.

    Your `HEADROOM_*` variables are set aside during each call. Its store of originals is in memory, unless
    you used Headroom earlier in the process: it then keeps the store that you had.

    Args:
        mode: `"agent"` is its lossless regime.
        min_tokens_to_compress: A smaller message stays whole.
        protect_recent: How many of the latest messages keep their source code.
        compress_user_messages: Whether prompts are compressed too.

    Examples:
        >>> cb.Headroom(mode="agent")
        Headroom(mode='agent')
    """

    version = 1
    mode: Literal["agent"] | None = None
    min_tokens_to_compress: Count = 250
    protect_recent: CountOrZero = 4
    compress_user_messages: bool = False

    async def reduce(self, context: Context) -> Sequence[Message]:
        before, fresh = context.messages, context.fresh_results()
        replies = [at for at, message in enumerate(before) if message.role == "assistant"]
        sent = min([*replies[-1:], *fresh], default=0)
        request = deepcopy([to_openai(message) for message in before])
        result = await use(context, _load, functools.partial(self._compress, request, sent))
        after = restore(before, result.messages)
        actions = {decision.message_index: decision.action for decision in result.diagnostics or ()}
        self._explain(context, after, {at: actions.get(at, "") for at in fresh})
        return after

    def details(self) -> Mapping[str, Any]:
        return {
            "headroom-ai": _version(),
            **vars(self),
            **_FIXED,
            "onnxruntime": find_spec("onnxruntime") is not None,  # with it, content is told apart by a model
            "telemetry": False,
        }

    def check(self) -> None:
        preload(_load)

    def _compress(self, messages: list[dict[str, Any]], sent: int, module: Any) -> Any:
        options = dataclasses.asdict(self)
        with _private(), _own_pipeline(module), _warnings() as warnings:
            result = module.compress(
                messages, frozen_message_count=sent, diagnostics=True, **_FIXED, **options
            )
        # Headroom catches its own errors, logs them and hands back the input.
        failures = [record.getMessage() for record in warnings if _FAILURE.search(str(record.msg))]
        if failures or not result.tokens_before:
            raise CompressbenchError(f"Headroom failed: {failures[-1] if failures else 'it gave no cause'}")
        return result

    def _explain(self, context: Context, after: list[Message], actions: Mapping[int, str]) -> None:
        before = context.messages
        for at, action in actions.items():
            if after[at] != before[at]:
                if "hash=" in after[at].text or "<<ccr:" in after[at].text:
                    context.warn("Headroom offered text by a hash, but the model has no tool to retrieve it")
            elif context.counter.message(before[at]) >= self.min_tokens_to_compress:
                reasons = (reason for start, reason in _REASONS.items() if action.startswith(start))
                context.warn(
                    f"Headroom left a large tool result whole: {next(reasons, action or 'no cause given')}"
                )
                context.state["explained"] = True
        explain_if_idle(
            self,
            context,
            acted=after != before or "explained" in context.state,
            reason=f"No tool result reached min_tokens_to_compress={self.min_tokens_to_compress}",
        )


def _version() -> str:
    return package_version("headroom-ai", "Headroom", "headroom")


@functools.cache
def _load() -> Any:
    """Headroom's `compress` module, once it has imported and loaded all that it does on first use."""
    _version()
    import tiktoken

    try:
        tiktoken.encoding_for_model(_FIXED["model"])  # Headroom would quietly guess at counts without it
    except OSError as error:
        raise SetupError(f"Headroom cannot load tiktoken's vocabulary: {error}") from None
    with _private():
        module = import_module("headroom.compress")
    rows = ", ".join(f'{{"id": {number}, "state": "ready"}}' for number in range(200))
    lines = "".join(f"2026-01-01 00:00:00 INFO job {number} is done\n" for number in range(300))
    for text in (f"[{rows}]", lines):
        Headroom()._compress([{"role": "tool", "tool_call_id": "1", "content": text}], 0, module)
    return module


def _private() -> AbstractContextManager[None]:
    """No network and no files. The user's own variables could name a remote store, or change the result."""
    return environment(dict.fromkeys(name for name in os.environ if name.startswith("HEADROOM_")) | _PRIVATE)


def _own_pipeline(module: Any) -> AbstractContextManager[Any]:
    """Headroom's shared pipeline remembers results and failures, which would carry from run to run."""
    from unittest.mock import patch

    return patch.multiple(module, _pipeline=None, _agent_pipeline=None)


@contextmanager
def _warnings() -> Iterator[list[logging.LogRecord]]:
    """What Headroom logs meanwhile, at whatever level the user has set."""
    from logging.handlers import BufferingHandler

    logger, handler = logging.getLogger("headroom"), BufferingHandler(capacity=1_000_000)
    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
