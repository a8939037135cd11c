"""`Reducer`, the extension point, and the reducers that its own methods make."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import MinLen

from compressbench.errors import ConfigError
from compressbench.files import StrPath
from compressbench.fingerprint import declared
from compressbench.message import Message
from compressbench.models.base import Model
from compressbench.reducers.apply import apply, new_edits, preview
from compressbench.reducers.context import (
    Context,
    Draft,
    arrivals,
    cache_of,
    conversation_of,
    draft_of,
    explain_if_idle,
)
from compressbench.reducers.saving import save_reducer
from compressbench.scenarios.tools import name_of
from compressbench.scrub import is_secret, secrets_in
from compressbench.session.edits import Mapped, is_rewording, tool_of
from compressbench.settings import Name, check_fields, describe
from compressbench.wire.history import Form, equal_start
from compressbench.wire.openai import from_openai, to_openai

if TYPE_CHECKING:
    from compressbench.shipping.compressor import Compressor

Version = int | str | None


class Reducer(ABC):
    """A way to compress context. Implement `reduce`, or wrap a function. `a | b` runs `a`, then `b`.

    One instance serves every run of its side, so keep what belongs to a run in `context.state`.

    A class that sets `version` promises to act alike for as long as its name, plain settings and version
    are the same. A store then gives back its finished runs, and `combine` pools its studies. Without one,
    it is run again each time, and only model replies are reused.

    Examples:
        >>> class DropErrors(cb.Reducer):
        ...     def reduce(self, context):
        ...         return [m.with_text("failed") if m.is_error else m for m in context.messages]
        >>> DropErrors() | cb.LineReducer(limit=500)
        DropErrors() | LineReducer(limit=500)
    """

    @abstractmethod
    def reduce(self, context: Context) -> Sequence[Message] | Awaitable[Sequence[Message]]:
        """The messages that the model should see in place of `context.messages`. May be `async`.

        It is called before every call of the agent's model, and its changes last: the next time,
        `context.messages` is this result plus what has arrived since.
        """

    @staticmethod
    def from_text(
        function: Callable[[str], Any], *, name: str | None = None, version: Version = None
    ) -> "Reducer":
        """Apply a function to each tool result, once, as it arrives.

        Args:
            function: From a text to a shorter one. It may be `async`.
            name: What reports call it. Left out, the function's name.
            version: Change it whenever the function's behaviour does; see `Reducer`.

        Examples:
            >>> cb.Reducer.from_text(lambda text: text[:2000], name="first 2000")
            first 2000
        """
        return TextFunction(function, name, version)

    @staticmethod
    def from_messages(
        function: Callable[[list[dict[str, Any]]], Any], *, name: str | None = None, version: Version = None
    ) -> "Reducer":
        """Apply a function to the whole conversation, before every call.

        What the list cannot carry, such as signed reasoning, is put back afterwards. A dict that the function
        leaves unchanged is given to it again at the next call.

        Args:
            function: From one OpenAI-style message list to another. It may be `async`.
            name: What reports call it. Left out, the function's name.
            version: Change it whenever the function's behaviour does; see `Reducer`.

        Examples:
            >>> cb.Reducer.from_messages(lambda messages: messages[1:], name="no system prompt")
            no system prompt
        """
        return MessagesFunction(function, name, version)

    def compressor(
        self, form: Form | None = None, *, conversations: int = 256, state: Mapping[str, Any] | None = None
    ) -> "Compressor":
        """A callable to use before each model call: the whole history in, the messages to send out.

        It does what a study measured, if you make it once, pass it all of your history every time, and give
        each reply to its `record`.

        What the reducer leaves alone comes back as the same object, and a changed message keeps its unknown
        fields and cache markers. `messages = compress(messages)` works only while the same compressor gets
        the same objects back. A reducer that changes a system prompt beside the list needs the whole request
        as a dict.

        Args:
            form: `"chat"`, `"responses"` or `"anthropic"`. Left out, it is told from the history.
            conversations: For how many it keeps state. The one that has waited longest gives way.
            state: What another compressor's `state()` gave, to carry on from there.

        Examples:
            >>> compress = cb.SlidingWindow(tokens=20).compressor()
            >>> old = [{"role": "user", "content": "word " * 50}, {"role": "assistant", "content": "Noted."}]
            >>> compress([*old, {"role": "user", "content": "Hello"}])
            [{'role': 'user', 'content': 'Hello'}]
        """
        # The one import from a higher layer; pyproject.toml names it as an exception.
        from compressbench.shipping.compressor import Compressor

        return Compressor(self, form, conversations, state)

    def only(self, *tools: str) -> "Reducer":
        """This reducer's changes to the results of these tools, and to their calls. All else stays.

        Examples:
            >>> cb.LineReducer(limit=4000).only("Bash")
            LineReducer(limit=4000).only('Bash')
        """
        return Only(self, tools)

    def excluding(self, *tools: str) -> "Reducer":
        """This reducer, with the results of these tools, and their calls, left as they are.

        Examples:
            >>> cb.MaskOldResults().excluding("memory", "Skill")
            MaskOldResults().excluding('memory', 'Skill')
        """
        return Excluding(self, tools)

    def save(self, path: StrPath) -> Path:
        """Write this reducer as JSON, for `load_reducer` and the shell's `-r`. The file holds no key.

        Raises:
            ConfigError: If a part of it is your own code, which a file of settings cannot hold.
        """
        return save_reducer(self, path)

    @property
    def label(self) -> str:
        """The reducer and its settings, as reports name it."""
        return describe(self)

    def details(self) -> Mapping[str, Any]:
        """Plain data for the report's record, such as a third-party package's version and settings."""
        return {}

    def models(self) -> Sequence[Model]:
        """The models that this reducer calls, so that a study can check and price them beforehand."""
        return [model for part in wrapped(self) for model in part.models()]

    def check(self) -> None:
        """Raise now if this reducer could not run. Called once, before a study starts."""
        for part in self._dependencies():
            part.check()

    def identity(self) -> object:
        """What decides its behaviour, or None if it declares no `version`. A subclass inherits none."""
        settings = settings_of(self)
        if (version := settings.get("version", vars(type(self)).get("version"))) is None:
            return None
        plain = {name: value for name, value in settings.items() if not is_secret(name, value)}
        digests = {name: declared(value) for name, value in {**self.details(), **plain}.items()}
        return [version, self.label, digests, wrapped(self), list(self.models())]

    def secrets(self) -> tuple[str, ...]:
        """Keys to scrub from anything that is recorded."""
        inner = (key for part in self._dependencies() for key in part.secrets())
        return (*secrets_in(settings_of(self)), *inner)

    def _dependencies(self) -> list["Reducer | Model"]:
        return [*wrapped(self), *self.models()]

    def __or__(self, other: "Reducer") -> "Reducer":
        if not isinstance(other, Reducer):
            raise ConfigError(f"only reducers can be chained; wrap {other!r} with Reducer.from_text")
        return Chain((*chained(self), *chained(other)))

    def __repr__(self) -> str:
        return self.label


def settings_of(reducer: Reducer) -> dict[str, Any]:
    """A dataclass's fields, or else the public attributes."""
    if dataclasses.is_dataclass(reducer):
        return {field.name: getattr(reducer, field.name, None) for field in dataclasses.fields(reducer)}
    return {name: value for name, value in vars(reducer).items() if not name.startswith("_")}


