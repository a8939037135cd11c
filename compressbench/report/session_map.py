"""The session map: one offline page that shows a conversation and what each squeeze did to it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from compressbench.analysis.context_calls import ContextCall, conclusion, context_calls
from compressbench.analysis.wording import dollars
from compressbench.errors import ConfigError
from compressbench.files import StrPath, write_atomic
from compressbench.message import Message
from compressbench.pages import render
from compressbench.pricing.prices import Catalogue, PricesArgument
from compressbench.report.labels import one_line
from compressbench.session.overview import kind, measure, sendable
from compressbench.session.session import Session, check_session
from compressbench.session.sizes import RecordedCounter, counter_for
from compressbench.session.tokens import Estimator, TokenCounter
from compressbench.text import distinct, without_terminal_codes


class SessionMap:
    """A session's history, checkpoints and past surfaces, with its subagents' threads. It calls no model.

    It opens with how large the context grew and what filled it, and shows what the model saw at any call.
    It shows inline in a notebook. The page holds the conversation's whole text, so share it as you would
    the log.

    Args:
        session: The conversation, as from `read_session` or `report.transcript()`.
        estimator: What counts the tokens of messages. Left out, the usage that the session recorded, or
            else `PieceEstimator()`.
        prices: As for `compare`. Left out, each model's list prices.

    Examples:
        >>> session = cb.Session.from_messages([{"role": "user", "content": "Hello"}])
        >>> cb.SessionMap(session).save("map.html").name
        'map.html'
    """

    def __init__(
        self, session: Session, *, estimator: Estimator | None = None, prices: PricesArgument = None
    ) -> None:
        self.session = check_session(session)
        self.estimator = estimator
        self._catalogue = Catalogue(prices)

    def html(self) -> str:
        """The whole page, for the session as it is now. It loads nothing."""
        threads = [self._thread(thread) | {"path": path} for path, thread in _threads(self.session, ())]
        return sendable(render("map.html", name=self.session.name, threads=threads))

    def save(self, path: StrPath) -> Path:
        """Write the page, and give its path.

        Args:
            path: A file whose name ends in `.html`.
        """
        # This also keeps a mistyped name from replacing the log itself.
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ConfigError(f"a map is a web page, so its file must end in .html, unlike {path}")
        return write_atomic(path, self.html())

    def _repr_html_(self) -> str:
        return render("map_inline.html", page=self.html())

    def __repr__(self) -> str:
        return f"SessionMap({self.session!r})"

    def _thread(self, session: Session) -> dict[str, Any]:
        """All that the page's script knows of one thread."""
        counter = TokenCounter(self.estimator) if self.estimator else counter_for(session)
        data = measure(session, counter)
        calls = context_calls(session, counter, self._catalogue)
        return asdict(replace(data, nodes=[])) | {
            "nodes": list(_nodes(data.nodes)),
            "calls": [_call(call) for call in calls],
            "conclusion": conclusion(session, calls)._asdict(),
            "recorded": isinstance(counter, RecordedCounter),
        }


def _call(call: ContextCall) -> dict[str, Any]:
    return call._asdict() | {"dollars": None if call.cost is None else dollars(call.cost)}


def _threads(session: Session, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Session]]:
    """The session and all its subagents' threads, each with the labels that lead to it."""
    yield path, session
    descriptions = _descriptions(session) if session.threads else {}
    labels = (_thread_label(name, thread, descriptions) for name, thread in session.threads.items())
    for label, thread in zip(distinct(labels), session.threads.values(), strict=True):
        yield from _threads(thread, (*path, label))


def _descriptions(session: Session) -> dict[str, str]:
    """By a subagent's prompt, the few words in which the call that started it described it."""
    found = {}
    for message in (message for thread in (session, *session.threads.values()) for message in thread.nodes):
        for call in message.tool_calls:
            with suppress(ValueError, RecursionError):
                match json.loads(call.arguments):
                    case {"prompt": str(prompt), "description": str(description)}:
                        found[prompt.strip()] = description
    return found


def _thread_label(name: str, thread: Session, descriptions: dict[str, str]) -> str:
    """Logs name a thread by an id, for which its description or else its first prompt stands in."""
    prompt = next((message.text.strip() for message in thread.nodes if message.is_prompt), "")
    label = descriptions.get(prompt) or (name if " " in name else prompt or name)
    return one_line(without_terminal_codes(label), 70)


def _nodes(messages: list[Message]) -> Iterator[dict[str, Any]]:
    tools: dict[str | None, str] = {}
    for message in messages:
        tools.update((call.id, call.name) for call in message.tool_calls)
        yield _node(message, tools.get(message.tool_call_id))


def _node(message: Message, tool: str | None) -> dict[str, Any]:
    extras = {
        "tool": tool,
        "calls": [[call.name, without_terminal_codes(call.arguments)] for call in message.tool_calls],
        "reasoning": without_terminal_codes(message.reasoning),
        "error": message.is_error,
        "attachments": [str(block.get("type", "attachment")) for block in message.attachments],
    }
    shown = {"kind": kind(message), "text": without_terminal_codes(message.text)}
    return shown | {key: value for key, value in extras.items() if value}
