"""Claude Code's logs: lines that name their parent, and so form a tree for each thread.

`_Tree` gathers the lines into nodes, and `_Playback` plays the nodes into a session.

Checkpoints are by `claude-code compact`, `microcompact`, `rewind` or `system-prompt`.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from msgspec import UNSET, Struct, convert, field

from compressbench.logs.base import (
    COPIED,
    Head,
    add_thread,
    anthropic_calls,
    checked,
    compact,
    folder_name,
    list_items,
    note,
    offer_tools,
    paired,
    request_time,
    seconds,
    set_system,
    text,
    text_or_none,
)
from compressbench.logs.records import Cursor, Damage, Records
from compressbench.logs.side_calls import read_side_calls
from compressbench.message import Message
from compressbench.session.events import Call
from compressbench.session.program import SKILL
from compressbench.session.session import Session
from compressbench.wire.anthropic import from_anthropic
from compressbench.wire.content import json_bytes, part, whole

CLEARED = "[Old tool result content cleared]"
FROM_PROGRESS = (
    "A subagent's own log is missing, so it was read from progress lines, which hold only the replies that "
    "call a tool. Its last call is not on the bill."
)
_KNOWN_TYPES = frozenset(
    """
    agent-color agent-name agent-setting ai-title api-request api-request-blob api-request-route
    api-request-shape assistant atis-latch attachment attribution-snapshot bridge-session content-replacement
    cost-state custom-title file-history-delta file-history-snapshot last-prompt mode permission-mode pr-link
    progress queue-operation summary system tag tools-used user worktree-state
    """.split()  # noqa: SIM905
)
_INJECTED = ("<local-command-", "<bash-stdout>", "<task-notification>", "[Request interrupted by user")
_LOCAL_MODEL = "<synthetic>"
# Before attachments were logged as `rendered`: the field that these send word for word.
_ATTACHED_TEXT = {
    "agent_listing_delta": "addedLines",
    "deferred_tools_delta": "addedLines",
    "edited_text_file": "snippet",
    "hook_additional_context": "content",
    "mcp_instructions_delta": "addedBlocks",
    "queued_command": "prompt",
    "skill_listing": "content",
}
_CACHE_BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MAX_LINES_EARLY = 100
_CACHE_LIVES = {"5m": 300.0, "1h": 3600.0}

Place = tuple[int, int]  # a line's number, and its order in its thread


class _ProgressData(Struct, rename="camel", gc=False):
    type: Any = None
    agent_id: Any = None
    message: Any = None


class _LogLine(Struct, rename="camel", gc=False):
    """The fields that are read. Most of a log's bytes are in others, such as `toolUseResult`."""

    type: str
    uuid: str | None = None
    parent_uuid: str | None = ""
    logical_parent_uuid: Any = None
    agent_id: Any = None
    timestamp: Any = None
    message: Any = None
    subtype: Any = None
    content: Any = None
    attachment: Any = None
    rendered: Any = UNSET
    compact_metadata: Any = None
    microcompact_metadata: Any = None
    forked_from: Any = UNSET
    is_api_error_message: Any = False
    is_compact_summary: Any = False
    is_meta: Any = False
    is_sidechain: Any = False
    session_id: Any = None
    request_id: Any = None
    cwd: Any = None
    version: Any = None
    prompt_cache_requested: Any = None
    data: _ProgressData | list[Any] | str | float | bool | None = None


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
    main, cursor = _Tree(counted), records.cursor
    sidechains: dict[str, _Tree] = {}
    homes: dict[str | None, _Tree] = {}
    progress: dict[str, _Tree] = {}
    skipped: Counter[str] = Counter()
    for cursor.number, line in _parents_first(_linked_lines(records, skipped)):
        thread = main
        if line.is_sidechain:
            parent = homes.get(line.parent_uuid or line.logical_parent_uuid)
            name = text(line.agent_id or f"subagent-{len(sidechains) + 1}")
            thread = homes[line.uuid] = parent or sidechains.setdefault(name, _Tree(counted))
        thread.take(line, cursor.number)
        if isinstance(line.data, _ProgressData) and line.data.type == "agent_progress":
            _take_progress(line.data, progress, counted, cursor.number)
    sidechains = {name: thread for name, thread in sidechains.items() if thread.nodes}
    agent = None
    if sidechains and not main.nodes:  # a subagent's own file
        agent = next(iter(sidechains))
        main = sidechains.pop(agent)
    side_calls = read_side_calls(records.path, main.session_id, main.session)
    session = _unfold(main, cursor, side_calls[agent])
    for name, thread in (progress | sidechains).items():
        add_thread(session, name, _unfold(thread, cursor, side_calls[name]))
    session.skipped = skipped
    yield session


