"""Made-up sessions and in-process models for tests of Squeeze and the map."""

import inspect
import json
import random

from compressbench.message import Message, ToolCall
from compressbench.models.base import Model, Reply
from compressbench.session.session import Session

SUMMARY = "Logs were read.\nSpan end-state: read the logs COMPLETED; fix the bug PENDING"
_WORDS = ("the", "job", "row", "key", "log", "run", "fix", "new", "old", "set", "get", "and")


def words(count, seed=0):
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


def turn(name, *sizes):
    """An assistant message with a call for each size, and their results of that many words."""
    calls = tuple(ToolCall(f"{name}-{n}", "read", f'{{"path": "{name}"}}') for n in range(len(sizes)))
    results = [
        Message("tool", f"{call.id} {words(size, call.id)}", tool_call_id=call.id)
        for call, size in zip(calls, sizes, strict=True)
    ]
    return [Message("assistant", tool_calls=calls), *results]


def task(name, turns=2, size=400):
    """A prompt, `turns` calls with their results, and an answer."""
    work = [message for n in range(turns) for message in turn(f"{name}.{n}", size)]
    return [Message("user", f"Do task {name}."), *work, Message("assistant", f"Task {name} is done.")]


def conversation(tasks=5, turns=2, size=400):
    """By default: the system prompt, then five tasks of six messages."""
    messages = [message for n in range(tasks) for message in task(n, turns, size)]
    return Session.from_messages([Message("system", "Be exact."), *messages])


def reply(text="", finish="stop", **fields):
    return Reply(message=Message("assistant", text, **fields), finish=finish)


def is_digest_request(text):
    return "still outstanding" in text


class Scripted(Model):
    """Answers with `answer(text of the request)`: a string or a `Reply`, sync or async."""

    def __init__(self, answer=SUMMARY, digest="Fix the bug.", label="test:summarizer"):
        self.answer, self.digest, self._label, self.requests = answer, digest, label, []

    @property
    def label(self):
        return self._label

    async def complete(self, request):
        self.requests.append(request)
        text = request.messages[-1].text
        answer = self.digest if is_digest_request(text) else self.answer
        answer = answer(text) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return reply(answer) if isinstance(answer, str) else answer


def picker(*ranges, arguments=None):
    """A model that picks these `(first, last)` message numbers, or sends exactly these arguments."""
    picks = json.dumps({"ranges": [{"start": start, "end": end} for start, end in ranges]})
    call = ToolCall("1", "squeeze", picks if arguments is None else arguments)
    return Scripted(reply(tool_calls=(call,)), label="test:picker")