def wrapped(reducer: Reducer) -> list[Reducer]:
    """The reducers among its settings."""
    values = (value if isinstance(value, tuple) else (value,) for value in settings_of(reducer).values())
    return [part for parts in values for part in parts if isinstance(part, Reducer)]


def chained(reducer: Reducer | None) -> tuple[Reducer, ...]:
    """The parts of a chain, or else the one reducer."""
    if isinstance(reducer, Chain):
        return reducer.parts
    return (reducer,) if reducer else ()


def nested(reducer: Reducer) -> list[Reducer]:
    """The reducer, and all those inside it."""
    return [reducer, *(inner for part in wrapped(reducer) for inner in nested(part))]


def reads_usage(reducer: Reducer) -> bool:
    """False if every part declares `_reads_usage = False`, so that a replay need not work that usage out.

    Such a class reads neither token counts nor the cache's life. A subclass inherits no declaration.
    """
    return any(vars(type(part)).get("_reads_usage", True) for part in nested(reducer))


class TextReducer(Reducer):
    """A reducer that rewrites each tool result once, as it arrives."""

    @abstractmethod
    def shorten(self, text: str, context: Context) -> str | Awaitable[str]:
        """This runs on the event loop, so hand slow work to `context.call`."""

    async def reduce(self, context: Context) -> Sequence[Message]:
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

    version = 1
    _reads_usage = False
    parts: Annotated[tuple[Reducer, ...], MinLen(1), "one or more reducers"]

    def __post_init__(self) -> None:
        check_fields(self)

    async def reduce(self, context: Context) -> Sequence[Message]:
        if draft := draft_of(context):
            for part in self.parts:
                draft = draft.then(await preview(part, context, draft))
            return draft.messages
        for part in self.parts:
            await apply(part, conversation_of(context))
        return context.session.messages

    @property
    def label(self) -> str:
        return " | ".join(part.label for part in self.parts)

    def details(self) -> Mapping[str, Any]:
        return {part.label: details for part in self.parts if (details := part.details())}


