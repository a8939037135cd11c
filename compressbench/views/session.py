"""A session at a glance, as a notebook shows it. It has no script, so static viewers keep it."""

from compressbench.context.counter import TokenCounter
from compressbench.context.map_data import measure
from compressbench.context.message import Message
from compressbench.context.session import Session
from compressbench.views.pages import render

_EDGE_ROWS = 6
_PREVIEW_CHARACTERS = 140


def session_html(session: Session) -> str:
    """Its sizes, and the first and last messages that the model now sees."""
    data = measure(session, TokenCounter())
    rows = list(enumerate(session.surface, 1))
    hidden = max(0, len(rows) - 2 * _EDGE_ROWS)
    page = render(
        "session.html",
        data=data,
        calls=len(session.calls),
        threads=list(session.threads),
        head=rows[:_EDGE_ROWS],
        hidden=hidden,
        tail=rows[_EDGE_ROWS + hidden :],
        kind=kind,
        preview=_preview,
    )
    return sendable(page)


def kind(message: Message) -> str:
    """The message's role, or what it really is where that differs."""
    return message.origin or message.role


def sendable(page: str) -> str:
    """Logs can hold half of a surrogate pair, which a kernel cannot send."""
    return page.encode("utf-8", "backslashreplace").decode()


def _preview(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    text = " ".join(" ".join([message.text, *calls]).split())
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{text[:_PREVIEW_CHARACTERS]}…"
