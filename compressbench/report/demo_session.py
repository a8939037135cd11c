"""A made-up session with several squeezes, for trying the map without a log."""

import json
import random
from typing import NamedTuple

from compressbench.message import Message, Tool, ToolCall
from compressbench.session.events import Call, OfferTools
from compressbench.session.session import Session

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
