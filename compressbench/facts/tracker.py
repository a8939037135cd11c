"""When each message of a session came into the context and left it, and so what became of a fact."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from compressbench.session.events import Replace
from compressbench.session.session import Session

Fate = Literal["never fetched", "kept", "kept but unused", "removed", "removed and fetched again"]

RECORDED = "the recorded log"
"""The author of a replacement that a replayed log made itself. It is no work of the side's reducer."""

NEVER = 2**62
"""The call at which a message leaves the context, if it stays to the end."""


class Presence(NamedTuple):
    """Whether a call saw a fact's evidence. `removed_at` is the first call of its latest absence, if any."""

    visible: bool
    removed_at: int | None

    def fate(self, outcome: str) -> Fate:
        if not self.visible:
            return "removed"
        if self.removed_at:
            return "removed and fetched again"
        return "kept" if outcome == "correct" else "kept but unused"


class Tracker:
    """The stay of each of a session's nodes in the context. The agent's calls are numbered from 1.

    Attributes:
        entered: By node, the first call that could see it.
        left: By node, the first call that went without it, or `NEVER`.
        replaced: For each node that a replacement put there, the nodes that it took the place of.
        left_with_log: The nodes that a replayed log removed itself.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.entered = [turn + 1 for turn in session.node_turns]
        self.left = [NEVER] * len(session.nodes)
        self.replaced: dict[int, Sequence[int]] = {}
        self.left_with_log: set[int] = set()
        for checkpoint in session.checkpoints:
            for node in checkpoint.replacement:
                self.replaced[node] = checkpoint.shadowed
            for node in checkpoint.shadowed:
                self.left[node] = checkpoint.turn + 1
            if checkpoint.by == RECORDED:
                self.left_with_log.update(checkpoint.shadowed)

    def sees(self, call: int, node: int) -> bool:
        return self.entered[node] <= call < self.left[node]

    def presence(self, holders: Iterable[int], *, since: int, call: int) -> Presence:
        """At `call`, for evidence that came with the node `since`. `holders` are the nodes that show it."""
        seen_until, removed_at = self.entered[since], None
        for node in sorted(holders):
            if self.entered[node] > call:
                break
            if self.left[node] == self.entered[node]:  # no call ever saw it
                continue
            if self.entered[node] > seen_until:
                removed_at = seen_until
            seen_until = max(seen_until, self.left[node])
        if seen_until <= call:
            return Presence(visible=False, removed_at=seen_until)
        return Presence(visible=True, removed_at=removed_at)

    def last_to_leave(self, nodes: Iterable[int], call: int, holds: Callable[[int], bool]) -> int | None:
        """Of the nodes that left before `call` and hold a fact, the last. `holds` may be slow."""
        gone = [node for node in nodes if self.left[node] <= call]
        gone.sort(key=lambda node: (self.left[node], node), reverse=True)
        return next(filter(holds, gone), None)

    def rounds_between(self, node: int, call: int) -> int:
        """The rounds of replacement between a node's arrival and a call."""
        at_node, at_call = self._rounds
        return at_call[call] - at_node[node]

    @cached_property
    def _rounds(self) -> tuple[list[int], dict[int, int]]:
        """How many rounds there had been when each node came, and at each call."""
        at_node: list[int] = []
        at_call: dict[int, int] = {}
        rounds: set[int] = set()
        for moment in self._session.timeline():
            if moment.call:
                at_call[moment.turn] = len(rounds)
            elif isinstance(moment.event, Replace):
                rounds.add(moment.event.round)
            at_node += [len(rounds)] * len(moment.added)
        return at_node, at_call
