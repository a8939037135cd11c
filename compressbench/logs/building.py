"""Steps that several readers take to turn a log's records into a session."""

from collections.abc import Sequence
from dataclasses import replace

from compressbench.message import Message
from compressbench.session.events import Call, CompactionEnd, CompactionStart, CompactionSummary
from compressbench.session.session import Session

COPIED = "Replies that are copies of earlier ones, as in a fork, are in the history but are not calls."
NO_SUMMARY = "A compaction's summary cannot be read from this log, so its checkpoint is empty."


def note(session: Session, remark: str) -> None:
    if remark not in session.notes:
        session.notes.append(remark)


def paired(session: Session, turn: Sequence[Message], *, followed: bool) -> list[Message]:
    """A reply and what came before the next one, in the order that a provider accepts.

    Logs are written as things happen, and harnesses mend the order when they send. A call stays
    unanswered only if nothing has `followed` it.
    """
    waiting = [call.id for call in turn[0].tool_calls] if turn else []
    head = list(turn[:1]) if waiting else []
    rest = []
    for message in turn[len(head) :]:
        if message.role != "tool":
            rest.append(message)
        elif message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
            head.append(message)
        else:
            note(session, "A tool result whose call is not in the log was kept as an observation.")
            rest.append(replace(message, role="user", tool_call_id=None, origin="observation"))
    if waiting and (followed or rest):
        note(session, "A tool call whose result is not in the log was given an empty one.")
        head += (Message("tool", tool_call_id=call, is_error=True, origin="injected") for call in waiting)
    return head + rest


def compact(
    session: Session, surface: Sequence[Message], *, summary: str, by: str, call: Call | None = None
) -> None:
    """Make this the surface, in one bracket that replaces all between the start and end that stay."""
    old = session.messages
    shared = min(len(old), len(surface))
    head = next((at for at in range(shared) if old[at] != surface[at]), shared)
    tail = next((at for at in range(shared - head) if old[-1 - at] != surface[-1 - at]), shared - head)
    bracket = f"compaction-{len(session.checkpoints) + 1}"
    session.end_round()
    session.record(CompactionStart(bracket))
    if call:
        session.record(call)
    if summary:
        session.record(CompactionSummary(bracket, summary, call.model if call else None))
    else:
        note(session, NO_SUMMARY)
    session.replace(head, len(old) - tail, surface[head : len(surface) - tail], by=by)
    session.record(CompactionEnd(bracket))


def add_thread(session: Session, name: str, thread: Session) -> None:
    """Add a subagent's conversation, and those of its own subagents beside it."""
    nested, thread.threads = thread.threads, {}
    for wanted, member in [(name, thread), *nested.items()]:
        member.name, copies = wanted, 1
        while member.name in session.threads:
            copies += 1
            member.name = f"{wanted} ({copies})"
        session.threads[member.name] = member
