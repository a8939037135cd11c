"""What a shipped reducer has paid for, such as its summaries, kept so that it never pays twice."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from compressbench.message import Usage
from compressbench.models.base import Model, Reply, Request
from compressbench.reducers.context import Conversation
from compressbench.session.events import Call
from compressbench.shipping.state import SavedAnswer, SavedReply, TextPatch, digest_of
from compressbench.wire.history import content_of


@dataclass(kw_only=True, eq=False, repr=False)
class RememberingConversation(Conversation):
    """Keeps the `answers` of models and text functions, and uses a `spare` one before it pays again.

    `functions` numbers the reducers' functions by their `id`, since their names need not differ.
    """

    host: Conversation
    functions: dict[int, int]
    answers: list[SavedAnswer] = field(default_factory=list)
    spare: list[SavedAnswer] = field(default_factory=list)

    async def send(self, model: Model, request: Request, purpose: str, label: str | None = None) -> Reply:
        asked = list(map(content_of, request.messages))
        question = digest_of(
            [model.label, asked, request.tools, request.max_tokens, request.reasoning_effort]
        )
        if (answer := self._take_spare(question)) and (kept := answer.reply):
            return Reply(
                message=kept.message, finish=kept.finish, usage=Usage(input_tokens=kept.input_tokens)
            )
        reply = await self.host.send(model, request, purpose, label)
        self.is_unrepeatable = True
        kept = SavedReply(reply.message, reply.finish, reply.usage.input_tokens)
        self.answers.append(SavedAnswer(self.session.turns, question, reply=kept))
        return reply

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if [*map(type, arguments)] != [str]:
            return await self.host.call(function, *arguments)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        question = digest_of([name, self.functions.get(id(function)), arguments])
        if (answer := self._take_spare(question)) and answer.text:
            return answer.text.apply(arguments[0])
        result = await self.host.call(function, *arguments)
        if type(result) is str:
            patch = TextPatch.between(arguments[0], result)
            self.answers.append(SavedAnswer(self.session.turns, question, text=patch))
        return result

    def record(self, call: Call) -> None:
        self.host.record(call)

    def _take_spare(self, question: str) -> SavedAnswer | None:
        """Each is given once, since a reducer that asks again wants another answer."""
        for at, answer in enumerate(self.spare):
            if answer.question == question:
                self.answers.append(replace(self.spare.pop(at), call=self.session.turns))
                return answer
        return None
