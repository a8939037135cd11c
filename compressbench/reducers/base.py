"""The extension point: something that shrinks a conversation before each model call."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from compressbench.errors import ConfigError
from compressbench.message import Message
from compressbench.settings import describe

if TYPE_CHECKING:
    from compressbench.models.base import Model
    from compressbench.reducers.context import Context


class Reducer(ABC):
    """A way to compress context. Implement `reduce`, or wrap a function. `a | b` runs `a`, then `b`.

    One instance serves every run of its side, so keep what belongs to a run in `context.state`.
    """

    @abstractmethod
    def reduce(self, context: "Context") -> Sequence[Message] | Awaitable[Sequence[Message]]:
        """The messages that the model should see in place of `context.messages`. May be `async`.

        It is called before every call of the agent's model, and its changes last: the next time,
        `context.messages` is this result plus what has arrived since.
        """

    @staticmethod
    def from_text(function: Callable[[str], Any], *, name: str | None = None) -> "Reducer":
        """Apply `str -> str` to each tool result, once, as it arrives."""
        from compressbench.reducers.functions import TextFunction

        return TextFunction(function, name)

    @staticmethod
    def from_messages(
        function: Callable[[list[dict[str, Any]]], Any], *, name: str | None = None
    ) -> "Reducer":
        """Apply a function from one OpenAI-style message list to another, before every call."""
        from compressbench.reducers.functions import MessagesFunction

        return MessagesFunction(function, name)

    @property
    def label(self) -> str:
        """The reducer and its settings, as reports name it."""
        return describe(self)

    def details(self) -> Mapping[str, Any]:
        """Plain data for the report's record, such as a third-party package's version and settings."""
        return {}

    def models(self) -> Sequence["Model"]:
        """The models that this reducer calls, so that a study can check and price them beforehand."""
        return ()

    def check(self) -> None:
        """Raise now if this reducer could not run. Called once, before a study starts."""
        for model in self.models():
            model.check()

    def __or__(self, other: "Reducer") -> "Reducer":
        if not isinstance(other, Reducer):
            raise ConfigError(f"only reducers can be chained; wrap {other!r} with Reducer.from_text")
        return Chain((*_parts(self), *_parts(other)))

    def __repr__(self) -> str:
        return self.label


class TextReducer(Reducer):
    """A reducer that rewrites each tool result once, as it arrives."""

    @abstractmethod
    def shorten(self, text: str, context: "Context") -> str | Awaitable[str]:
        """This runs on the event loop, so hand slow work to `context.call`."""

    async def reduce(self, context: "Context") -> Sequence[Message]:
        messages = context.messages
        for position in context.fresh_results():
            text = self.shorten(messages[position].text, context)
            if not isinstance(text, str) and inspect.isawaitable(text):
                text = await text
            if not isinstance(text, str):
                raise TypeError(f"{self.label} must return text, not {type(text).__name__}")
            messages[position] = messages[position].with_text(text)
        return messages


@dataclass(frozen=True, repr=False)
class Chain(Reducer):
    """Reducers that run one after the other."""

    parts: tuple[Reducer, ...]

    async def reduce(self, context: "Context") -> Sequence[Message]:
        for part in self.parts:
            await context.apply(part)
        return context.messages

    @property
    def label(self) -> str:
        return " | ".join(part.label for part in self.parts)

    def details(self) -> Mapping[str, Any]:
        return {part.label: details for part in self.parts if (details := part.details())}

    def models(self) -> Sequence["Model"]:
        return [model for part in self.parts for model in part.models()]

    def check(self) -> None:
        for part in self.parts:
            part.check()


def _parts(reducer: Reducer) -> tuple[Reducer, ...]:
    return reducer.parts if isinstance(reducer, Chain) else (reducer,)
