"""A conversation's state as plain data: what was known at each call, and what the reducer then changed.

It holds none of the history. A digest tells which history it belongs to, and an edited message is kept as
its difference from the original.
"""

import hashlib
import zlib
from base64 import b64encode
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct, field

from compressbench.message import Message, ToolCall, Usage
from compressbench.session.edits import system_length
from compressbench.wire.content import json_bytes, minified
from compressbench.wire.history import content_of

# Keeping a shorter start or end of a text saves nothing, and would make equal changes look different.
_LEAST_KEPT = 32


class TextPatch(Struct, array_like=True, frozen=True):
    """A text made from another: its first `head` characters, then `middle`, then its last `tail` ones.

    With `minify`, the other text is first stripped of its JSON layout.
    """

    middle: str
    head: int = 0
    tail: int = 0
    minify: bool = False

    @classmethod
    def between(cls, old: str, new: str) -> "TextPatch":
        patch = cls._around(old, new)
        if len(patch.middle) > _LEAST_KEPT and (short := minified(old)) is not old:
            return min(patch, cls._around(short, new, minify=True), key=lambda one: len(one.middle))
        return patch

    @classmethod
    def _around(cls, old: str, new: str, *, minify: bool = False) -> "TextPatch":
        head = _common_start(old, new)
        tail = _common_start(old[head:][::-1], new[head:][::-1]) if old.endswith(new[-_LEAST_KEPT:]) else 0
        return cls(new[head : len(new) - tail], head, tail, minify)

    def apply(self, old: str) -> str:
        if self.minify:
            old = minified(old)
        return old[: self.head] + self.middle + old[len(old) - self.tail :]


def _common_start(one: str, other: str) -> int:
    """The length of the start that both texts share, or 0 if that is too short to keep."""
    if len(other) < _LEAST_KEPT or not one.startswith(other[:_LEAST_KEPT]):
        return 0
    return bisect_left(range(len(other)), True, key=lambda at: not one.startswith(other[: at + 1]))


class MessagePatch(Struct, frozen=True, omit_defaults=True):
    """A message made from another, by the fields that differ. `attachments` lists those that stay."""

    text: TextPatch | None = None
    arguments: tuple[TextPatch, ...] | None = None
    attachments: tuple[int, ...] | None = None
    drop_reasoning: bool = False

    @classmethod
    def between(cls, old: Message, new: Message) -> "MessagePatch | None":
        """None where the messages differ in some other way."""
        if old.place != new.place or old.role == "system":  # an agent may change its system prompt
            return None
        calls = zip(old.tool_calls, new.tool_calls, strict=True)
        arguments = tuple(TextPatch.between(was.arguments, call.arguments) for was, call in calls)
        kept = tuple(at for at, block in enumerate(old.attachments) if block in new.attachments)
        patch = cls(
            text=None if old.text == new.text else TextPatch.between(old.text, new.text),
            arguments=None if old.tool_calls == new.tool_calls else arguments,
            attachments=kept if len(kept) < len(old.attachments) else None,
            drop_reasoning=(old.reasoning, old.native) != (new.reasoning, new.native),
        )
        return patch if patch.apply(old) == new else None

    def apply(self, old: Message) -> Message:
        calls, attachments = old.tool_calls, old.attachments
        if self.arguments is not None:
            pairs = zip(calls, self.arguments, strict=True)
            calls = tuple(ToolCall(call.id, call.name, patch.apply(call.arguments)) for call, patch in pairs)
        if self.attachments is not None:
            attachments = tuple(attachments[at] for at in self.attachments)
        text = old.text if self.text is None else self.text.apply(old.text)
        reasoning, native = ("", None) if self.drop_reasoning else (old.reasoning, old.native)
        return Message(
            old.role, text, calls, old.tool_call_id, old.is_error, reasoning, old.origin, attachments, native
        )


class SavedMessage(Struct, omit_defaults=True):
    """A message that a reducer put in: one of the `history` again, a `patch` of one it took out, or `new`.

    `patch` is the position of the original among those taken out, and an index into the state's patches.
    """

    history: int | None = None
    patch: tuple[int, int] | None = None
    new: Message | None = None


class SavedEdit(Struct):
    """The messages at `start:stop` of the surface gave way to these."""

    start: int
    stop: int
    messages: list[SavedMessage]


