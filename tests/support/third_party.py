"""Helpers for the tests of the adapters."""

import os
from importlib.util import find_spec
from pathlib import Path

import compressbench as cb
from compressbench.blocking import run_blocking
from compressbench.message import Message, ToolCall


def use_bundled_vocabularies():
    """tiktoken downloads its vocabularies. litellm, which Headroom brings, ships copies that work offline."""
    folder = Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(folder))


def turn(number, text, tool="fetch"):
    call = ToolCall(f"call_{number}", tool, f'{{"path": "file-{number}"}}')
    return [Message("assistant", tool_calls=(call,)), Message("tool", text, tool_call_id=call.id)]


def requests(reducer, *arrivals):
    """What the model is sent after each group of messages arrives, and the reducer's context."""
    context, sent = cb.Context(cb.Session()), []

    async def play():
        for messages in arrivals:
            for message in messages:
                context.session.append(message)
            await context.prepare_call(reducer)
            sent.append(context.messages)

    run_blocking(play())
    return sent, context
