"""A Claude Code thread as a tree of nodes, and the walk that makes a session of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compressbench.logs.building import COPIED, compact, note, paired
from compressbench.logs.cursor import Cursor
from compressbench.logs.values import checked, model_call
from compressbench.message import Message
from compressbench.session.session import Session
from compressbench.wire.anthropic import from_anthropic, usage_from_anthropic

CLEARED = "[Old tool result content cleared]"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """Messages that join the conversation together, after those of `parent`."""

    line: int
    parent: "Node | None"
    messages: list[Message] = field(default_factory=list)


@dataclass(eq=False, repr=False, slots=True)
class Reply(Node):
    """A reply, still in its blocks. `messages` holds its results."""

    blocks: list[Any] = field(default_factory=list)
    model: Any = None
    usage: Any = None
    time: Any = None
    unanswered: int = 0
    is_local: bool = False
    is_copy: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Boundary(Node):
    """A compaction. The context starts again from the summary in `messages` and the `kept` nodes."""

    kept: list[Node] = field(default_factory=list)
    kept_first: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Clearing(Node):
    """A microcompaction, which blanks the results of these calls."""

    calls: frozenset[str] = frozenset()


def unfold(nodes: Sequence[Node], session: Session, cursor: Cursor) -> Session:
    """Play the nodes in the order that they were written, so that calls on a dead branch count too."""
    walk, parents = _Walk(session), {node.parent for node in nodes}
    for node in nodes:
        cursor.number = node.line
        if not (isinstance(node, Boundary) and node.parent in walk.path):  # it replaces what came since, too
            walk.return_to(node.parent)
        if isinstance(node, Boundary):
            walk.compact(node)
        elif isinstance(node, Clearing):
            walk.clear(node)
        else:
            walk.add(node, followed=node in parents)
        walk.path[node] = len(session.surface)
    return session


class _Walk:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.path: dict[Node, int] = {}  # the nodes now in context, each with where it ends on the surface
        self.cleared: dict[int, Message] = {}  # by the id of the result that it stands for

    def add(self, node: Node, *, followed: bool) -> None:
        if isinstance(node, Reply):
            (reply,) = from_anthropic({"role": "assistant", "content": node.blocks})
            if node.is_local:
                reply = replace(reply, origin="injected")
            elif node.is_copy:
                note(self.session, COPIED)
            else:
                self.session.record(model_call(node.model, usage_from_anthropic(node.usage or {}), node.time))
            node.messages, node.blocks = [checked(reply), *node.messages], []
        node.messages = paired(self.session, node.messages, followed=followed)
        for message in node.messages:
            self.session.append(message)

    def return_to(self, target: Node | None) -> None:
        """After a rewind, the next node follows an earlier one."""
        if target is next(reversed(self.path), None):
            return
        branch: list[Node] = []
        while target and target not in self.path:
            branch.append(target)
            target = None if isinstance(target, Boundary) else target.parent
        while self.path and next(reversed(self.path)) is not target:
            self.path.popitem()
        start = self.path[target] if target else 0
        restored: list[Message] = []
        for node in reversed(branch):
            restored += self._shown([node])
            self.path[node] = start + len(restored)
        if restored or start < len(self.session.surface):
            self.session.replace(start, len(self.session.surface), restored, by="claude-code rewind")

    def compact(self, boundary: Boundary) -> None:
        visible = set(map(id, self.session.messages))  # a kept range of lines can hold a dead branch
        kept = [message for message in self._shown(boundary.kept) if id(message) in visible]
        summary = boundary.messages or [Message("user", origin="checkpoint")]
        boundary.messages = kept + summary if boundary.kept_first else summary + kept
        compact(self.session, boundary.messages, summary=summary[0].text, by="claude-code compact")
        self.path.clear()

    def clear(self, clearing: Clearing) -> None:
        for at, message in enumerate(self.session.messages):
            if message.tool_call_id in clearing.calls and message.text != CLEARED:
                blank = self.cleared[id(message)] = replace(message, text=CLEARED, attachments=())
                self.session.replace(at, at + 1, [blank], by="claude-code microcompact")

    def _shown(self, nodes: Iterable[Node]) -> list[Message]:
        return [self.cleared.get(id(message), message) for node in nodes for message in node.messages]
