"""Claude Code's logs: lines that name their parent, and so form a tree for each thread."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from compressbench.logs.building import add_thread, note
from compressbench.logs.claude_tree import Boundary, Clearing, Node, Reply, unfold
from compressbench.logs.records import Records
from compressbench.logs.values import checked, text
from compressbench.message import Message
from compressbench.session.session import Session
from compressbench.wire.anthropic import from_anthropic

_KNOWN_TYPES = frozenset(
    """
    agent-color agent-name agent-setting ai-title assistant attachment attribution-snapshot bridge-session
    content-replacement custom-title file-history-delta file-history-snapshot last-prompt mode
    permission-mode pr-link progress queue-operation summary system tag user worktree-state
    """.split()  # noqa: SIM905
)
_INJECTED = ("<local-command-", "<bash-stdout>", "<task-notification>", "[Request interrupted by user")
_LOCAL_MODEL = "<synthetic>"

Line = Mapping[str, Any]


def read_claude_code(records: Records, counted: set[str]) -> Session:
    """`counted` holds the ids of replies that count as calls elsewhere, and gains those of this log."""
    main, cursor = _Thread(counted), records.cursor
    sidechains: dict[str, _Thread] = {}
    homes: dict[str | None, _Thread] = {}
    skipped: Counter[str] = Counter()
    with cursor.blame():
        for line in records:
            if (kind := text(line["type"])) not in _KNOWN_TYPES:
                skipped[kind] += 1
            if "uuid" not in line and kind not in ("user", "assistant"):
                continue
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
        session = unfold(main.nodes, main.session, cursor)
        for name, thread in sidechains.items():
            add_thread(session, name, unfold(thread.nodes, thread.session, cursor))
    session.skipped = skipped
    return session


def reply_ids(records: Records) -> Iterator[str]:
    with records.cursor.blame():
        for line in records:
            if line["type"] == "assistant" and "id" in line["message"]:
                yield text(line["message"]["id"])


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

    def take(self, line: Line, number: int) -> None:
        if (uuid := text(line["uuid"])) in self.tips:
            return  # resuming can write a line again
        parent = self._parent(line.get("parentUuid", ""))
        holder: Node | None = None
        match line["type"], line.get("subtype"):
            case "assistant", _ if not line.get("isApiErrorMessage"):
                holder = self._reply(line, parent, number)
            case "user", _:
                holder = self._user(line, parent, number)
            case "attachment", _ if line.get("attachment", {}).get("type") == "queued_command":
                queued = line["attachment"]
                is_meta = queued.get("commandMode", "prompt") != "prompt"
                content = {"message": {"content": queued.get("prompt")}, "isMeta": is_meta}
                holder = self._user(content, parent, number)
            case "system", "local_command":
                holder = self._user({"message": line, "isMeta": True}, parent, number)
            case "system", "compact_boundary":
                holder = self.unsummarized = self._boundary(line, number)
            case "system", "microcompact_boundary":
                calls = line.get("microcompactMetadata", {}).get("compactedToolIds", ())
                holder = Clearing(number, parent, calls=frozenset(calls))
        if holder and holder.line == number:
            self.nodes.append(holder)
        self.tips[uuid] = holder if holder and (not parent or holder.line > parent.line) else parent
        self.positions[uuid] = len(self.holders)
        self.holders.append(holder)

    def _parent(self, uuid: str | None) -> Node | None:
        if uuid is None or uuid in self.tips:
            return self.tips[uuid] if uuid else None
        if uuid:
            note(self.session, "A line follows one that is not in the log, so history may be missing.")
        return self.nodes[-1] if self.nodes else None

    def _reply(self, line: Line, parent: Node | None, number: int) -> Reply:
        message = line["message"]
        key = text(message.get("id") or line["uuid"])
        if (reply := self.replies.get(key)) is None:
            reply = self.replies[key] = Reply(number, parent, time=line.get("timestamp"))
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

    def _user(self, line: Line, parent: Node | None, number: int) -> Node | None:
        holder: Node | None = None
        for message in from_anthropic({"role": "user", "content": line["message"]["content"]}):
            checked(message)
            if message.role == "tool":
                if message.tool_call_id in self.waiting:
                    holder = reply = self.waiting.pop(message.tool_call_id)
                    reply.unanswered -= 1
                    self.answered.add(message.tool_call_id)
                elif message.tool_call_id in self.answered:
                    continue
            elif line.get("isCompactSummary"):
                message = replace(message, origin="checkpoint")
                holder = self.unsummarized or self._boundary(line, number)  # early versions write no boundary
                self.unsummarized = None
            elif line.get("isMeta") or _is_injected(message):
                message = replace(message, origin="injected")
                if isinstance(parent, Reply) and parent.unanswered:
                    holder = parent  # among parallel results, where the next line may not descend from it
            holder = holder or Node(number, parent)
            holder.messages.append(message)
        return holder

    def _boundary(self, line: Line, number: int) -> Boundary:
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
        before = max([last, *nodes] if last else self.nodes[-1:], key=lambda node: node.line, default=None)
        boundary = Boundary(number, before, kept=nodes)
        boundary.kept_first = (listed or segment).get("anchorUuid") == line["uuid"]
        self.tips.update(dict.fromkeys(uuids[-1:], boundary))  # the next line may name the last kept one
        self.replies.clear()  # a reply that is written again after this is a copy
        return boundary


def _is_injected(message: Message) -> bool:
    return message.text.startswith(_INJECTED) or (
        message.text.startswith("<system-reminder>") and message.text.rstrip().endswith("</system-reminder>")
    )
