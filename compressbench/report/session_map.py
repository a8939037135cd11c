"""The session map: one offline page that shows a conversation and what each squeeze did to it."""

import json
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from compressbench.errors import ConfigError
from compressbench.files import StrPath, write_atomic
from compressbench.message import Message, Tool, ToolCall
from compressbench.pages import render
from compressbench.report.labels import one_line
from compressbench.session.events import Call, OfferTools
from compressbench.session.overview import kind, measure, sendable
from compressbench.session.session import Session, check_session
from compressbench.session.sizes import counter_for
from compressbench.session.tokens import Estimator, TokenCounter
from compressbench.text import distinct


class SessionMap:
    """A session's history, checkpoints and past surfaces, with its subagents' threads. It calls no model.

    It shows inline in a notebook. The page holds the conversation's whole text, so share it as you would
    the log.

    Args:
        session: The conversation, as from `read_session` or `report.transcript()`.
        estimator: What counts the tokens. Left out, `PieceEstimator()`.

    Examples:
        >>> session = cb.Session.from_messages([{"role": "user", "content": "Hello"}])
        >>> cb.SessionMap(session).save("map.html").name
        'map.html'
    """

    def __init__(self, session: Session, *, estimator: Estimator | None = None) -> None:
        self.session = check_session(session)
        self.estimator = estimator

    def html(self) -> str:
        """The whole page, for the session as it is now. It loads nothing."""
        threads = list(_threads(self.session, (), self.estimator))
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
        # Without allow-same-origin, the page cannot reach the notebook around it.
        return (
            f'<div><iframe title="Session map" sandbox="allow-scripts" srcdoc="{escape(self.html())}" '
            'style="width:100%;height:820px;border:1px solid #8884;border-radius:8px"></iframe></div>'
        )

    def __repr__(self) -> str:
        return f"SessionMap({self.session!r})"


def _threads(
    session: Session, path: tuple[str, ...], estimator: Estimator | None
) -> Iterator[dict[str, Any]]:
    data = measure(session, TokenCounter(estimator) if estimator else counter_for(session))
    yield asdict(replace(data, nodes=[])) | {"path": path, "nodes": list(_nodes(data.nodes))}
    descriptions = _descriptions(session) if session.threads else {}
    labels = (_thread_label(name, thread, descriptions) for name, thread in session.threads.items())
    for label, thread in zip(distinct(labels), session.threads.values(), strict=True):
        yield from _threads(thread, (*path, label), estimator)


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
    return one_line(descriptions.get(prompt) or (name if " " in name else prompt or name), 70)


def _nodes(messages: list[Message]) -> Iterator[dict[str, Any]]:
    tools: dict[str | None, str] = {}
    for message in messages:
        tools.update((call.id, call.name) for call in message.tool_calls)
        yield _node(message, tools.get(message.tool_call_id))


def _node(message: Message, tool: str | None) -> dict[str, Any]:
    extras = {
        "tool": tool,
        "calls": [[call.name, call.arguments] for call in message.tool_calls],
        "reasoning": message.reasoning,
        "error": message.is_error,
        "attachments": [str(block.get("type", "attachment")) for block in message.attachments],
    }
    return {"kind": kind(message), "text": message.text} | {key: v for key, v in extras.items() if v}


_SERVICES = ("billing", "search", "checkout", "inventory", "mailer", "gateway", "reports", "accounts")
_CAUSES = ("a full connection pool", "a missing index", "an expired certificate", "a retry storm")
_STEPS = ("accepted request", "cache miss", "opened connection", "query finished", "sent response")
_READ = Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
_RULE = "Never change anything under legacy/."


class _DemoTask(NamedTuple):
    service: str
    prompt: Message
    conclusion: str


def demo_session() -> Session:
    """Eight investigations and three squeezes, the last of which merges earlier checkpoints."""
    draw = random.Random(3)
    session = Session([OfferTools((_READ,))], name="Slow services (made-up data)", format="demo")
    session.append(Message("system", f"You are an on-call assistant. {_RULE}"))
    tasks = [_investigate(session, service, draw) for service in _SERVICES[:4]]
    _summarize(session, tasks[:2], until=tasks[2])
    tasks += [_investigate(session, service, draw) for service in _SERVICES[4:6]]
    _summarize(session, tasks[2:3], until=tasks[3])
    _summarize(session, tasks[3:4], until=tasks[4])
    tasks.append(_investigate(session, _SERVICES[6], draw))
    _summarize(session, tasks[:3], until=None)
    _summarize(session, tasks[4:5], until=tasks[5])
    _investigate(session, _SERVICES[7], draw)
    session.threads["check the cache"] = helper = Session(name="check the cache", format="demo")
    _investigate(helper, "cache", draw)
    return session


def _investigate(session: Session, service: str, draw: random.Random) -> _DemoTask:
    session.append(prompt := Message("user", f"The {service} service was slow last night. Find out why."))
    for hour in range(draw.randint(4, 7)):
        call = ToolCall(f"{service}-{hour}", "read", json.dumps({"path": f"logs/{service}/0{hour}00.log"}))
        lines = [
            f"0{hour}:{minute:02}:{draw.randrange(60):02} {service} {draw.choice(_STEPS)} "
            f"in {draw.randint(3, 900)} ms"
            for minute in sorted(draw.sample(range(60), draw.randint(12, 60)))
        ]
        session.record(Call())
        session.append(Message("assistant", tool_calls=(call,)))
        session.append(Message("tool", "\n".join(lines), tool_call_id=call.id))
    conclusion = (
        f"{service} slowed down from 0{draw.randint(1, 3)}:{draw.randint(10, 59)} because of "
        f"{draw.choice(_CAUSES)}. The fix is ticket OPS-{draw.randint(1000, 9999)}."
    )
    session.record(Call())
    session.append(Message("assistant", conclusion))
    return _DemoTask(service, prompt, conclusion)


def _summarize(session: Session, tasks: list[_DemoTask], until: _DemoTask | None) -> None:
    """From the first task up to `until`. With None, merge the two oldest checkpoints."""
    messages = session.messages
    start, stop = (messages.index(tasks[0].prompt), messages.index(until.prompt)) if until else (1, 3)
    conclusions = "".join(f"- {task.conclusion}\n" for task in tasks)
    states = "; ".join(f"diagnose {task.service} COMPLETED" for task in tasks)
    summary = (
        f"The user asked why services were slow last night. The hourly logs showed:\n{conclusions}"
        f"Span end-state: {states}"
    )
    session.compact(start, stop, Message("user", summary, origin="checkpoint"), summary=summary, by="Squeeze")
