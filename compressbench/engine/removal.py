"""What a side sent of each part of its context, and from which parts its reducer took content away."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from compressbench.engine.records import PartRecord
from compressbench.facts.record import PARTS, ContextPart, part_of
from compressbench.facts.tracker import NEVER, RECORDED, Tracker
from compressbench.message import Message
from compressbench.session.events import Replace
from compressbench.session.session import Moment, Session

RECENT_CALLS = 10
"""The agent's own words hold its plan for so many calls, and no used value stands for a plan."""
_LONGEST_POINTER = 200  # characters


class Removal:
    """Of one finished session, whose nodes have these `sizes` and whose calls had `preambles` tokens more.

    `parts` is the result, and `tool_tokens` is how much of each tool's results was sent.
    """

    def __init__(self, session: Session, sizes: Sequence[int], preambles: int) -> None:
        self.parts = {part: PartRecord() for part in PARTS}
        self.tool_tokens: Counter[str] = Counter()
        self._nodes = session.nodes
        self._part = list(map(part_of, session.nodes))
        self._arrived: list[float] = list(session.node_turns)  # a rewritten message is as old as it was
        self._inserted: set[int] = set()  # nodes that the reducer added in the place of nothing
        self.parts["system"].sent = preambles
        self._add_up(Tracker(session), sizes, session.turns)
        if any(checkpoint.by != RECORDED for checkpoint in session.checkpoints):
            for moment in session.timeline():
                if isinstance(moment.event, Replace):
                    self._replace(moment, by_reducer=moment.event.by != RECORDED)

    def _add_up(self, tracker: Tracker, sizes: Sequence[int], calls: int) -> None:
        stays = zip(sizes, tracker.entered, tracker.left, strict=True)
        sent = [size * ((calls + 1 if left == NEVER else left) - entered) for size, entered, left in stays]
        for part, tokens in zip(self._part, sent, strict=True):
            self.parts[part].sent += tokens
        for node, tool in self._tools(tracker).items():
            self.tool_tokens[tool] += sent[node]

    def _tools(self, tracker: Tracker) -> dict[int, str]:
        """For each result, the tool that wrote it."""
        by_node: dict[int, str] = {}
        by_call: dict[str | None, str] = {}
        ambiguous: set[str | None] = set()  # some models use one id for many calls
        for node, message in enumerate(self._nodes):
            for call in message.tool_calls:
                if by_call.get(call.id, call.name) != call.name:
                    ambiguous.add(call.id)
                by_call[call.id] = call.name
            tool = by_call.get(message.tool_call_id)
            if message.tool_call_id in ambiguous:  # a result that is replaced keeps the tool that it had
                for old in tracker.replaced.get(node, ()):
                    if self._nodes[old].tool_call_id == message.tool_call_id:
                        tool = by_node.get(old, tool)
            if tool:
                by_node[node] = tool
        return by_node

    def _replace(self, moment: Moment, *, by_reducer: bool) -> None:
        arrived = {self._nodes[node].place: self._arrived[node] for node in moment.removed}
        for node in moment.added:
            message = self._nodes[node]
            if message.origin == "checkpoint":
                # The harness's summary is all that is left of earlier prompts, so it never grows old.
                self._arrived[node] = -math.inf if by_reducer else math.inf
            else:
                self._arrived[node] = arrived.get(message.place, moment.turn)
        if not by_reducer:
            return
        if not moment.removed:
            self._inserted.update(moment.added)
        for node in moment.removed:
            # A note of the reducer's own, such as a squeeze's digest, was never in the baseline's context.
            if node not in self._inserted:
                self._note(node, moment)

    def _note(self, node: int, moment: Moment) -> None:
        record = self.parts[self._part[node]]
        if record.cut_in_use:
            return
        in_use = self._is_in_use(node, moment)
        if (in_use or not record.cut) and not self._survives(node, moment):
            record.cut, record.cut_in_use = True, in_use

    def _is_in_use(self, node: int, moment: Moment) -> bool:
        age = moment.turn - self._arrived[node]
        match self._part[node]:
            case "results":
                return age <= 0
            case "agent":
                return age < RECENT_CALLS
        return True

    def _survives(self, node: int, moment: Moment) -> bool:
        """Whether all that it said is in what took its place or in an earlier result that this points to."""
        old = self._nodes[node]
        successors = [self._nodes[new] for new in moment.added if self._nodes[new].place == old.place]
        if any(_says_all(new, old) for new in successors):
            return True
        is_pointer = any(len(new.text) < min(len(old.text), _LONGEST_POINTER) for new in successors)
        if not (old.is_result and is_pointer) or old.attachments:
            return False
        earlier = (self._nodes[other] for other in moment.surface[: moment.surface.index(moment.added[0])])
        return any(other.is_result and other.text == old.text for other in earlier)


def total(threads: Iterable[Removal]) -> dict[ContextPart, PartRecord]:
    parts = {part: PartRecord() for part in PARTS}
    for thread in threads:
        for part, record in thread.parts.items():
            parts[part].sent += record.sent
            parts[part].cut |= record.cut
            parts[part].cut_in_use |= record.cut_in_use
    return parts


def tool_total(threads: Iterable[Removal]) -> dict[str, int]:
    return dict(sum((thread.tool_tokens for thread in threads), Counter[str]()))


def _says_all(new: Message, old: Message) -> bool:
    if part_of(new) != part_of(old) or new.is_error != old.is_error:
        return False
    if new.reasoning != old.reasoning or new.attachments != old.attachments:
        return False
    if old.role == "assistant" and old.native and not new.native:  # it may hold encrypted reasoning
        return False
    calls = zip(new.tool_calls, old.tool_calls, strict=True)
    same_calls = all(
        after.name == before.name and _holds(after.arguments, before.arguments) for after, before in calls
    )
    return same_calls and _holds(new.text, old.text)


def _holds(new: str, old: str) -> bool:
    """Whether the new text has the old one in it, or is the same JSON in another layout."""
    if old in new:
        return True
    try:
        return bool(_json(new) == _json(old))
    except (ValueError, RecursionError):
        return False


def _json(text: str) -> object:
    """Numbers stay as they were written, and a key that repeats is kept."""
    return json.loads(text, parse_float=_number, parse_int=_number, object_pairs_hook=tuple)


def _number(text: str) -> bytes:
    return text.encode()
