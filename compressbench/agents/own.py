"""A user's own agent: a function that is given a case and an endpoint, and returns its answer."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar

from compressbench.agents.loop import Loop
from compressbench.agents.processes import AgentProcesses
from compressbench.blocking import Worker, in_thread
from compressbench.engine.recorder import Recorder, StopRun, unusable
from compressbench.engine.side import Side
from compressbench.errors import ConfigError, SetupError
from compressbench.facts.record import FactRecord
from compressbench.message import Message, ToolCall
from compressbench.models.ideal import IdealReader
from compressbench.paths import split
from compressbench.scenarios.case import Budget, Case
from compressbench.scenarios.checks import Check, RunView
from compressbench.scenarios.qa import AnswerScore
from compressbench.scenarios.scoring import CaseFacts, arguments
from compressbench.scenarios.tools import name_of
from compressbench.session.events import AGENT
from compressbench.shipping.compressor import refuse_recoverable

if TYPE_CHECKING:
    from compressbench.agents.endpoint import ServedThread, Server

_SECONDS_TO_CLEAN_UP = 0.5
_NO_RESULT = (
    "the agent sent no tool result, and text reducers leave prompts alone; have a tool return case.context"
)


@dataclass(frozen=True)
class Endpoint:
    """Where a user's agent finds its model during one run. `compare(..., agent=function)` makes these.

    The study's model answers every call, whatever name is asked for. Of its own settings only `extra_body`
    and `headers` apply. It is asked for a whole reply, which the agent may get as a stream. Transient errors
    are retried, and the agent gets any other with the provider's status and body. A run whose last call
    failed is a failed run, whatever it returns.

    A request in another API than the model's is translated, with its text, reasoning, function tools and
    output limit. Two kinds of model get it untranslated: `"NAME@URL"`, unless that server answers 404, and
    `"openai:NAME"` in either of OpenAI's APIs.

    A request belongs to the conversation whose reply it sends back. The one that gave the answer is the run's
    transcript, and the others are its `threads`.

    If the run ends before the agent does, as at a time limit, the processes that the agent started are
    killed, with their descendants. That misses a process whose parent has already ended, and one started from
    a thread that does not carry the agent's `contextvars`. Outside Linux, it finds only those started through
    `subprocess` or asyncio.

    Args:
        base_url: For any client of OpenAI's chat or Responses API, or of Anthropic's Messages.
        api_key: A random key, which is good for this run only.
        model: The model's name.
        settings: This run's own copy of `Side(settings=)`, for the agent to read. It is empty by default.

    Examples:
        >>> cb.Endpoint("http://127.0.0.1:50000/v1", "cb-random", "granite")
        Endpoint(base_url='http://127.0.0.1:50000/v1', model='granite')
    """

    base_url: str
    api_key: str = field(repr=False)
    model: str
    settings: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)


AgentFunction = Callable[[Case, Endpoint], Any]


@dataclass(frozen=True, repr=False, kw_only=True)
class OwnAgent(Loop):
    """Plays runs with a user's function. With `any_form`, the model's server may be asked in any API."""

    function: AgentFunction
    any_form: bool = False

    # No dry run can tell how far this agent goes, so these only end one that has run away.
    least_budget: ClassVar[Budget] = Budget(input_tokens=5_000_000, turns=100, tool_calls=400, seconds=900)

    def __post_init__(self) -> None:
        if isinstance(self.model, IdealReader):
            raise ConfigError(
                'agent= needs a language model: pass model="deepseek:deepseek-flash", "NAME@http://HOST/v1" '
                'or "local". The ideal reader can use only the built-in tools.'
            )
        try:
            inspect.signature(self.function).bind(None, None)
        except TypeError:
            raise ConfigError("agent must be a function of two arguments: (case, endpoint)") from None

    @property
    def label(self) -> str:
        return f"{self.model.label} in {name_of(self.function).strip('<>')}"

    def identity(self) -> object:
        version = getattr(self.function, "version", None)
        return None if version is None else [version, self.any_form, super().identity()]

    def checks(self, case: Case) -> list[Check]:
        return [CheckOfAllThreads(case.check if isinstance(case.check, AnswerScore) else OwnFacts(case))]

    def check(self, side: Side) -> None:
        if side.reducer:
            refuse_recoverable(side.reducer)
        super().check(side)

    async def run(self, task: Case, recorder: Recorder) -> None:
        with recorder.stopwatch.paused():
            from compressbench.agents.endpoint import Server

        server = Server(recorder, self.model, any_form=self.any_form)
        returned = None
        recorder.secrets.append(server.key)
        try:
            async with server.listening() as address:
                endpoint = Endpoint(address, server.key, server.model_name, deepcopy(dict(recorder.settings)))
                returned = await _play(partial(self.function, task, endpoint), server, recorder.worker)
        finally:
            cut_off = _finish_threads(server, recorder, task, returned)
        if not server.conversations:
            cause = f"; one was refused: {server.refusal}" if server.refusal else ""
            raise SetupError(
                f"the agent made no model call through the endpoint{cause}. Make its client inside the "
                "function, from endpoint.base_url and endpoint.api_key."
            )
        if cut_off:
            raise cut_off
        sent = (message for one in server.conversations for message in one.follower.history)
        if task.context and recorder.reducer and not any(message.is_result for message in sent):
            recorder.threads[0].notes[_NO_RESULT] = False
        recorder.answers = _answers(returned, task)


async def _play(agent: Callable[[], Any], server: "Server", worker: Worker) -> Any:
    """What the agent returns. In the run's own thread, it can block neither the server nor a reducer."""
    stop: Future[None] = Future()
    processes = AgentProcesses()
    playing = asyncio.create_task(worker.call(partial(_call, agent, stop, processes)))
    try:
        await asyncio.wait([playing, server.ended], return_when=asyncio.FIRST_COMPLETED)
        await server.finish()
        if cause := server.ended.result():
            raise cause
        if server.failure:  # even if the agent has made an answer of it
            raise server.failure
        return playing.result()
    finally:
        server.end()
        if not playing.done():
            await _stop_agent(playing, stop, processes)
        await asyncio.gather(playing, return_exceptions=True)


