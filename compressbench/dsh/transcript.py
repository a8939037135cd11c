"""Copies the runtime's log, as it grows, into a run's session."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from compressbench.context.events import Append, Call, OfferTools
from compressbench.context.message import Message
from compressbench.context.session import Session
from compressbench.logs.dsh import session_from_events
from compressbench.logs.dsh_messages import text_of
from compressbench.models.base import Request

_BY = "dsh plugin"


class Transcript:
    """The log gives the messages. It omits failed summaries, so calls are recorded where they are made."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.awaits_reply = False
        self._events: list[Mapping[str, Any]] = []
        self._copied = self._open_compactions = 0
        self._uncut: dict[str | None, str] = {}

    def add_event(self, event: Mapping[str, Any]) -> None:
        self._events.append(event)
        kind = event["type"]
        self._open_compactions += (kind == "compaction/start") - (kind == "compaction/end")
        if kind in ("step/start", "assistant/message", "step/end"):
            self.awaits_reply = kind == "step/start"

    def add_result(self, result: Mapping[str, Any]) -> None:
        """What a tool gave, before any plugin saw it."""
        self._uncut[result["callId"]] = text_of(result["content"])

    def update(self, *, last: bool = False) -> None:
        log = session_from_events(self._events).log
        # The reader ends the compactions that are still open, which is right only once the run is over.
        stop = len(log) - (0 if last else self._open_compactions)
        for event in log[self._copied : stop]:
            if isinstance(event, Append):
                self._append(event.message)
            elif not isinstance(event, Call | OfferTools):
                self.session.record(event)
        self._copied = stop

    def _append(self, logged: Message) -> None:
        uncut = logged.with_text(self._uncut.pop(logged.tool_call_id, logged.text))
        self.session.append(uncut)
        if uncut != logged:
            end = len(self.session.surface)
            self.session.replace(end - 1, end, [logged], by=_BY)

    @contextmanager
    def showing(self, request: Request) -> Iterator[None]:
        """Make the surface what the agent is really sent: a plugin can change a request and log nothing."""
        session, logged = self.session, self.session.messages
        if tuple(request.tools) != session.tools:
            session.record(OfferTools(tuple(request.tools)))
        known = {_bare(message): message for message in logged}
        sent = [_bare(message) for message in request.messages]
        if differs := sent != [_bare(message) for message in logged]:
            session.rewrite([known.get(message, message) for message in sent], by=_BY)
        yield
        if differs:
            session.rewrite(logged, by=_BY)


def _bare(message: Message) -> Message:
    return replace(message, origin=None, native=None)