def _take_progress(data: _ProgressData, trees: dict[str, "_Tree"], counted: set[str], number: int) -> None:
    """Some versions repeat a subagent's lines inside `progress` lines of the main log."""
    if part(data.message, "type") not in ("user", "assistant") or not part(data.message, "uuid"):
        return
    name = text(data.agent_id or "subagent")
    if name not in trees:
        # Its own log takes this thread's place where there is one, so there the calls must not be copies.
        trees[name] = _Tree(counted, key_prefix="progress ")
        note(trees[name].session, FROM_PROGRESS)
    trees[name].take(convert(data.message, _LogLine), number)


def drop_progress_threads(session: Session, logged: set[str]) -> None:
    """Drop the threads that were read from progress lines, for the subagents that have a log of their own."""
    for name in logged & session.threads.keys():
        if FROM_PROGRESS in session.threads[name].notes:
            del session.threads[name]


def _linked_lines(records: Records, skipped: Counter[str]) -> Iterator[tuple[int, _LogLine]]:
    """The lines that have a uuid, and so a place in a tree, each with its line number."""
    for line in records.of(_LogLine):
        if line.type not in _KNOWN_TYPES:
            skipped[line.type] += 1
        elif (line.uuid is None or line.message is None) and line.type in ("user", "assistant"):
            raise Damage(f"the field {'message' if line.uuid else 'uuid'!r} is missing")
        if line.uuid is not None:
            yield records.cursor.number, line


def _parents_first(lines: Iterator[tuple[int, _LogLine]]) -> Iterator[tuple[int, _LogLine]]:
    """The lines in order, except that a parent that was written late is moved before its child."""
    seen: set[str | None] = {None, ""}
    ahead: deque[tuple[int, _LogLine]] = deque()
    while entry := ahead.popleft() if ahead else next(lines, None):
        seen.add(entry[1].uuid)
        if entry[1].parent_uuid in seen:
            yield entry
            continue
        chain = [entry]
        while (parent := chain[-1][1].parent_uuid) not in seen:
            ahead += islice(lines, _MAX_LINES_EARLY - len(ahead))
            if not (found := next((later for later in ahead if later[1].uuid == parent), None)):
                break
            ahead.remove(found)
            seen.add(parent)
            chain.append(found)
        yield from reversed(chain)


class _Node(Struct, eq=False):
    """Messages that join the conversation together, after those of `parent`."""

    line: int
    order: int
    parent: "_Node | None"
    messages: list[Message] = field(default_factory=list)


class _ReplyNode(_Node):
    """A model's reply, as content blocks. `messages` holds the results of its tool calls."""

    blocks: list[Any] = field(default_factory=list)
    model: Any = None
    usage: Any = None
    time: Any = None
    request_id: Any = None
    unanswered: int = 0
    is_local: bool = False
    is_copy: bool = False


class _BoundaryNode(_Node):
    """A compaction. The context starts again from the summary in `messages` and the `kept` nodes."""

    kept: list[_Node] = field(default_factory=list)
    kept_first: bool = False
    manual: bool = False
    time: float | None = None


class _ClearingNode(_Node):
    """A microcompaction, which blanks the results of these calls."""

    calls: frozenset[str] = frozenset()


class _PromptNode(_Node):
    """The system prompt and tools that later calls carry. Either may be missing."""

    system: str = ""
    tools: list[Any] | None = None


