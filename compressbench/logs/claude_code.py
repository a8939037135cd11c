"""Claude Code's logs: lines that name their parent, and so form a tree for each thread.

`_Thread` gathers the lines into nodes, and `_Walk` plays the nodes into a session.

Checkpoints are by `claude-code compact`, `microcompact`, `rewind` or `system-prompt`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compressbench.errors import FileError
from compressbench.logs.base import (
    COPIED,
    Head,
    add_thread,
    anthropic_calls,
    checked,
    compact,
    note,
    offer_tools,
    paired,
    request_time,
    set_system,
    text,
    text_or_none,
)
from compressbench.logs.records import Cursor, Records
from compressbench.message import Message
from compressbench.session.session import Session
from compressbench.wire.anthropic import from_anthropic

CLEARED = "[Old tool result content cleared]"
is_session_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_PATTERNS = ("agent-*.jsonl", "agent-*.jsonl.zst", "agent-*.jsonl.zstd")
_KNOWN_TYPES = frozenset(
    """
    agent-color agent-name agent-setting ai-title api-request-shape assistant attachment attribution-snapshot
    bridge-session content-replacement custom-title file-history-delta file-history-snapshot
    last-prompt mode permission-mode pr-link progress queue-operation summary system tag user
    worktree-state
    """.split()  # noqa: SIM905
)
_INJECTED = ("<local-command-", "<bash-stdout>", "<task-notification>", "[Request interrupted by user")
_LOCAL_MODEL = "<synthetic>"
_FIELDS = """
    agentId attachment compactMetadata content forkedFrom isApiErrorMessage isCompactSummary isMeta
    isSidechain logicalParentUuid message microcompactMetadata parentUuid rendered subtype timestamp type uuid
    """.split()  # noqa: SIM905
# Before attachments were logged as `rendered`: the field that these send word for word.
_ATTACHED_TEXT = {
    "agent_listing_delta": "addedLines",
    "deferred_tools_delta": "addedLines",
    "edited_text_file": "snippet",
    "hook_additional_context": "content",
    "mcp_instructions_delta": "addedBlocks",
    "skill_listing": "content",
}
_CACHE_BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"
_MAX_LINES_EARLY = 100

Line = Mapping[str, Any]
Place = tuple[int, int]  # a line's number, and its order in its thread


def sniff(record: Any) -> Head | None:
    match record:
        case {"type": _, "uuid": uuid} if "parentUuid" in record or "sessionId" in record:
            session = text_or_none(record.get("sessionId"))
            if record.get("isSidechain"):
                return Head(parent=session, opening=str(uuid))
            return Head(session, origin=session, opening=str(uuid))
    return None


def read(records: Records) -> Iterator[Session]:
    counted = records.counted
    main, cursor = _Thread(counted), records.cursor
    sidechains: dict[str, _Thread] = {}
    homes: dict[str | None, _Thread] = {}
    skipped: Counter[str] = Counter()
    lines: list[Line] = []
    numbers: list[int] = []
    for line in records.only(*_FIELDS):
        if (kind := text(line["type"])) not in _KNOWN_TYPES:
            skipped[kind] += 1
        if "uuid" in line or kind in ("user", "assistant"):
            text(line["uuid"]), text(line.get("parentUuid") or "")
            lines.append(line)
            numbers.append(cursor.number)
    for at in _parents_first(lines):
        line, cursor.number = lines[at], numbers[at]
        thread = main
        if line.get("isSidechain"):
            parent = homes.get(line.get("parentUuid") or line.get("logicalParentUuid"))
            name = text(line.get("agentId") or f"subagent-{len(sidechains) + 1}")
            thread = parent or sidechains.setdefault(name, _Thread(counted))
            homes[text(line["uuid"])] = thread
        thread.take(line, cursor.number)
    sidechains = {name: thread for name, thread in sidechains.items() if thread.nodes}
    if sidechains and not main.nodes:  # a subagent's own file
        main = sidechains.pop(next(iter(sidechains)))
    session = _unfold(main, cursor)
    for name, thread in sidechains.items():
        add_thread(session, name, _unfold(thread, cursor))
    session.skipped = skipped
    yield session


def _parents_first(lines: Sequence[Line]) -> Iterator[int]:
    """The lines' places in order, but for a result that was written just before the call that it follows."""
    unread = {lines[at]["uuid"]: at for at in reversed(range(len(lines)))}
    early: set[int] = set()
    for at, line in enumerate(lines):
        if at in early:
            continue
        unread.pop(line["uuid"], None)
        ancestors = []
        while unread.get(parent := line.get("parentUuid"), math.inf) <= at + _MAX_LINES_EARLY:
            ancestors.append(unread.pop(parent))
            line = lines[ancestors[-1]]
        if ancestors:
            early.update(ancestors)
            yield from reversed(ancestors)
        yield at


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """Messages that join the conversation together, after those of `parent`."""

    line: int
    order: int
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
    manual: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Clearing(Node):
    """A microcompaction, which blanks the results of these calls."""

    calls: frozenset[str] = frozenset()