async def _stop_agent(playing: asyncio.Task[Any], stop: Future[None], processes: AgentProcesses) -> None:
    """Give an agent that outlasts its run a moment to clean up, then end it and the processes it started."""
    processes.collect()
    stop.set_result(None)
    try:
        await asyncio.wait([playing], timeout=_SECONDS_TO_CLEAN_UP)
    finally:
        processes.collect()
        playing.cancel()
        await asyncio.wait([playing])  # it is interrupted first, so that it starts no replacement
        processes.kill()
    await in_thread(processes.reap)


def _call(agent: Callable[[], Any], stop: Future[None], processes: AgentProcesses) -> Any:
    async def until_stopped(work: Awaitable[Any]) -> Any:
        task = asyncio.ensure_future(work)
        asyncio.wrap_future(stop).add_done_callback(lambda _: task.cancel())
        return await task

    try:
        with processes.watching():
            result = agent()
            return asyncio.run(until_stopped(result)) if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:  # in the study's loop, these would end it
        raise RuntimeError(f"the agent raised {error!r}") from None


def _finish_threads(server: "Server", recorder: Recorder, case: Case, returned: object) -> StopRun | None:
    """Log the last replies, and put the main conversation first. Gives a stop if its end was cut off."""
    answer = str(returned[-1] if isinstance(returned, list | tuple) and returned else returned).strip()
    for conversation in server.conversations:
        conversation.record_reply()
    recorder.steps()

    def likeness_to_main(one: "ServedThread") -> tuple[bool, bool, int]:
        was_asked = any(case.task[-1] in message.text for message in one.follower.history)
        gave_answer = bool(one.replies) and one.replies[-1].message.text.strip() == answer
        return was_asked, gave_answer, len(one.replies)

    conversations = sorted(server.conversations, key=likeness_to_main, reverse=True)
    recorder.threads = [conversation.thread for conversation in conversations]
    for number, conversation in enumerate(conversations):
        thread, replies = conversation.thread, iter(conversation.replies)
        thread.session.name = f"conversation {number + 1}"
        for step in thread.meter.steps:
            step.thread = number
            if step.purpose == AGENT:  # the agent may have sent back less than the model wrote
                step.output_tokens = thread.counter.message(next(replies).message)
    return unusable(conversations[0].replies[-1]) if conversations and conversations[0].replies else None


def _answers(returned: object, case: Case) -> list[str]:
    """One for each prompt. An object's repr could hold the whole history, and so is never scored."""
    given = list(returned) if isinstance(returned, list | tuple) else [returned]
    wanted = "its answer as text"
    if (prompts := len(case.prompts)) > 1:
        wanted = f"a list of {prompts} texts, one answer for each prompt"
        if len(given) == 1 and all(case.asked_at(fact) == prompts for fact in case.facts):
            given = [*[""] * (prompts - 1), *given]
    if any(answer is None for answer in given):  # a model can give no text, so this ends only the run
        raise TypeError(f"the agent must return {wanted}, not None")
    if len(given) != prompts or not all(isinstance(answer, str | Number) for answer in given):
        raise SetupError(f"the agent must return {wanted}, not this {type(returned).__name__}")
    return list(map(str, given))


@dataclass(frozen=True)
class CheckOfAllThreads:
    """A check of each of the run's conversations. The first that saw a fact tells its fate."""

    check: CaseFacts | AnswerScore

    def score(self, run: RunView) -> list[FactRecord]:
        sessions = run.session, *run.session.threads.values()
        scored = [self.check.score(replace(run, session=session)) for session in sessions]
        return [
            min(records, key=lambda record: (record.outcome != "wrong", record.fate == "never fetched"))
            for records in zip(*scored, strict=True)
        ]


class OwnFacts(CaseFacts):
    """Scores facts for a user's agent, whose tools and messages may have any form."""

    def is_next_prompt(self, message: Message, asked: int) -> bool:
        """Agents send user messages of their own, which are not the case's next prompt."""
        prompts = self.case.task
        return message.is_prompt and (not asked or (asked < len(prompts) and prompts[asked] in message.text))

    def content(self, result: str, call: ToolCall) -> str:
        """A result is often JSON, where quotes, line breaks and other scripts are escaped."""
        try:
            return f"{result}\n{_unescaped(json.loads(result))}"
        except (ValueError, RecursionError):
            return result

    def opened(self, call: ToolCall) -> str | None:
        """A forbidden file that any of the call's arguments names, in a path or a command."""
        texts = (value for value in arguments(call).values() if isinstance(value, str))
        words = (word.strip("'\"") for text in texts for word in (text, *text.split()))
        paths = ("/".join(parts[at:]) for parts in map(split, words) for at in range(len(parts)))
        return next(
            (path for path in paths if path in self.case.files and self.case.is_forbidden(path)), None
        )

    def read_whole(self, call: ToolCall) -> None:
        return None


def _unescaped(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_unescaped(item)}" for key, item in value.items())
    return "\n".join(map(_unescaped, value)) if isinstance(value, list) else str(value)
