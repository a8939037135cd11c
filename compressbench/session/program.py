"""What a log says of the program that wrote it. Saved sessions hold this, so its fields are a file format."""

from dataclasses import dataclass, field

SKILL = "skill: "
"""What the name of a skill's definition starts with."""


@dataclass(kw_only=True)
class ProgramInfo:
    """The agent program's version and settings, each as last logged. None means that the log does not say.

    Attributes:
        version: Such as "2.1.358".
        cache_ttl: The cache life that it asked for, in seconds.
        context_window: The tokens of the model's window that it would use.
        output_limit: The tokens that it kept of a tool's output.
        compacted_at: The size of the context at its latest automatic compaction.
        definitions: The texts that it adds to a conversation's opening, such as a skill's line in the list
            of skills, each with its name. Tools are in `Session.tools`.
    """

    version: str | None = None
    cache_ttl: float | None = None
    context_window: int | None = None
    output_limit: int | None = None
    compacted_at: int | None = None
    definitions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class LimitShare:
    """How much of a subscription's limit was used, as a share from 0 to 1.

    Attributes:
        window_minutes: The period that the limit is for, such as five hours or a week.
        used: The share that was used up when the session ended.
        added: How much it rose while the session ran. Other sessions at the same time add to that.
    """

    window_minutes: int
    used: float
    added: float