@dataclass(eq=False, repr=False, slots=True)
class Snapshot(Node):
    """The system prompt and the tools from here on, where it has them."""

    system: str = ""
    tools: list[Any] | None = None


class _Thread:
    """Gathers lines into nodes. A reply's lines and all its results are one node, wherever they hang."""

    def __init__(self, counted: set[str]) -> None:
        self.session = Session(format="claude-code")
        self.counted = counted
        self.nodes: list[Node] = []
        self.tips: dict[str, Node | None] = {}  # by uuid: the node that a child of that line follows
        self.holders: list[Node | None] = []  # for each line, the node that has its content
        self.positions: dict[str, int] = {}
        self.replies: dict[str, Reply] = {}
        self.unsummarized: Boundary | None = None
        self.waiting: dict[str | None, Reply] = {}
        self.answered: set[str | None] = set()
        self.latest = ""  # the latest time so far, which is when the next request can be sent

    def take(self, line: Line, number: int) -> None:
        if (uuid := line["uuid"]) in self.tips:
            return  # resuming can write a line again
        parent, kind = self._parent(line.get("parentUuid", "")), line["type"]
        place = number, len(self.holders)
        holder: Node | None = None
        if kind == "assistant":
            holder = None if line.get("isApiErrorMessage") else self._reply(line, parent, place)
        elif kind == "user":
            holder = self._user(line, parent, place)
        elif kind == "attachment":
            holder = self._attachment(line, parent, place)
        elif kind == "system":
            holder = self._system(line, parent, place)
        if holder and holder.order == place[1]:
            self.nodes.append(holder)
        if kind != "progress" and isinstance(time := line.get("timestamp"), str) and time > self.latest:
            self.latest = time
        self.tips[uuid] = holder if holder and (not parent or holder.order > parent.order) else parent
        self.positions[uuid] = len(self.holders)
        self.holders.append(holder)

    def _system(self, line: Line, parent: Node | None, place: Place) -> Node | None:
        match line.get("subtype"):
            case "local_command":
                return self._user({"message": line, "isMeta": True}, parent, place)
            case "compact_boundary":
                self.unsummarized = self._boundary(line, place)
                return self.unsummarized
            case "microcompact_boundary":
                calls = line.get("microcompactMetadata", {}).get("compactedToolIds", ())
                return Clearing(*place, parent, calls=frozenset(calls))
        return None

    def _attachment(self, line: Line, parent: Node | None, place: Place) -> Node | None:
        """What the harness adds to a request, of which newer versions log the very text."""
        attachment = line.get("attachment") or {}
        if (kind := attachment.get("type")) == "prompt_snapshot":
            prompt = attachment.get("systemPrompt") or ()
            sections = (
                [prompt] if isinstance(prompt, str) else [text for text in prompt if text != _CACHE_BOUNDARY]
            )
            tools = attachment.get("tools") and [_tool(tool) for tool in attachment["tools"]]
            return Snapshot(*place, parent, system="\n\n".join(sections), tools=tools)
        is_queued = kind == "queued_command"
        if "rendered" in line:
            parts = [entry["content"] for entry in line["rendered"] or ()]
            content: Any = [block for item in parts for block in ([item] if isinstance(item, str) else item)]
        else:
            content = attachment.get("prompt" if is_queued else _ATTACHED_TEXT.get(kind or ""))
        if not content:
            return None
        is_typed = is_queued and attachment.get("commandMode", "prompt") == "prompt"
        return self._user(
            {
                "message": {"content": content},
                "isMeta": not is_typed,
                "isTyped": is_typed and "rendered" in line,
            },
            parent,
            place,
        )

    def _parent(self, uuid: str | None) -> Node | None:
        if uuid is None or uuid in self.tips:
            return self.tips[uuid] if uuid else None
        if uuid:
            note(self.session, "A line follows one that is not in the log, so history may be missing.")
        return self.nodes[-1] if self.nodes else None

    def _reply(self, line: Line, parent: Node | None, place: Place) -> Reply:
        message = line["message"]
        key = text(message.get("id") or line["uuid"])
        if (reply := self.replies.get(key)) is None:
            reply = self.replies[key] = Reply(*place, parent)
            reply.time = request_time(self.latest, line.get("timestamp"))
            reply.is_local = message.get("model") == _LOCAL_MODEL
            reply.is_copy = key in self.counted or "forkedFrom" in line
            self.counted.add(key)
            self.unsummarized = None
        reply.model = message.get("model") or reply.model
        reply.usage = message.get("usage") or reply.usage  # each line repeats it, and the last is final
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block not in reply.blocks:
                reply.blocks.append(block)
                if block["type"] == "tool_use":
                    self.waiting[block["id"]] = reply
                    reply.unanswered += 1
        return reply

    def _user(self, line: Line, parent: Node | None, place: Place) -> Node | None:
        holder: Node | None = None
        for message in from_anthropic({"role": "user", "content": line["message"]["content"]}):
            message = checked(message)
            if message.role == "tool":
                if message.tool_call_id in self.waiting:
                    holder = reply = self.waiting.pop(message.tool_call_id)
                    reply.unanswered -= 1
                    self.answered.add(message.tool_call_id)
                elif message.tool_call_id in self.answered:
                    continue
            elif line.get("isCompactSummary"):
                message = replace(message, origin="checkpoint")
                holder = self.unsummarized or self._boundary(line, place)  # early versions write no boundary
                self.unsummarized = None
            elif line.get("isMeta") or (_is_injected(message) and not line.get("isTyped")):
                message = replace(message, origin="injected")
                if isinstance(parent, Reply) and parent.unanswered:
                    holder = parent  # among parallel results, where the next line may not descend from it
            holder = holder or Node(*place, parent)
            holder.messages.append(message)
        return holder

    def _boundary(self, line: Line, place: Place) -> Boundary:
        metadata = line.get("compactMetadata") or {}
        listed, segment = metadata.get("preservedMessages") or {}, metadata.get("preservedSegment") or {}
        ends = [self.positions.get(segment.get(end, "")) for end in ("headUuid", "tailUuid")]
        if listed or ends[0] is None or ends[1] is None:
            uuids = [uuid for uuid in listed.get("uuids", ()) if uuid in self.positions]
            kept = [self.holders[self.positions[uuid]] for uuid in uuids]
        else:
            uuids, kept = [segment["tailUuid"]], self.holders[ends[0] : ends[1] + 1]
        nodes = [node for node in dict.fromkeys(kept) if node]
        # The logical parent can come before the lines that were kept.
        last = self.tips.get(line.get("logicalParentUuid", ""))
        before = max([last, *nodes] if last else self.nodes[-1:], key=lambda node: node.order, default=None)
        boundary = Boundary(*place, before, kept=nodes, manual=metadata.get("trigger") == "manual")
        boundary.kept_first = (listed or segment).get("anchorUuid") == line["uuid"]
        self.tips.update(dict.fromkeys(uuids[-1:], boundary))  # the next line may name the last kept one
        self.replies.clear()  # a reply that is written again after this is a copy
        return boundary


