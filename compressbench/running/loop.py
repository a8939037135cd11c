"""The agent loop: reduce, call the model, run its tools, and again."""

import asyncio
from dataclasses import replace

from compressbench.engine.meter import Meter
from compressbench.message import Message
from compressbench.models.base import Model, Request
from compressbench.running.episode import Episode, Trial
from compressbench.running.referee import Referee
from compressbench.scenarios.workspace import Workspace
from compressbench.session.events import OfferTools


async def play(
    trial: Trial,
    episode: Episode,
    model: Model,
    meter: Meter,
    *,
    turnstile: asyncio.Lock | None = None,
    through_proxy: bool = False,
    nonce: str = "",
) -> None:
    """Play one run into `episode`. `meter` follows its session, and names the conversation's model.

    A `nonce` goes at the very front of each request, so that no other run has warmed the cache for it.
    """
    case, session, model = trial.case, episode.session, model.for_case(trial.case)
    referee = Referee(trial, episode, meter, turnstile=turnstile, through_proxy=through_proxy)
    workspace = Workspace(case, referee.context.stash)

    async def turn() -> bool:
        """Whether the model wants to go on with this prompt."""
        referee.check()
        if trial.reducer:
            await referee.context.prepare_call(trial.reducer)
            referee.check()
        request = Request(session.messages, session.tools)
        call, reply = await referee.ask(model, request)
        session.record(call)
        session.append(reply.message)
        if halt := referee.objection(request, reply):
            raise halt
        for tool_call in reply.message.tool_calls[: trial.budget.tool_calls - meter.tool_calls]:
            session.append(await workspace.run(tool_call))
        return bool(reply.message.tool_calls)

    first, *others = workspace.tools
    session.record(OfferTools((replace(first, description=nonce + first.description), *others)))
    if system := nonce + case.system:
        session.append(Message("system", system))
    try:
        with session.hold("the agent"):
            for prompt in case.prompts:
                session.append(Message("user", prompt))
                while await turn():
                    pass
    finally:
        referee.close()
        episode.reducer_seconds = referee.context.seconds if trial.reducer else None
