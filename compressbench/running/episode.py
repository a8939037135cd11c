"""The contract between a study and whatever plays a run: the library's own loop, or a host runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from compressbench.reducers.base import Reducer
from compressbench.scenarios.case import Case
from compressbench.scenarios.scenario import Budget
from compressbench.session.session import Session
from compressbench.session.tokens import TokenCounter

Status = Literal["completed", "budget-stopped", "overflow", "truncated", "error", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run to play. Call `before_call` before each model call: it raises when the study must stop."""

    case: Case
    reducer: Reducer | None
    budget: Budget
    counter: TokenCounter
    before_call: Callable[[], None]


@dataclass(kw_only=True)
class Episode:
    """What happened in one run. It is filled in as the run goes, so a cancelled run keeps its calls.

    `sent` is the settings that were really used. `waited` is the seconds spent on retries and queues.
    """

    session: Session = field(default_factory=Session)
    status: Status = "completed"
    error: str | None = None
    traceback: str | None = None
    sent: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    retries: int = 0
    waited: float = 0.0
    reducer_seconds: float | None = None


class Host(ABC):
    """An agent runtime that plays runs itself. It is passed to `compare` as the model."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The runtime and its version, as reports name it."""

    @property
    @abstractmethod
    def model_label(self) -> str:
        """`provider:name` of the conversation's model, as the session's calls name it."""

    @abstractmethod
    def check(self, reducer: Reducer | None) -> None:
        """Raise now if a side with this reducer could not run here."""

    @abstractmethod
    async def play(self, trial: Trial, episode: Episode) -> None:
        """Play the run into `episode`. A `SetupError` stops the study; any other error ends only the run."""

    @property
    def concurrency(self) -> int:
        return 2

    def identity(self) -> object:
        """What differs whenever a run could go differently. Only its digest is recorded."""
        return vars(self)

    def secrets(self) -> tuple[str, ...]:
        """Keys to scrub from anything that is recorded."""
        return ()