def _tool(tool: Line) -> Line:
    """A snapshot has the tool as it was sent under `schema`, or there only the schema of its input."""
    schema = tool.get("schema") or {}
    return {**tool, **schema} if "input_schema" in schema else {"input_schema": schema, **tool}


def _is_injected(message: Message) -> bool:
    return message.text.startswith(_INJECTED) or (
        message.text.startswith("<system-reminder>") and message.text.rstrip().endswith("</system-reminder>")
    )


def _unfold(thread: _Thread, cursor: Cursor) -> Session:
    """Play the nodes in the order that they were written, so that calls on a dead branch count too."""
    nodes, session = thread.nodes, thread.session
    walk, parents = _Walk(session), {node.parent for node in nodes}
    # The first snapshot is written after the first prompt, and the tools only after the first reply.
    snapshots = [node for node in nodes if isinstance(node, Snapshot)]
    walk.configure(
        next((node.system for node in snapshots if node.system), ""),
        next((node.tools for node in snapshots if node.tools), None),
    )
    for node in nodes:
        cursor.number = node.line
        if isinstance(node, Snapshot):
            walk.configure(node.system, node.tools)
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
        self.system = ""

    def configure(self, system: str, tools: list[Any] | None) -> None:
        if tools:
            offer_tools(self.session, tools)
        if system and system != self.system:
            set_system(self.session, system, had_one=bool(self.system), by="claude-code system-prompt")
            self.system = system

    def add(self, node: Node, *, followed: bool) -> None:
        if isinstance(node, Reply):
            (reply,) = from_anthropic({"role": "assistant", "content": node.blocks})
            if node.is_local:
                reply = replace(reply, origin="injected")
            elif node.is_copy:
                note(self.session, COPIED)
            else:
                for call in anthropic_calls(node.model, node.usage or {}, node.time):
                    self.session.record(call)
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
        start = self.path[target] if target else int(bool(self.system))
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
        system = self.session.messages[: bool(self.system)]
        compact(
            self.session,
            system + boundary.messages,
            summary=summary[0].text,
            by="claude-code compact",
            manual=boundary.manual,
        )
        self.path.clear()

    def clear(self, clearing: Clearing) -> None:
        for at, message in enumerate(self.session.messages):
            if message.tool_call_id in clearing.calls and message.text != CLEARED:
                blank = self.cleared[id(message)] = replace(message, text=CLEARED, attachments=())
                self.session.replace(at, at + 1, [blank], by="claude-code microcompact")

    def _shown(self, nodes: Iterable[Node]) -> list[Message]:
        return [self.cleared.get(id(message), message) for node in nodes for message in node.messages]


