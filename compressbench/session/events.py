"""The entries of a session's log. Saved sessions hold these, so their fields are a file format."""

from dataclasses import dataclass
from typing import Literal

from compressbench.message import Message, Tool, Usage

AGENT = "agent"
RETRY = "retry"
"""The purpose of an attempt that was billed and gave no usable reply."""
NO_USAGE = Usage()


@dataclass(frozen=True, slots=True)
class Append:
    """A message joins the end of the surface."""

    message: Message
    type: Literal["append"] = "append"


@dataclass(frozen=True, slots=True)
class Replace:
    """`surface[start:stop]` gives way to `messages`. Either may be empty.

    Replacements that were made together, such as those of one squeeze, share a `round`, counted from 1.
    """

    start: int
    stop: int
    messages: tuple[Message, ...]
    by: str
    round: int
    type: Literal["replace"] = "replace"


@dataclass(frozen=True, slots=True)
class OfferTools:
    """The tools that later calls carry."""

    tools: tuple[Tool, ...]
    type: Literal["tools"] = "tools"


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """A model call. The agent's calls see the surface as it stands here, and their reply comes next.

    A call with another `purpose`, such as a summary, has a request of its own, so it carries local
    estimates of its size, and of what the cache served of it, where they are known.
    `time` is in seconds since the epoch. A `failed` call
    was sent but gave no reply.
    """

    purpose: str = AGENT
    model: str | None = None
    usage: Usage = NO_USAGE
    time: float | None = None
    seconds: float | None = None
    failed: bool = False
    input_estimate: int | None = None
    cached_estimate: int | None = None
    output_estimate: int | None = None
    type: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class CompactionStart:
    """Opens a bracket of start, summary, replace and end. It is `manual` if the user asked for it."""

    id: str
    manual: bool = False
    type: Literal["compaction-start"] = "compaction-start"


@dataclass(frozen=True, slots=True)
class CompactionSummary:
    """The summarizer's text, before it was wrapped into a checkpoint message."""

    id: str
    text: str
    model: str | None = None
    type: Literal["compaction-summary"] = "compaction-summary"


@dataclass(frozen=True, slots=True)
class CompactionEnd:
    """Closes a bracket. With an `error`, the surface stayed as it was."""

    id: str
    error: str | None = None
    type: Literal["compaction-end"] = "compaction-end"


Event = Append | Replace | OfferTools | Call | CompactionStart | CompactionSummary | CompactionEnd