class _Tree:
    """Gathers lines into nodes. A reply's lines and all its results are one node, wherever they hang."""

    def __init__(self, counted: set[str], key_prefix: str = "") -> None:
        self.session = Session(format="claude-code")
        self.session_id: Any = None
        self.counted, self.key_prefix = counted, key_prefix
        self.nodes: list[_Node] = []
        self.tips: dict[str | None, _Node | None] = {}  # by uuid: the node that a child of that line follows
        self.holders: list[_Node | None] = []  # for each line, the node that has its content
        self.positions: dict[str | None, int] = {}
        self.replies: dict[str, _ReplyNode] = {}
        self.unsummarized: _BoundaryNode | None = None
        self.waiting: dict[str | None, _ReplyNode] = {}
        self.answered: set[str | None] = set()
        self.latest = ""  # the latest time so far, which is when the next request can be sent

    def take(self, line: _LogLine, number: int) -> None:
        uuid, tips = line.uuid, self.tips
        if uuid in tips:
            return  # resuming can write a line again
        parent = tips[line.parent_uuid] if line.parent_uuid in tips else self._orphan(line.parent_uuid)
        order = len(tips)
        holder = self._holder(line, parent, (number, order))
        if holder and holder.order == order:
            self.nodes.append(holder)
        if line.type != "progress" and type(time := line.timestamp) is str and time > self.latest:
            self.latest = time
        tips[uuid] = holder if holder and (not parent or holder.order > parent.order) else parent
        self.positions[uuid] = order
        self.holders.append(holder)

    def _holder(self, line: _LogLine, parent: _Node | None, place: Place) -> _Node | None:
        """The node that takes the line's content: a new one, an earlier reply, or none."""
        match line.type:
            case "assistant" if not line.is_api_error_message:
                return self._reply(line, parent, place)
            case "user":
                return self._user(line.message["content"], line, parent, place, injected=line.is_meta or None)
            case "attachment":
                return self._attachment(line, parent, place)
            case "system":
                return self._system(line, parent, place)
        return None

    def _system(self, line: _LogLine, parent: _Node | None, place: Place) -> _Node | None:
        match line.subtype:
            case "local_command":
                return self._user(line.content, line, parent, place, injected=True)
            case "compact_boundary":
                self.unsummarized = self._boundary(line, place)
                if not self.unsummarized.manual:
                    self.session.program.compacted_at = whole(part(line.compact_metadata, "preTokens"))
                return self.unsummarized
            case "microcompact_boundary":
                calls = (line.microcompact_metadata or {}).get("compactedToolIds", ())
                return _ClearingNode(*place, parent, calls=frozenset(calls))
        return None

    def _attachment(self, line: _LogLine, parent: _Node | None, place: Place) -> _Node | None:
        """Text that Claude Code adds to a request, or a snapshot of its system prompt and tools."""
        attachment = line.attachment or {}
        kind = attachment.get("type")
        if kind == "prompt_snapshot":
            tools = [_tool(tool) for tool in attachment.get("tools") or ()]
            return _PromptNode(*place, parent, system=_system_prompt(attachment), tools=tools)
        if kind == "skill_listing":
            self.session.program.definitions |= _skills(attachment)
        if not (content := _attached_content(line, attachment)):
            return None
        is_typed = kind == "queued_command" and attachment.get("commandMode", "prompt") == "prompt"
        if not is_typed:
            return self._user(content, line, parent, place, injected=True)
        return self._user(content, line, parent, place, injected=None if line.rendered is UNSET else False)

    def _orphan(self, parent: str | None) -> _Node | None:
        """The node to follow for a line whose parent has not been read."""
        if parent:
            note(self.session, "A line follows one that is not in the log, so history may be missing.")
        return self.nodes[-1] if self.nodes and parent is not None else None

    def _reply(self, line: _LogLine, parent: _Node | None, place: Place) -> _ReplyNode:
        message = line.message
        key = self.key_prefix + text(message.get("id") or line.uuid)
        reply = self.replies.get(key)
        if reply is None or _is_another_reply(line, reply, parent):
            reply = self.replies[key] = _ReplyNode(*place, parent, request_id=line.request_id)
            reply.time = request_time(self.latest, line.timestamp)
            reply.is_local = message.get("model") == _LOCAL_MODEL
            reply.is_copy = self._was_counted(key, line) or line.forked_from is not UNSET
            self._note_program(line)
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

    def _was_counted(self, key: str, line: _LogLine) -> bool:
        """A gateway can give many replies one id, so a copy must also have the same input or beginning."""
        content = line.message["content"]
        began = f"{key} {hash(json_bytes(content[:1] if isinstance(content, list) else content))}"
        sent = _input_tokens(line.message.get("usage"))
        sized = f"{key} of {sent}"
        was_counted = (sized if sent else began) in self.counted
        self.counted.update((sized, began))
        return was_counted

    def _note_program(self, reply: _LogLine) -> None:
        program = self.session.program
        program.version = text_or_none(reply.version) or program.version
        program.cache_ttl = _CACHE_LIVES.get(str(reply.prompt_cache_requested), program.cache_ttl)
        self.session_id = reply.session_id
        if not self.session.project:  # later lines follow the shell into subfolders
            self.session.project = folder_name(reply.cwd)

    def _user(
        self, content: Any, line: _LogLine, parent: _Node | None, place: Place, *, injected: bool | None
    ) -> _Node | None:
        """`injected` is whether the harness wrote this, or None if only the text can tell."""
        holder: _Node | None = None
        for message in from_anthropic({"role": "user", "content": content}):
            message = checked(message)
            if message.role == "tool":
                if message.tool_call_id in self.waiting:
                    holder = reply = self.waiting.pop(message.tool_call_id)
                    reply.unanswered -= 1
                    self.answered.add(message.tool_call_id)
                elif message.tool_call_id in self.answered:
                    continue
            elif line.is_compact_summary:
                message = replace(message, origin="checkpoint")
                holder = self.unsummarized or self._boundary(line, place)  # early versions write no boundary
                self.unsummarized = None
            elif _is_injected(message) if injected is None else injected:
                message = replace(message, origin="injected")
                if isinstance(parent, _ReplyNode) and parent.unanswered:
                    holder = parent  # among parallel results, where the next line may not descend from it
            holder = holder or _Node(*place, parent)
            holder.messages.append(message)
        return holder

    def _boundary(self, line: _LogLine, place: Place) -> _BoundaryNode:
        metadata = line.compact_metadata or {}
        listed, segment = metadata.get("preservedMessages") or {}, metadata.get("preservedSegment") or {}
        head, tail = (self.positions.get(segment.get(end)) for end in ("headUuid", "tailUuid"))
        if listed or head is None or tail is None:
            uuids = [uuid for uuid in listed.get("uuids", ()) if uuid in self.positions]
            kept = [self.holders[self.positions[uuid]] for uuid in uuids]
        else:
            uuids, kept = [segment["tailUuid"]], self.holders[head : tail + 1]
        nodes = [node for node in dict.fromkeys(kept) if node]
        # The logical parent can come before the lines that were kept.
        last = self.tips.get(line.logical_parent_uuid)
        before = max([last, *nodes] if last else self.nodes[-1:], key=lambda node: node.order, default=None)
        boundary = _BoundaryNode(*place, before, kept=nodes, manual=metadata.get("trigger") == "manual")
        boundary.time = seconds(line.timestamp)
        boundary.kept_first = (listed or segment).get("anchorUuid") == line.uuid
        self.tips.update(dict.fromkeys(uuids[-1:], boundary))  # the next line may name the last kept one
        self.replies.clear()  # a reply that is written again after this is a copy
        return boundary