class SubagentFiles:
    """Finds a session's subagent logs, looking through each project folder only once."""

    def __init__(self) -> None:
        self._beside: dict[Path, dict[str | None, list[Path]]] = {}

    def of(self, log: Path, session_id: str | None) -> tuple[tuple[str, Path], ...]:
        """Each thread's name and file: under the session's own folder or, as in version 2.0, beside it."""
        log = log.resolve()
        if log.parent not in self._beside:
            self._beside[log.parent] = _by_session(log.parent)
        beside = self._beside[log.parent]
        # A log's name is its id unless it was renamed. Its first line may have the id of one that it resumed.
        stem = file_stem(log)
        own_id = stem if is_session_id(stem) or not session_id else session_id
        folders = {stem, own_id} if is_session_id(own_id) else {stem}
        nested = sorted(
            file
            for name in folders
            for pattern in _PATTERNS
            for file in (log.parent / name / "subagents").rglob(pattern)
        )
        files = [*beside.get(own_id, ()), *filter(_has_conversation, nested)]
        return tuple((file_stem(file).removeprefix("agent-"), file) for file in files)


def file_stem(file: Path) -> str:
    return Path(file.name.removesuffix(".zst").removesuffix(".zstd")).stem


def _by_session(folder: Path) -> dict[str | None, list[Path]]:
    found = defaultdict(list)
    for file in sorted(file for pattern in _PATTERNS for file in folder.glob(pattern)):
        with suppress(FileError):  # nothing says whose it is, so a walk of the folder lists it by itself
            if head := _head(file):
                found[head.parent].append(file)
    return found


def _has_conversation(file: Path) -> bool:
    try:
        return _head(file) is not None
    except FileError:
        return True  # reading it will say what is wrong


def _head(file: Path) -> Head | None:
    return next(filter(None, map(sniff, Records(file))), None)
