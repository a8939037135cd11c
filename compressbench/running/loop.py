"""The agent loop: reduce, call the model, run its tools, and again."""

import asyncio
import time
from dataclasses import replace

from compressbench.context.counter import TokenCounter
from compressbench.context.estimators import PieceEstimator
from compressbench.context.events import Call, OfferTools
from compressbench.context.message import Message, Tool
from compressbench.models.base import Model, Request
from compressbench.reducers.context import Context
from compressbench.running.episode import Episode, Trial
from compressbench.running.halt import Halt
from compressbench.running.meter import Meter
from compressbench.running.truncation import TruncationCheck
from compressbench.scenarios.workspace import Workspace


class AgentLoop:
    """Plays one run. `meter` follows its session, and names the conversation's model.

    A `nonce` goes at the very front of each request, so that no other run has warmed the cache for it.
    """

    def __init__(
        self,
        trial: Trial,
        episode: Episode,
        model: Model,
        meter: Meter,
        *,
        turnstile: asyncio.Lock | None = None,
        through_proxy: bool = False,
        nonce: str = "",
    ) -> None:
        self._trial, self._episode, self._meter, self._nonce = trial, episode, meter, nonce
        self._model = model.for_case(trial.case)
        self._session = episode.session
        self._context = Context(self._session, trial.counter, turnstile=turnstile, before_call=self._check)
        self._workspace = Workspace(trial.case, self._context.stash)
        # The user's estimator may be on any scale, and a proxy is meant to send less than it got.
        calibrated = isinstance(trial.counter.estimator, PieceEstimator)
        self._truncation = (
            None if through_proxy else TruncationCheck(trial.counter if calibrated else TokenCounter())
        )
        self._started = time.perf_counter()

    async def play(self) -> None:
        case, session = self._trial.case, self._session
        try:
            with session.hold("the agent"):
                session.record(OfferTools(self._tools()))
                if system := self._nonce + case.system:
                    session.append(Message("system", system))
                for prompt in case.prompts:
                    session.append(Message("user", prompt))
                    while await self._turn():
                        pass
        finally:
            self._episode.waited += self._context.waited
            self._episode.notes += self._context.notes
            self._episode.reducer_seconds = self._context.seconds if self._trial.reducer else None

    def _tools(self) -> tuple[Tool, ...]:
        first, *others = self._workspace.tools
        return replace(first, description=self._nonce + first.description), *others

    async def _turn(self) -> bool:
        """Whether the model wants to go on with this prompt."""
        self._check()
        if self._trial.reducer:
            await self._context.prepare_call(self._trial.reducer)
            self._check()
        message = await self._ask()
        allowed = self._trial.budget.tool_calls - self._meter.tool_calls
        for call in message.tool_calls[:allowed]:
            self._session.append(await self._workspace.run(call))
        return bool(message.tool_calls)

    async def _ask(self) -> Message:
        session, episode = self._session, self._episode
        request = Request(session.messages, session.tools)
        started = time.perf_counter()
        reply = await self._model.complete(request)
        seconds = time.perf_counter() - started - reply.waited
        session.record(Call(model=self._meter.model, usage=reply.usage, seconds=seconds))
        session.append(reply.message)
        episode.waited += reply.waited
        episode.retries += reply.retries
        episode.sent |= reply.sent
        episode.notes += reply.notes
        if self._truncation and (evidence := self._truncation.evidence(request, reply.usage)):
            raise Halt("truncated", evidence)
        if reply.finish == "length":
            raise Halt("truncated", "the reply was cut off at the output limit; raise the model's max_tokens")
        if reply.finish == "refused":
            raise Halt("error", "the provider withheld the reply")
        return reply.message

    def _check(self) -> None:
        meter = self._meter
        meter.read(self._session)
        self._trial.before_call()
        seconds = time.perf_counter() - self._started - self._episode.waited - self._context.waited
        if reason := self._trial.budget.reached(
            input_tokens=meter.input_tokens, turns=meter.turns, tool_calls=meter.tool_calls, seconds=seconds
        ):
            raise Halt("budget-stopped", reason)