@dataclass(frozen=True, repr=False)
class Only(Reducer):
    version = 2
    _reads_usage = False
    reducer: Reducer
    tools: Annotated[tuple[Name, ...], MinLen(1), 'one or more names, such as "Bash", "Read"']

    def __post_init__(self) -> None:
        check_fields(self)

    def covers(self, tool: str | None) -> bool:
        """Whether the reducer may change this tool's calls and results. None is any other message."""
        return tool in self.tools

    async def reduce(self, context: Context) -> Sequence[Message]:
        before = context.messages
        self._explain_if_unused(context)
        fresh = [at for at in context.fresh_results() if self.covers(tool_of(before, at))]
        proposed = await preview(self.reducer, context, Draft(before, fresh))
        after = before.copy()
        for edit in new_edits(context, proposed):
            if not is_rewording(edit, before):
                raise ConfigError(
                    f"{self._method}() needs a reducer that rewrites messages in place, not {self.reducer}"
                )
            after[edit.start] = self._allowed(before, edit.start, edit.messages[0])
        cache_of(context)["settled"] = after, proposed
        return after

    def _allowed(self, before: list[Message], at: int, new: Message) -> Message:
        """As much of the new message as this wrapper lets through."""
        old = before[at]
        allowed = new if self.covers(tool_of(before, at)) else old
        pairs = zip(old.tool_calls, new.tool_calls, strict=True)
        calls = tuple(edited if self.covers(call.name) else call for call, edited in pairs)
        return allowed if calls == allowed.tool_calls else replace(allowed, tool_calls=calls)

    def _explain_if_unused(self, context: Context) -> None:
        is_used = any(self.covers(call.name) for one in arrivals(context) for call in one.tool_calls)
        explain_if_idle(self, context, acted=is_used, reason=self._why_idle)

    @cached_property
    def _why_idle(self) -> str:
        return f"{self.label}: the agent called no tool of that name."

    @property
    def _method(self) -> str:
        return type(self).__name__.lower()

    @property
    def label(self) -> str:
        inner = f"({self.reducer})" if isinstance(self.reducer, Chain) else self.reducer.label
        return f"{inner}.{self._method}({', '.join(map(repr, self.tools))})"

    def details(self) -> Mapping[str, Any]:
        return self.reducer.details()


@dataclass(frozen=True, repr=False)
class Excluding(Only):
    version = 1
    _reads_usage = False

    def covers(self, tool: str | None) -> bool:
        return tool not in self.tools

    def _explain_if_unused(self, context: Context) -> None:
        """With no such tool, the reducer simply acts on all results."""


@dataclass(frozen=True, repr=False)
class _Function(Reducer):
    function: Callable[[Any], Any]
    name: str | None
    version: Version

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ConfigError(f"a reducer needs a function, not {type(self.function).__name__}")
        check_fields(self)

    @property
    def label(self) -> str:
        return self.name or name_of(self.function).strip("<>")

    def secrets(self) -> tuple[str, ...]:
        return secrets_in(getattr(self.function, "keywords", self.function))


class TextFunction(_Function, TextReducer):
    async def shorten(self, text: str, context: Context) -> Any:
        return await context.call(self.function, text)


class MessagesFunction(_Function):
    async def reduce(self, context: Context) -> Sequence[Message]:
        before, state = context.messages, cache_of(context)
        if not state:
            state.update(forms=Mapped(to_openai), copies=[])
        forms, copies = state["forms"](before), state["copies"]
        # The function may change its copies. Those that it left alone serve again.
        intact = equal_start(copies, forms)
        copies[intact:] = map(_own_copy, before[intact:])
        result = await context.call(self.function, copies.copy())
        if not isinstance(result, list | tuple):
            raise TypeError(f"{self.label} must return a list of messages, not {type(result).__name__}")
        same = equal_start(result, forms)
        return before[:same] + restore(before[same:], result[same:])


def _own_copy(message: Message) -> dict[str, Any]:
    """In OpenAI's form. That is made anew, but for what the message keeps as it came."""
    data = to_openai(message)
    return deepcopy(data) if message.attachments or (message.native and "openai" in message.native) else data


def restore(before: Sequence[Message], returned: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Messages from OpenAI-style dicts, given back what that form cannot carry, such as signed reasoning."""
    same: dict[object, list[Message]] = {}
    reworded: dict[object, Message] = {}
    for message in before:
        same.setdefault((message.place, message.text), []).append(message)
        if message.tool_calls or message.role == "tool":
            reworded[message.place] = message
    restored = []
    for position, message in enumerate(map(from_openai, returned)):
        place = message.place
        in_place = before[position] if len(returned) == len(before) else None
        if twins := same.get((place, message.text)):
            original = twins.pop(0)
        elif in_place and in_place.place == place:
            original = in_place
        else:
            original = reworded.get(place, message)
        content = {"text": message.text, "tool_calls": message.tool_calls, "attachments": message.attachments}
        changed = any(getattr(original, name) != value for name, value in content.items())
        restored.append(replace(original, **content) if changed else original)  # type: ignore[arg-type]
    return restored
