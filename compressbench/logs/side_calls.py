"""The calls that Claude Code logs in a file apart from the conversation, such as those for summaries."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from compressbench.errors import FileError
from compressbench.logs.base import anthropic_calls, file_stem, is_session_id, note, text_or_none
from compressbench.logs.records import Records
from compressbench.session.events import AGENT, Call
from compressbench.session.session import Session
from compressbench.wire.content import part

_NAME = "model-calls"  # of a folder among the subagents' logs, and the agent's id in its lines


class _SideLine(Struct, rename="camel", gc=False):
    uuid: str | None = None
    parent_uuid: str | None = ""
    timestamp: Any = None
    attachment: Any = None


def read_side_calls(log: Path, session_id: Any, session: Session) -> defaultdict[str | None, list[Call]]:
    """The side calls of this log's session, by subagent, and under None for the main conversation."""
    log = log.resolve()
    folders = [folder for folder in log.parents[:3] if folder.name == "subagents"]
    folders.append(log.parent / file_stem(log) / "subagents")
    if is_session_id(str(session_id)):
        folders.append(log.parent / session_id / "subagents")
    files = [folder / _NAME / "calls.jsonl.record" for folder in dict.fromkeys(folders)]
    session.sources += files  # also where there is none yet, since one would change the bill
    calls: defaultdict[str | None, list[Call]] = defaultdict(list)
    if file := next(filter(os.path.isfile, files), None):
        records = Records(file)
        try:
            with records.cursor.locating_errors():
                for agent, call in _answered_calls(records.of(_SideLine)):
                    calls[agent].append(call)
        except FileError:
            note(session, "The file of summary calls is damaged, so some of them are not on the bill.")
    return calls


def _answered_calls(lines: Iterable[_SideLine]) -> Iterator[tuple[str | None, Call]]:
    """A call is a line with what was `sent`, and a descendant of that line with what `came` back."""
    requests: dict[str | None, _SideLine] = {}  # by the uuid of each line that descends from one
    for line in lines:
        if part(line.attachment, "sent"):
            requests[line.uuid] = line
        elif request := requests.get(line.parent_uuid):
            requests[line.uuid] = request
            if usage := part(line.attachment, "came", "usage"):
                sent = request.attachment["sent"]
                purpose = "summary" if "compact" in str(request.attachment.get("source")) else "background"
                for call in anthropic_calls(sent.get("model"), usage, request.timestamp):
                    yield _sender(sent), replace(call, purpose=purpose) if call.purpose == AGENT else call


def _sender(sent: dict[str, Any]) -> str | None:
    """The subagent whose history a call sent, or None for the main conversation."""
    runs = part(sent, "from", "runs") or [{}]
    agent = text_or_none(runs[0].get("agentId"))
    return None if agent == _NAME else agent