class SavedUsage(Struct, array_like=True):
    """The counts that a reducer learns from."""

    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    long_write_share: float | None

    @classmethod
    def of(cls, usage: Usage) -> "SavedUsage":
        share = usage.long_write_share
        is_long = None if share is None else int(share > 0.5)
        return cls(usage.whole_input, usage.output_tokens, usage.reasoning_tokens, is_long)

    @property
    def usage(self) -> Usage:
        return Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            reasoning_tokens=self.reasoning_tokens,
            cache_write_tokens=None if self.long_write_share is None else 1,
            cache_write_1h_tokens=int(self.long_write_share or 0),
        )


class SavedCall(Struct, array_like=True):
    """One model call, whose history had so many messages, so many replies, and this digest.

    `model` is an index into the state's models and cache lives. The usual edit, one message patched in place,
    is a pair of its position and an index into the state's patches.
    """

    length: int
    replies: int
    digest: str
    time: float
    model: int
    edits: list[tuple[int, int] | SavedEdit]
    usage: SavedUsage | None = None


class SavedReply(Struct):
    """A model's reply to a reducer."""

    message: Message
    finish: Literal["stop", "length", "refused"]
    input_tokens: int | None


class SavedAnswer(Struct, omit_defaults=True):
    """What a model or a text function gave at a call, for a question with this digest."""

    call: int
    question: str
    reply: SavedReply | None = None
    text: TextPatch | None = None


class SavedConversation(Struct, kw_only=True):
    """All that a `Follower` needs to go on.

    Attributes:
        replies: A digest of the replies that the last call's history held.
        system, tools: Digests of the last call's system prompt and tools.
        sizes: The size of each message, in the order in which they arrived or were made.
        states: Each reducer's `context.state`, or None if one of them is not JSON data.
    """

    calls: list[SavedCall] = field(default_factory=list)
    models: list[tuple[str | None, float | None]] = field(default_factory=list)
    patches: list[MessagePatch] = field(default_factory=list)
    answers: list[SavedAnswer] = field(default_factory=list)
    replies: int = 0
    system: str = ""
    tools: str = ""
    sizes: list[int] = field(default_factory=list)
    calibration: tuple[int, int, int] | None = None
    states: list[dict[str, Any]] | None = None


class SavedCompressor(Struct):
    """What `Compressor.state` gives: each conversation with its key. The latest comes last."""

    schema: Literal["compressbench/compressor@1"]
    reducer: str
    conversations: list[tuple[str | int | None, SavedConversation]]


def digest_of(value: object) -> str:
    return b64encode(hashlib.sha256(json_bytes(value, other=repr)).digest()[:12]).decode()


def may_answer(message: Message) -> bool:
    """Whether a model's answer can start with this: its reply, or the provider's summary before that."""
    return message.role == "assistant" or (message.is_pinned and message.role == "user")


class HistoryDigests:
    """Digests of a growing history, at each place where a call could have been made.

    The system prompt's text is left out, since an agent may change it as it goes.

    Attributes:
        by_length: For each such place, a digest of all that is before it.
        of_replies: For each number of replies, a digest of those replies alone.
    """

    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self.by_length: dict[int, str] = {}
        self.of_replies = [0]
        self._hash, self._length = hashlib.sha256(), 0
        self.extend(messages)

    def extend(self, messages: Sequence[Message]) -> None:
        """Take in the history, which starts with the messages that were taken in before."""
        start = max(self._length, system_length(messages))
        for at, message in enumerate(messages[start:], start):
            if may_answer(message):
                self._mark(at)
            if message.role == "assistant":
                said = "".join([message.text, *[call.id + call.arguments for call in message.tool_calls]])
                self.of_replies.append(zlib.crc32(said.encode("utf-8", "replace"), self.of_replies[-1]))
            self._hash.update(json_bytes(content_of(message), other=repr))
        self._mark(len(messages))
        self._length = len(messages)

    def _mark(self, length: int) -> None:
        self.by_length[length] = b64encode(self._hash.digest()[:6]).decode()

    def shared_calls(self, saved: SavedConversation) -> int:
        """How many of the saved calls were made on this history."""
        differing = (
            at for at, call in enumerate(saved.calls) if self.by_length.get(call.length) != call.digest
        )
        return next(differing, len(saved.calls))

    def has_replies_of(self, saved: SavedConversation) -> bool:
        """Whether this history holds all the saved one's replies, and so is that conversation, if edited."""
        replies = saved.calls[-1].replies if saved.calls else 0
        return 0 < replies < len(self.of_replies) and self.of_replies[replies] == saved.replies
