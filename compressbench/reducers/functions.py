"""Users' own functions as reducers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.reducers.base import Reducer, TextReducer
from compressbench.reducers.context import Context
from compressbench.wire.openai import from_openai, to_openai


@dataclass(frozen=True, repr=False)
class _Function(Reducer):
    function: Callable[[Any], Any]
    name: str | None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ConfigError(f"a reducer needs a function, not {type(self.function).__name__}")

    @property
    def label(self) -> str:
        function = self.function.func if isinstance(self.function, functools.partial) else self.function
        return self.name or getattr(function, "__name__", type(function).__name__).strip("<>")


class TextFunction(_Function, TextReducer):
    async def shorten(self, text: str, context: Context) -> Any:
        return await context.call(self.function, text)


class MessagesFunction(_Function):
    async def reduce(self, context: Context) -> Sequence[Message]:
        before = context.messages
        result = await context.call(self.function, deepcopy([to_openai(message) for message in before]))
        if not isinstance(result, list | tuple):
            raise TypeError(f"{self.label} must return a list of messages, not {type(result).__name__}")
        return restore(before, result)


def restore(before: Sequence[Message], returned: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Messages from OpenAI-style dicts, given back what that form cannot carry, such as signed reasoning."""
    same: dict[object, list[Message]] = {}
    reworded: dict[object, Message] = {}
    for message in before:
        same.setdefault((_place(message), message.text), []).append(message)
        if message.tool_calls or message.role == "tool":
            reworded[_place(message)] = message
    restored = []
    for position, message in enumerate(map(from_openai, returned)):
        place = _place(message)
        in_place = before[position] if len(returned) == len(before) else None
        if twins := same.get((place, message.text)):
            original = twins.pop(0)
        elif in_place and _place(in_place) == place:
            original = in_place
        else:
            original = reworded.get(place, message)
        content = {"text": message.text, "tool_calls": message.tool_calls, "attachments": message.attachments}
        changed = any(getattr(original, name) != value for name, value in content.items())
        restored.append(replace(original, **content) if changed else original)  # type: ignore[arg-type]
    return restored


def _place(message: Message) -> object:
    return message.role, message.tool_call_id, tuple(call.id for call in message.tool_calls)