def _is_another_reply(line: _LogLine, reply: _ReplyNode, parent: _Node | None) -> bool:
    """Whether a line with this reply's id came after the conversation went on, and from another request."""
    if parent is reply and (reply.unanswered or not reply.messages):
        return False
    if line.request_id and reply.request_id and line.request_id != reply.request_id:
        return True
    known, sent = _input_tokens(reply.usage), _input_tokens(line.message.get("usage"))
    if not known or not sent:  # some gateways give the usage only with a reply's last line
        return bool(known) and any(block not in reply.blocks for block in line.message["content"])
    return sent != known


def _input_tokens(usage: Any) -> int:
    counts = map(usage.get, _INPUT_COUNTS) if isinstance(usage, dict) else ()
    return sum(filter(None, map(whole, counts)))


def _skills(attachment: dict[str, Any]) -> dict[str, str]:
    """The texts of a list of skills, each with its name.

    A list that is at its size limit leaves some descriptions out. It is one definition then, since taking a
    skill off it only makes room for another's description.
    """
    listing = text_or_none(attachment.get("content")) or ""
    items = list_items(listing, attachment.get("names"))
    if any(item.strip() == f"- {name}" for name, item in items.items()):
        return {listing: "skill list, at its size limit"}
    return {item: SKILL + name for name, item in items.items()}


def _system_prompt(snapshot: dict[str, Any]) -> str:
    prompt = snapshot.get("systemPrompt") or ()
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(section for section in prompt if section != _CACHE_BOUNDARY)


def _attached_content(line: _LogLine, attachment: dict[str, Any]) -> Any:
    """What an attachment adds to the request. Newer versions log the exact text, as `rendered`."""
    if line.rendered is UNSET:
        return attachment.get(_ATTACHED_TEXT.get(attachment.get("type") or "", ""))
    blocks: list[Any] = []
    for entry in line.rendered or ():
        content = entry["content"]
        blocks += [content] if isinstance(content, str) else content
    return blocks


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """A snapshot's tool in the API's form. Its `schema` is the whole tool or only the input's schema."""
    schema = tool.get("schema") or {}
    return {**tool, **schema} if "input_schema" in schema else {"input_schema": schema, **tool}


def _is_injected(message: Message) -> bool:
    return message.text.startswith(_INJECTED) or (
        message.text.startswith("<system-reminder>") and message.text.rstrip().endswith("</system-reminder>")
    )


