"""When each message of a session came into the context and left it, and so what became of a fact."""

from collections.abc import Callable, Iterable, Sequence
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
        self.entered: list[int] = []
        self.left = [NEVER] * len(session.nodes)
        self.replaced: dict[int, Sequence[int]] = {}
        self.left_with_log: set[int] = set()
        self._rounds_at_node: list[int] = []
        self._rounds_at_call: dict[int, int] = {}
        rounds: set[int] = set()
        for moment in session.timeline():
            if moment.call:
                self._rounds_at_call[moment.turn] = len(rounds)
            elif isinstance(moment.event, Replace):
                rounds.add(moment.event.round)
                self.replaced.update(dict.fromkeys(moment.added, moment.removed))
                for node in moment.removed:
                    self.left[node] = moment.turn + 1
                if moment.event.by == RECORDED:
                    self.left_with_log.update(moment.removed)
            for _ in moment.added:
                self.entered.append(moment.turn + 1)
                self._rounds_at_node.append(len(rounds))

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
        return self._rounds_at_call[call] - self._rounds_at_node[node]
