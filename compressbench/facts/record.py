"""How a fact came out in one run. Reports and stores hold these, so their fields are a file format."""

from dataclasses import dataclass
from typing import Literal

from compressbench.message import Message

ContextPart = Literal["system", "prompts", "agent", "results"]
PARTS: tuple[ContextPart, ...] = ("system", "prompts", "agent", "results")


def part_of(message: Message) -> ContextPart:
    """The part of the context that a message belongs to.

    Text that a harness injects counts as `system`, and a summary of earlier history as the `agent`'s words.
    """
    if message.is_result:
        return "results"
    if message.is_prompt:
        return "prompts"
    if message.role == "assistant" or message.origin == "checkpoint":
        return "agent"
    return "system"


@dataclass(frozen=True, kw_only=True)
class Reread:
    """A message of so many `tokens`, fetched again for a thread's `first_call` and held to `last_call`."""

    first_call: int
    last_call: int
    tokens: int


@dataclass(kw_only=True, slots=True)
class FactRecord:
    """How one fact came out in one run, and what became of its evidence. Reports and stores hold these.

    `removed_at` is the number, from 1, of the agent call before which its evidence was removed. `depth` is
    where the evidence stands in its file, or in the conversation, from 0 to 1. `compactions` counts the
    rounds of replacement between its arrival and the scored answer. In a replay, `thread` is 0 or a
    subagent's number, and `tool` supplied the fact, unless the user or the harness did. A lost fact has
    a `reread`, unless that of another brings it back too, and `later_rereads` if the side drops it again
    before a later use. A check gives a `score` from 0 to 1; the outcome is then
    `correct` at 1, `wrong` at 0 and `partial` between.

    `part` is the part of the context in which the evidence first came. It is None where the evidence never
    came, for a check of the whole outcome, and in files from 0.2.0 and before.
    """

    fact: str
    kind: str
    value: str | None
    outcome: str
    fate: str | None
    removed_at: int | None = None
    depth: float | None = None
    compactions: int | None = None
    thread: int | None = None
    tool: str | None = None
    reread: Reread | None = None
    score: float | None = None
    part: ContextPart | None = None
    later_rereads: tuple[Reread, ...] = ()

    @property
    def credit(self) -> float:
        """What it adds to its run's coverage."""
        return float(self.outcome == "correct") if self.score is None else self.score
