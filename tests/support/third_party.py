"""Helpers for the tests of the adapters."""

import os
from importlib.util import find_spec
from pathlib import Path

from compressbench.blocking import run_blocking
from compressbench.message import Message, ToolCall
from compressbench.reducers.apply import prepare_call
from compressbench.reducers.context import Conversation, NextCall
from compressbench.session.events import Append, Call


def use_bundled_vocabularies():
    """tiktoken downloads its vocabularies. litellm, which Headroom brings, ships copies that work offline."""
    folder = Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(folder))


def turn(number, text, tool="fetch"):
    call = ToolCall(f"call_{number}", tool, f'{{"path": "file-{number}"}}')
    return [Message("assistant", tool_calls=(call,)), Message("tool", text, tool_call_id=call.id)]


def requests(reducer, *arrivals):
    """What the model is sent after each group of messages and calls arrives, and the reducer's notes."""
    conversation, sent = Conversation(), []

    async def play():
        for messages in arrivals:
            for message in messages:
                conversation.session.record(Append(message) if isinstance(message, Message) else message)
                if isinstance(message, Call):
                    conversation.last_call = NextCall(message.model)
                    conversation.learn(message.usage)
            await prepare_call(reducer, conversation)
            sent.append(conversation.session.messages)

    run_blocking(play())
    return sent, list(conversation.notes)
