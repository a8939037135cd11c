"""One offline page that shows what is in a session, and what each squeeze did to it."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from html import escape
from pathlib import Path
from typing import Any

from compressbench.context.counter import TokenCounter
from compressbench.context.estimators import Estimator
from compressbench.context.map_data import measure
from compressbench.context.message import Message
from compressbench.context.session import Session, check_session
from compressbench.errors import ConfigError
from compressbench.files import StrPath, write_atomic
from compressbench.views.pages import render
from compressbench.views.session import kind, sendable


class SessionMap:
    """A session's history, checkpoints and past surfaces, with its subagents' threads. It calls no model.

    It shows inline in a notebook. The page holds the conversation's whole text, so share it as you would
    the log.
    """

    def __init__(self, session: Session, *, estimator: Estimator | None = None) -> None:
        self.session = check_session(session)
        self.estimator = estimator

    def html(self) -> str:
        """The whole page, for the session as it is now. It loads nothing."""
        threads = list(_threads(self.session, (), TokenCounter(self.estimator)))
        return sendable(render("map.html", name=self.session.name, threads=threads))

    def save(self, path: StrPath) -> Path:
        """Write the page, to a file whose name ends in `.html`."""
        # This also keeps a slip of the hand from replacing the log itself.
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ConfigError(f"a map is a web page, so its file must end in .html, unlike {path}")
        return write_atomic(path, self.html())

    def _repr_html_(self) -> str:
        # Without allow-same-origin, the page cannot reach the notebook around it.
        return (
            f'<div><iframe title="Session map" sandbox="allow-scripts" srcdoc="{escape(self.html())}" '
            'style="width:100%;height:820px;border:1px solid #8884;border-radius:8px"></iframe></div>'
        )

    def __repr__(self) -> str:
        return f"SessionMap({self.session!r})"


def _threads(session: Session, path: tuple[str, ...], counter: TokenCounter) -> Iterator[dict[str, Any]]:
    data = measure(session, counter)
    yield asdict(replace(data, nodes=[])) | {"path": path, "nodes": list(map(_node, data.nodes))}
    for name, thread in session.threads.items():
        yield from _threads(thread, (*path, name), counter)


def _node(message: Message) -> dict[str, Any]:
    extras = {
        "calls": [[call.name, call.arguments] for call in message.tool_calls],
        "reasoning": message.reasoning,
        "error": message.is_error,
        "attachments": [str(block.get("type", "attachment")) for block in message.attachments],
    }
    return {"kind": kind(message), "text": message.text} | {key: v for key, v in extras.items() if v}
