"""One squeeze, from the first pick to the digest."""

import asyncio
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from compressbench.context.counter import TokenCounter
from compressbench.context.events import Call, CompactionEnd, CompactionStart
from compressbench.context.message import Message
from compressbench.errors import ConfigError, ModelError, SessionError, SetupError
from compressbench.models.base import Model, Reply, Request
from compressbench.models.resolve import resolve_model
from compressbench.models.transport import connections
from compressbench.models.truncation import TruncationCheck
from compressbench.reducers.context import Context
from compressbench.reducers.squeeze.digest import digest, digest_position, digest_prompt, is_digest
from compressbench.reducers.squeeze.picker import picker_request, read_picks
from compressbench.reducers.squeeze.results import Outcome
from compressbench.reducers.squeeze.spans import Planner, name
from compressbench.reducers.squeeze.summary import (
    Rejected,
    checkpoint,
    read_summary,
    summary_prompt,
    without_thinking,
)

if TYPE_CHECKING:
    from compressbench.reducers.squeeze.reducer import Squeeze

_BY = "Squeeze"
_MOST_DIGEST_TOKENS = 512
# One bad span must not block those after it, and a bad summarizer must not be paid for the whole history.
_MOST_FRUITLESS_PASSES = 2


class Job:
    """Works on `context.session`, whose holder has made sure that nothing else does."""

    def __init__(self, squeeze: "Squeeze", context: Context, target: int) -> None:
        self._squeeze, self._context, self._session, self._target = squeeze, context, context.session, target
        self._digest_tokens = min(_MOST_DIGEST_TOKENS, target // 10)
        self._before = context.tokens()
        self._spans = self._shadowed = 0
        self._adjustments: list[str] = []
        self._failures: list[str] = []
        self._spared: set[int] = set()  # the nodes of failed spans: one squeeze pays for each only once

    async def run(self) -> Outcome:
        session, first_event = self._session, len(self._session.log)
        if session.open_compactions:
            raise SessionError("another compaction is open on this session; try again when it has ended")
        if self._before > self._target:
            await self._work()
        return Outcome(
            target=self._target,
            tokens_before=self._before,
            tokens_after=self._context.tokens(),
            spans=self._spans,
            shadowed_tokens=self._shadowed,
            adjustments=tuple(self._adjustments),
            failures=tuple(self._failures),
            calls=tuple(event for event in session.log[first_event:] if isinstance(event, Call)),
        )

    async def _work(self) -> None:
        if self._squeeze.summarizer is None:
            raise ConfigError("Squeeze needs a summarizer, such as summarizer='deepseek:deepseek-flash'")
        for model in self._squeeze.models():
            model.check()
        self._summarizer = resolve_model(self._squeeze.summarizer)
        self._session.end_round()
        try:
            async with connections():
                if picked := await self._picks():
                    await self._squeeze_spans(picked)
                else:
                    await self._squeeze_oldest()
                if self._spans:
                    await self._add_digest()
        finally:
            self._session.end_round()
        if self._context.tokens() > self._target:
            self._context.warn("a squeeze ended over its budget")

    def _excess(self) -> int:
        return self._context.tokens() + self._digest_tokens - self._target

    def _planner(self) -> Planner:
        return Planner(self._session.messages, self._context.counter, self._squeeze)

    async def _picks(self) -> list[range]:
        if self._squeeze.model is None:
            return []
        planner = self._planner()
        if len(planner.protected) == len(planner.messages):
            return []
        cap = self._squeeze.max_span_input_tokens
        request = picker_request(planner, self._context.counter, self._excess(), cap)
        try:
            picks, faults = read_picks(await self._ask(resolve_model(self._squeeze.model), request, "picker"))
        except Rejected as rejection:
            picks, faults = [], [f"the picker gave no answer: {_explained(rejection)}"]
        spans = planner.picked(picks)
        self._failures += faults
        self._adjustments += planner.notes
        if not spans:
            self._adjustments.append(note := "the picker chose no usable span, so the rule picked the oldest")
            self._context.warn(note)
        return spans

    async def _squeeze_oldest(self) -> None:
        """Pick again until the digest has room too. An accepted summary leaves less to pick, so this ends."""
        fruitless = 0
        while self._excess() > 0 and fruitless < _MOST_FRUITLESS_PASSES:
            planner, accepted = self._planner(), self._spans
            spared = {at for at, node in enumerate(self._session.surface) if node in self._spared}
            if not (spans := planner.oldest(self._excess(), spared)):
                if self._context.tokens() > self._target:
                    self._adjustments.append("what is left is protected, failed or is under min_span_tokens")
                return
            self._adjustments += planner.notes
            await self._squeeze_spans(spans)
            fruitless += self._spans == accepted

    async def _squeeze_spans(self, spans: list[range]) -> None:
        """Whatever ends this early, what was paid for is committed and no task is left running."""
        messages, waiting = self._session.messages, iter(spans)
        answers: dict[range, str | Rejected] = {}
        stops: list[BaseException] = []

        async def work() -> None:
            try:
                while not stops and (span := next(waiting, None)):
                    answers[span] = await self._summarize(messages[span.start : span.stop])
            except asyncio.CancelledError:
                raise
            except BaseException as stop:  # the calls in flight are paid for, so let them finish
                stops.append(stop)

        try:
            workers = [work() for _ in spans[: self._squeeze.concurrency]]
            stops += filter(None, await asyncio.gather(*workers, return_exceptions=True))
        finally:
            self._commit([(span, answers[span]) for span in spans if span in answers], messages)
        if stops:
            raise stops[0]

    async def _summarize(self, span: Sequence[Message]) -> str | Rejected:
        counter = self._context.counter
        span = [message for message in span if not is_digest(message)]
        tokens = counter.messages(span)
        try:
            prompt = summary_prompt(span, min(self._squeeze.max_summary_tokens, tokens // 3))
            summary = read_summary(await self._write(prompt, "summary"), span)
            if counter.message(checkpoint(summary)) >= tokens:
                raise Rejected("it is not smaller than its span")
        except Rejected as rejection:
            return rejection
        return summary

    def _commit(self, answers: list[tuple[range, str | Rejected]], messages: list[Message]) -> None:
        session, nodes, shift = self._session, self._session.surface.copy(), 0
        for span, answer in answers:
            if isinstance(answer, Rejected):
                bracket = uuid.uuid4().hex
                session.record(CompactionStart(bracket))
                session.record(CompactionEnd(bracket, str(answer)))
                self._spared.update(nodes[span.start : span.stop])
                self._fail(f"the summary of {name(span)}", "a summary", answer)
                continue
            start, stop, model = span.start - shift, span.stop - shift, self._summarizer.label
            session.compact(start, stop, checkpoint(answer), summary=answer, by=_BY, model=model)
            shift += len(span) - 1
            self._spans += 1
            self._shadowed += self._context.counter.messages(messages[span.start : span.stop])
        if self._spans:  # an older digest would outrank summaries of work that came after it
            for at, message in reversed(list(enumerate(session.messages))):
                if is_digest(message):
                    session.replace(at, at + 1, [], by=_BY)

    async def _add_digest(self) -> None:
        messages, counter, size = self._session.messages, self._context.counter, self._context.tokens()
        prompt = digest_prompt(messages, counter, self._squeeze.max_span_input_tokens, self._digest_tokens)
        try:
            note = digest(await self._write(prompt, "digest"))
            if size + counter.message(note) > (self._target if size <= self._target else self._before - 1):
                raise Rejected("it is too long for the room that the squeeze made")
        except Rejected as rejection:
            self._fail("the digest", "a digest", rejection)
        else:
            at = digest_position(messages)
            self._session.replace(at, at, [note], by=_BY)

    async def _write(self, prompt: list[Message], purpose: str) -> str:
        """The summarizer's whole, non-empty answer to all of the prompt."""
        request = Request(prompt, (), self._squeeze.max_summary_tokens, self._squeeze.reasoning_effort)
        reply = await self._ask(self._summarizer, request, purpose)
        if reply.finish != "stop":
            raise Rejected(
                "it was cut off at max_summary_tokens" if reply.finish == "length" else "it was withheld"
            )
        if TruncationCheck(TokenCounter()).evidence(request, reply.usage):
            raise Rejected("the server read only part of the request; lower max_span_input_tokens")
        if not (text := without_thinking(reply.message.text)):
            raise Rejected("it is empty")
        return text

    async def _ask(self, model: Model, request: Request, purpose: str) -> Reply:
        try:
            return await self._context.ask(model, request, purpose=purpose)
        except SetupError:
            raise
        except ModelError as error:
            raise Rejected(f"the call failed with {type(error).__name__}") from error

    def _fail(self, which: str, kind: str, rejection: Rejected) -> None:
        self._failures.append(f"{which} was not accepted: {_explained(rejection)}")
        self._context.warn(f"{kind} was not accepted: {rejection}")


def _explained(rejection: Rejected) -> str:
    """With the server's own words, which may quote the conversation and so stay out of reports."""
    return f"{rejection}: {rejection.__cause__}" if rejection.__cause__ else str(rejection)