def _unfold(thread: _Tree, cursor: Cursor, side_calls: list[Call]) -> Session:
    """Play the nodes in the order that they were written, so that calls on a dead branch count too."""
    nodes, session = thread.nodes, thread.session
    walk, parents = _Playback(session, side_calls), {node.parent for node in nodes}
    # The first snapshot is written after the first prompt, and the tools only after the first reply.
    snapshots = [node for node in nodes if isinstance(node, _PromptNode)]
    walk.configure(
        next((node.system for node in snapshots if node.system), ""),
        next((node.tools for node in snapshots if node.tools), None),
    )
    for node in nodes:
        cursor.number = node.line
        if isinstance(node, _PromptNode):
            walk.configure(node.system, node.tools)
        if not (
            isinstance(node, _BoundaryNode) and node.parent in walk.path
        ):  # it replaces what came since, too
            walk.return_to(node.parent)
        if isinstance(node, _BoundaryNode):
            walk.compact(node)
        elif isinstance(node, _ClearingNode):
            walk.clear(node)
        else:
            walk.add(node, followed=node in parents)
        walk.path[node] = len(session.surface)
    walk.record_side_calls(math.inf)
    return session


class _Playback:
    """Adds a thread's nodes to its session, and follows rewinds and compactions."""

    def __init__(self, session: Session, side_calls: list[Call]) -> None:
        self.session = session
        self.side_calls = deque(sorted(side_calls, key=lambda call: call.time or 0))
        self.path: dict[_Node, int] = {}  # the nodes now in context, each with where it ends on the surface
        self.cleared: dict[int, Message] = {}  # by the id of the result that it stands for
        self.system = ""

    def record_side_calls(self, until: float | None) -> None:
        for call in self._take_side_calls(until):
            self.session.record(call)

    def _take_side_calls(self, until: float | None) -> list[Call]:
        taken = []
        while self.side_calls and until is not None and (self.side_calls[0].time or 0) <= until:
            taken.append(self.side_calls.popleft())
        return taken

    def configure(self, system: str, tools: list[Any] | None) -> None:
        if tools:
            offer_tools(self.session, tools)
        if system and system != self.system:
            set_system(self.session, system, had_one=bool(self.system), by="claude-code system-prompt")
            self.system = system

    def add(self, node: _Node, *, followed: bool) -> None:
        if isinstance(node, _ReplyNode):
            (reply,) = from_anthropic({"role": "assistant", "content": node.blocks})
            if node.is_local:
                reply = replace(reply, origin="injected")
            elif node.is_copy:
                note(self.session, COPIED)
            else:
                self.record_side_calls(node.time)
                for call in anthropic_calls(node.model, node.usage or {}, node.time):
                    self.session.record(call)
            node.messages, node.blocks = [checked(reply), *node.messages], []
        node.messages = paired(self.session, node.messages, followed=followed)
        for message in node.messages:
            self.session.append(message)

    def return_to(self, target: _Node | None) -> None:
        """After a rewind, the next node follows an earlier one."""
        if target is next(reversed(self.path), None):
            return
        branch: list[_Node] = []
        while target and target not in self.path:
            branch.append(target)
            target = None if isinstance(target, _BoundaryNode) else target.parent
        while self.path and next(reversed(self.path)) is not target:
            self.path.popitem()
        start = self.path[target] if target else int(bool(self.system))
        restored: list[Message] = []
        for node in reversed(branch):
            restored += self._shown([node])
            self.path[node] = start + len(restored)
        if restored or start < len(self.session.surface):
            self.session.replace(start, len(self.session.surface), restored, by="claude-code rewind")

    def compact(self, boundary: _BoundaryNode) -> None:
        visible = set(map(id, self.session.messages))  # a kept range of lines can hold a dead branch
        kept = [message for message in self._shown(boundary.kept) if id(message) in visible]
        summary = boundary.messages or [Message("user", origin="checkpoint")]
        boundary.messages = kept + summary if boundary.kept_first else summary + kept
        system = self.session.messages[: bool(self.system)]
        calls = self._take_side_calls(boundary.time)
        summarizer = calls.pop() if calls and calls[-1].purpose == "summary" else None
        for call in calls:
            self.session.record(call)
        compact(
            self.session,
            system + boundary.messages,
            summary=summary[0].text,
            by="claude-code compact",
            call=summarizer,
            manual=boundary.manual,
        )
        self.path.clear()

    def clear(self, clearing: _ClearingNode) -> None:
        for at, message in enumerate(self.session.messages):
            if message.tool_call_id in clearing.calls and message.text != CLEARED:
                blank = self.cleared[id(message)] = replace(message, text=CLEARED, attachments=())
                self.session.replace(at, at + 1, [blank], by="claude-code microcompact")

    def _shown(self, nodes: Iterable[_Node]) -> list[Message]:
        return [self.cleared.get(id(message), message) for node in nodes for message in node.messages]
