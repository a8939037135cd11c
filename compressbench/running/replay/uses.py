"""The facts of a log: values that a tool or the user supplied and that the agent went on to use."""

from collections import defaultdict
from typing import NamedTuple

from compressbench.running.replay.values import Value, position, values_in, words, written
from compressbench.session.events import AGENT, Append, Call, Replace
from compressbench.session.session import Session


class Supplied(NamedTuple):
    """A value as it was supplied. `depth` is how far into its message it stood, from 0 to 1."""

    text: str
    kind: str
    anchor: str
    depth: float


class Use(NamedTuple):
    """A value in a reply. Of the nodes that the call saw, `witness` holds it and only `candidates` might."""

    value: Supplied
    witness: int
    candidates: tuple[int, ...]


class Uses:
    """`at[n]` lists the uses in the reply to a thread's call `n`, from 0. `texts` is by node."""

    def __init__(self, thread: Session) -> None:
        self.texts = [written(message) for message in thread.nodes]
        self.at: list[list[Use]] = []
        self._nodes = thread.nodes
        self._holders: defaultdict[bytes, list[int]] = defaultdict(list)
        self._known: dict[tuple[str, ...], Supplied | None] = {}
        self._live: set[int] = set()
        self._walk(thread)

    def _walk(self, thread: Session) -> None:
        said = {
            node: values_in(self.texts[node])
            for node, message in enumerate(thread.nodes)
            if message.role == "assistant"
        }
        anchors = {value.anchor for values in said.values() for value in values}
        checkpoints, node = iter(thread.checkpoints), -1
        for event in thread.log:
            added: tuple[int, ...] = ()
            if isinstance(event, Call) and event.purpose == AGENT:
                self.at.append([])
            elif isinstance(event, Append):
                added = (node + 1,)
                if self.at:
                    self.at[-1] += filter(None, map(self._use, said.get(node + 1, ())))
            elif isinstance(event, Replace):
                checkpoint = next(checkpoints)
                self._live.difference_update(checkpoint.shadowed)
                added = checkpoint.replacement
            for node in added:
                self._live.add(node)
                for anchor in anchors.intersection(words(self.texts[node])):
                    self._holders[anchor].append(node)

    def _use(self, value: Value) -> Use | None:
        if value.forms in self._known and self._known[value.forms] is None:
            return None
        holders = self._holders[value.anchor]
        holders[:] = filter(self._live.__contains__, holders)
        # The first use decides: what the agent made up itself is no fact, though a tool may echo it.
        if value.forms not in self._known:
            self._known[value.forms] = self._supplied(value, holders)
        if supplied := self._known[value.forms]:
            for node in reversed(holders):
                if position(supplied.text, self.texts[node]) is not None:
                    return Use(supplied, node, tuple(holders))
        return None

    def _supplied(self, value: Value, holders: list[int]) -> Supplied | None:
        suppliers = [node for node in reversed(holders) if self._nodes[node].role in ("tool", "user")]
        for form in value.forms:
            for node in suppliers:
                if (start := position(form, self.texts[node])) is not None:
                    return Supplied(form, value.kind, value.anchor.decode(), start / len(self.texts[node]))
        return None
