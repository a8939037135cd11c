"""What a log's recorded usage tells of the input that the log leaves out."""

from typing import NamedTuple

from compressbench.context.counter import TokenCounter
from compressbench.context.events import AGENT, Call
from compressbench.context.session import Session


class Hidden(NamedTuple):
    """The tokens that every call carried unseen, and how many the first call found already cached.

    `tokens` is None where the log omits a part and has no usage to size it by.
    """

    tokens: int | None
    warm: int = 0


def hidden_input(thread: Session, counter: TokenCounter) -> Hidden:
    """The system prompt and tool schemas: the first recorded input, less what the log shows of that call."""
    has_system = any(message.role == "system" for message in thread.nodes)
    has_schemas = bool(thread.tools) or not any(message.tool_calls for message in thread.nodes)
    past, is_first = Session(), True
    for event in thread.log:
        if isinstance(event, Call) and event.purpose == AGENT:
            if recorded := event.usage.input_tokens:
                unseen = (
                    0 if has_system and has_schemas else recorded - counter.request(past.messages, past.tools)
                )
                return Hidden(max(0, unseen), (event.usage.cache_read_tokens or 0) if is_first else 0)
            is_first = False
        past.record(event)
    return Hidden(0 if has_system and has_schemas else None)
