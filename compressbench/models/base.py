"""What the rest of the library knows about a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from compressbench.message import Message, Tool, Usage
from compressbench.session.events import NO_USAGE

if TYPE_CHECKING:
    from compressbench.scenarios.case import Case


@dataclass(frozen=True, slots=True)
class Request:
    """One call. `max_tokens` and `reasoning_effort`, where given, override the model's own.

    `on_wasted` is given the usage of each attempt that was billed and gave no usable reply, before any
    further attempt. What it raises ends the call.

    A `body` is an agent's own request, in the model's form. It is sent in place of all else, with `headers`.
    """

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    on_wasted: Callable[[Usage], None] | None = field(default=None, compare=False, repr=False)
    body: Mapping[str, Any] | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """A model's answer to one request.

    `finish` is `length` when the reply was cut off and `refused` when the provider withheld it; the tool
    calls of such a reply must not run. `waited` is the seconds lost to failed attempts, backoff and queues.
    `sent` is the sampling settings that really went out. `notes` are things that the report should say.
    `body` is the reply as it came, where the request had one.
    """

    message: Message
    finish: Literal["stop", "length", "refused"] = "stop"
    usage: Usage = NO_USAGE
    waited: float = 0.0
    retries: int = 0
    sent: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    body: Mapping[str, Any] | None = field(default=None, repr=False)


class Model(ABC):
    """A chat model that can call tools. Instances are immutable settings, and can be pickled."""

    @property
    @abstractmethod
    def label(self) -> str:
        """`provider:name`, as reports show it and prices are looked up. It holds no key and no path."""

    @abstractmethod
    async def complete(self, request: Request) -> Reply:
        """Make one call, with any retries. Raises `ModelError`, or a subclass that says more."""

    @property
    def concurrency(self) -> int:
        """How many pairs to run at once, unless the user says."""
        return 8

    def identity(self) -> object:
        """Plain data that differs whenever this model could answer differently. Only its digest is kept.

        The replies of a model whose identity is not plain data are never reused, nor its studies pooled.
        """
        return [self.label, vars(self)]

    def secrets(self) -> tuple[str, ...]:
        """Keys to scrub from anything that is recorded."""
        return ()

    def check(self) -> None:  # noqa: B027
        """Raise `SetupError` now if no call could succeed, as with a missing key. Makes no call."""

    def for_case(self, case: "Case") -> "Model":
        """The model that plays one run. Only the ideal reader needs to know the case."""
        return self
