"""Short ways to call a model from a test."""

import asyncio

from compressbench.message import Message, Tool
from compressbench.models.base import Request
from compressbench.models.transport import connections

READ = Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
HELLO = Message("user", "Hello")


def ask(model, *messages, tools=(READ,), **options):
    return asyncio.run(model.complete(Request(messages or [HELLO], tools, **options)))


def ask_many(model, count, *, at_once=1):
    """The replies, or errors, of calls made within one study."""

    async def study():
        turns = asyncio.Semaphore(at_once)

        async def one():
            async with turns:
                return await model.complete(Request([HELLO]))

        async with connections():
            return await asyncio.gather(*(one() for _ in range(count)), return_exceptions=True)

    return asyncio.run(study())


def answered(message):
    """A conversation in which each of this message's calls has its result."""
    return [HELLO, message, *(Message("tool", "text", tool_call_id=call.id) for call in message.tool_calls)]
