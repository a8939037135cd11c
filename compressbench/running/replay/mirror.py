"""A recorded thread as it would have stood with a reducer at work on it."""

from compressbench.engine.meter import RECORDED
from compressbench.message import Message
from compressbench.running.replay.uses import Use, Uses
from compressbench.running.replay.values import position, written
from compressbench.scenarios.fact import Fact
from compressbench.session.edits import Edit, is_rewording
from compressbench.session.events import Append, Replace
from compressbench.session.session import Session


class Mirror:
    """Follows a recorded thread in its own session, and knows which recorded nodes each node stands for."""

    def __init__(self, recorded: Session, uses: Uses) -> None:
        self.session = Session(name=recorded.name, format=recorded.format)
        self._recorded, self._texts = recorded, uses.texts
        self._recorded_surface: list[int] = []
        self._recorded_nodes = 0
        self._covers: dict[int, tuple[int, ...]] = {}  # by node on this surface
        self._copies: dict[int, int] = {}  # the node here that is a recorded node, unchanged
        self._made: dict[int, str] = {}  # the texts of the reducer's nodes on this surface
        self._removals: list[tuple[int, tuple[int, ...], Message]] = []
        self._checkpoints_read = 0

    def append(self, event: Append) -> None:
        self._copy(len(self.session.nodes), self._recorded_nodes)
        self._recorded_surface.append(self._recorded_nodes)
        self._recorded_nodes += 1
        self.session.record(event)

    def replace(self, event: Replace) -> None:
        """Make the log's own compaction here too, on whatever the reducer has left of its span."""
        span = slice(event.start, event.stop)
        shadowed, earlier = set(self._recorded_surface[span]), set(self._recorded_surface[: event.start])
        old = [self._recorded.nodes[node] for node in self._recorded_surface[span]]
        added = range(self._recorded_nodes, self._recorded_nodes + len(event.messages))
        self._recorded_surface[span], self._recorded_nodes = added, added.stop
        covers = [self._covers[node] for node in self.session.surface]
        inside = [at for at, cover in enumerate(covers) if cover and shadowed.issuperset(cover)]
        for node in self._made:  # a summary that straddles the span stays, for the rest of what it covers
            self._covers[node] = tuple(kept for kept in self._covers[node] if kept not in shadowed)
        if not inside and is_rewording(Edit(0, len(old), event.messages), old):
            return  # the reducer has already taken this message away
        after_earlier = max(
            (at + 1 for at, cover in enumerate(covers) if not earlier.isdisjoint(cover)), default=0
        )
        start, stop = (inside[0], inside[-1] + 1) if inside else (after_earlier, after_earlier)
        for node in self.session.surface[start:stop]:
            self._forget(node)
        for node, original in enumerate(added, len(self.session.nodes)):
            self._copy(node, original)
        self.session.replace(start, stop, event.messages, by=RECORDED)
        self._checkpoints_read += 1

    def note_reductions(self, turn: int) -> None:
        """Take in what the reducer has just done, before the agent's call `turn`."""
        for checkpoint in self.session.checkpoints[self._checkpoints_read :]:
            covered: list[int] = []
            for node in checkpoint.shadowed:
                self._removals.append((turn, self._covers[node], self.session.nodes[node]))
                covered += self._forget(node)
            cover = tuple(dict.fromkeys(covered))
            for node in checkpoint.replacement:
                self._covers[node], self._made[node] = cover, written(self.session.nodes[node])
        self._checkpoints_read = len(self.session.checkpoints)

    def holds(self, use: Use) -> bool:
        """Whether the value is anywhere in the reduced context."""
        if self._is_intact(use.witness):
            return True
        text, anchor = use.value.text, use.value.anchor
        reworded = []
        for made in reversed(self._made.values()):
            if anchor in made:
                if position(text, made) is not None:
                    return True
                reworded.append(made)
        intact = (self._texts[node] for node in use.candidates if self._is_intact(node))
        if any(position(text, original) is not None for original in intact):
            return True
        # A compressor may respace a value, as LLMLingua does, and still keep it.
        return bool(reworded) and any(map(Fact(name=use.value.kind, value=text).found_in, reworded))

    def removed_at(self, use: Use) -> int | None:
        """The call before which the reducer took the value's last copy."""
        candidates = set(use.candidates)
        for turn, cover, message in reversed(self._removals):
            if not candidates.isdisjoint(cover) and position(use.value.text, written(message)) is not None:
                return turn
        return None

    def _is_intact(self, original: int) -> bool:
        return self._copies.get(original) in self._covers

    def _copy(self, node: int, original: int) -> None:
        self._covers[node], self._copies[original] = (original,), node

    def _forget(self, node: int) -> tuple[int, ...]:
        self._made.pop(node, None)
        return self._covers.pop(node)
