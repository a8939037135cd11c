"""One run inside the runtime: it drives the agent, and asks here for each model call."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from compressbench.context.counter import TokenCounter
from compressbench.context.events import CompactionEnd
from compressbench.context.message import Message
from compressbench.context.openai_form import tool_from_openai
from compressbench.dsh.forms import blocks, from_dsh, usage_to_dsh
from compressbench.dsh.runtime import ENDED, Runtime, RuntimeFault
from compressbench.dsh.transcript import Transcript
from compressbench.errors import ContextOverflowError, ModelError, SetupError
from compressbench.models.base import Model, Reply, Request
from compressbench.models.truncation import TruncationCheck
from compressbench.running.episode import Episode, Trial
from compressbench.running.halt import Halt
from compressbench.running.meter import Meter
from compressbench.running.referee import Referee
from compressbench.running.scrub import scrub

_SESSION = "run"
_GRACE_SECONDS = 10  # for the runtime to log an answer that came just as the time ran out


class HostedRun:
    """Give `listen` to the runtime, start that, then `play`."""

    def __init__(self, trial: Trial, episode: Episode, model: Model) -> None:
        self._trial, self._episode, self._model = trial, episode, model
        self._transcript = Transcript(episode.session)
        self._referee = Referee(trial, episode, Meter(trial.counter, model.label))
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
        self._natives: dict[int, Mapping[str, Any] | None] = {}
        self._failure: ModelError | None = None

    def listen(self, method: str, params: Any) -> None:
        with suppress(RuntimeError):  # the study has ended, and its loop with it
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, (method, params))

    async def play(self, runtime: Runtime) -> None:
        episode = self._episode
        try:
            for prompt in self._trial.case.prompts:
                content = [{"type": "text", "text": prompt}]
                async with self._patience():
                    await runtime.request("session/prompt", sessionId=_SESSION, contentBlocks=content)
                await self._serve_turn(runtime)
        except TimeoutError:
            reason = f"the runtime was still busy at the budget of seconds={self._trial.budget.seconds:g}"
            raise Halt("budget-stopped", reason) from None
        finally:
            self._transcript.update(last=True)
            self._referee.close()
            if any(isinstance(event, CompactionEnd) and event.error for event in episode.session.log):
                episode.notes.append("a summary was not accepted, so the history stayed as it was")

    async def _serve_turn(self, runtime: Runtime) -> None:
        ending = None
        while True:
            async with self._patience():
                method, params = await self._inbox.get()
            if method == ENDED:
                raise params
            if method == "call":
                reply = await self._serve_call(params)
                async with self._patience():
                    await runtime.ask("reply", call=params["call"], reply=reply)
            elif method == "result":
                self._transcript.add_result(params)
            elif method == "session.event" and params["sessionId"] == _SESSION:
                self._transcript.add_event(event := params["event"])
                ending = event["data"]["reason"] if event["type"] == "turn/end" else ending
            elif (
                method == "session.status" and params == {"sessionId": _SESSION, "status": "idle"} and ending
            ):
                break
        if ending["kind"] != "completed":
            cause = scrub(ending.get("error", {}).get("message", ending["kind"]), runtime.secrets)
            raise self._failure or RuntimeFault(f"DeepSeek Harness ended the turn: {cause}")

    async def _serve_call(self, call: Mapping[str, Any]) -> dict[str, Any]:
        self._transcript.update()
        self._referee.check()
        request = self._request(call)
        by_agent = self._transcript.awaits_reply and bool(request.tools) and not call.get("purpose")
        purpose = "summary" if call.get("purpose") == "compaction" else "reducer"
        try:
            reply = await (self._ask(request) if by_agent else self._ask_for_reducer(request, purpose))
        except SetupError:
            raise
        except ModelError as error:  # the runtime may recover, as by compacting after an overflow
            self._failure = error
            code = "CONTEXT_WINDOW_EXCEEDED" if isinstance(error, ContextOverflowError) else "MODEL_ERROR"
            return {"reason": {"kind": "error", "failure": {"code": code, "message": str(error)}}}
        self._failure, self._natives[call["call"]] = None, reply.message.native
        kind = (
            "max-tokens" if reply.finish != "stop" else "tool-calls" if reply.message.tool_calls else "stop"
        )
        return {
            "blocks": blocks(reply.message),
            "usage": usage_to_dsh(reply.usage),
            "reason": {"kind": kind},
            "replayState": {"response": call["call"]},
        }

    def _request(self, call: Mapping[str, Any]) -> Request:
        messages = [Message("system", call["system"])] if call.get("system") else []
        for data in call["messages"]:
            if message := from_dsh(data):
                # What a provider wants back, such as signed reasoning, stays here under its call's number.
                number = data.get("source", {}).get("replayState", {}).get("response")
                messages.append(replace(message, native=self._natives.get(number)))
        return Request(messages, tuple(map(tool_from_openai, call.get("tools", ()))), call.get("maxTokens"))

    async def _ask(self, request: Request) -> Reply:
        call, reply = await self._referee.ask(self._model, request)
        with self._transcript.showing(request):
            self._episode.session.record(call)
        if halt := self._referee.objection(request, reply):
            self._episode.session.append(reply.message)  # it is paid for, though the runtime never logs it
            raise halt
        return reply

    async def _ask_for_reducer(self, request: Request, purpose: str) -> Reply:
        reply = await self._referee.context.ask(self._model, request, purpose=purpose)
        if evidence := TruncationCheck(TokenCounter()).evidence(request, reply.usage):
            raise Halt("truncated", evidence)
        return reply

    def _patience(self) -> asyncio.Timeout:
        return asyncio.timeout(max(self._trial.budget.seconds - self._referee.seconds, _GRACE_SECONDS))
