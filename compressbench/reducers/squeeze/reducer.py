"""`Squeeze`, and the work of one squeeze from the first pick to the digest."""

import asyncio
import re
import time
import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from compressbench.blocking import run_blocking
from compressbench.errors import ConfigError, ModelError, SessionError, SetupError
from compressbench.message import Message
from compressbench.models.base import Model, Reply, Request
from compressbench.models.resolve import resolve_model, resolve_setting
from compressbench.models.transport import connections
from compressbench.models.truncation import TruncationCheck
from compressbench.pricing.cache import Split
from compressbench.pricing.prices import Catalogue
from compressbench.reducers.base import Reducer
from compressbench.reducers.cache_aware import CacheState
from compressbench.reducers.context import Context, conversation_of
from compressbench.reducers.squeeze.prompts import (
    Rejected,
    checkpoint,
    digest,
    digest_position,
    digest_prompt,
    is_digest,
    read_summary,
    summary_prompt,
    without_leading_thinking,
)
from compressbench.reducers.squeeze.results import Outcome, Status
from compressbench.reducers.squeeze.spans import Planner, picker_request, read_picks, span_name
from compressbench.session.events import Call, CompactionEnd, CompactionStart
from compressbench.session.session import Session, check_session
from compressbench.session.tokens import TokenCounter
from compressbench.settings import Count, Name, check, describe, settings

_RETRY_GROWTH = 1.25
# A fraction needs a suffix: "60.000" is sixty to some people and sixty thousand to others.
_TARGET = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d{1,15}|\d{1,15}\.\d+(?= ?[km])) ?([km]?)")
_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}


@settings
class Squeeze(Reducer):
    """Replaces old spans of a conversation with summaries, until it fits a budget.

    As a side's reducer it squeezes before any call that is over the budget. A squeeze invalidates the
    provider's prompt cache.

    A summary is rejected if it is cut off, empty or no smaller, lacks its end-state or copies its prompt's
    example, or if the server read under half of the request. A digest that would break a met target is left
    out.

    A squeeze can fall short: the spans that `model` picks are final, and picking the oldest ends after two
    passes with no accepted summary. A reducer then waits for the next prompt, or a quarter more tokens.

    Args:
        model: The conversation's own model, which only picks the spans. Without it, the oldest are picked.
        summarizer: The cheap model that writes the summaries.
        budget_tokens: The size to get under.
        concurrency: Summaries in flight at once.
        max_span_input_tokens: A larger span is split between turns.
        max_summary_tokens: The summarizer's output limit.
        min_span_tokens: A smaller span is left alone.
        max_snap_steps: How many messages a picked edge may move, to keep tool calls with their results.
        reasoning_effort: The summarizer's, such as `"low"`.

    Examples:
        >>> session = cb.read_session("fixtures/logs/upgrade-queue-client.jsonl")
        >>> cb.Squeeze(budget_tokens=8_000).status(session).missing
        ('a summarizer',)
    """

    version = 3
    model: str | Model | None = None
    summarizer: str | Model | None = None
    budget_tokens: Count | None = None
    concurrency: Count = 5
    max_span_input_tokens: Count = 30_000
    max_summary_tokens: Count = 2_048
    min_span_tokens: Count = 200
    max_snap_steps: Count = 5
    reasoning_effort: Name | None = None

    def __post_init__(self) -> None:
        if self.min_span_tokens > self.max_span_input_tokens:
            raise ConfigError("min_span_tokens must not be above max_span_input_tokens")
        self.models()

    def status(self, session: Session, target: int | str | None = None) -> Status:
        """How the session stands against the budget, or a one-off target. Changes and calls nothing."""
        budget = self._target(target)
        missing = self._unset(budget)
        for model in self.models():
            try:
                model.check()
            except SetupError as error:
                missing.append(str(error))
        return Status(
            messages=len(check_session(session).surface),
            tokens=Context(session).tokens(),
            budget_tokens=budget,
            summarizer=_label(self.summarizer),
            picker=_label(self.model),
            missing=tuple(dict.fromkeys(missing)),
            **self._cache(session, budget),
        )

    def _cache(self, session: Session, budget: int | None) -> dict[str, Any]:
        """Whether the last call's cache still lives, and when a squeeze of the oldest part would pay back."""
        if not (calls := session.calls) or calls[-1].time is None:
            return {}
        idle, context = max(0.0, time.time() - calls[-1].time), Context(session)
        conversation = conversation_of(context)
        for call in calls:
            conversation.learn_ttl(call.usage, call.model)
        cache = CacheState.after(idle, context, calls[-1].model, conversation.learned_ttl)
        history = context.counter.messages(m for m in context.messages if m.role != "system")
        freed = min(history, context.tokens() - budget) if budget else 0
        # The summarizer reads what goes, at its own prices, or else at the conversation's.
        tariff = cache.tariff
        if cache.is_listed and (summarizer := _label(self.summarizer)):
            tariff = Catalogue().tariff(summarizer, main=False) or tariff
        fee = tariff.cost(Split(0, 0, freed), freed // 10)
        return {
            "warm_seconds": cache.ttl - idle if cache.sent else 0.0,
            "payback_calls": cache.payback(0, freed, fee) if freed > 0 else None,
        }

    def apply(self, session: Session, target: int | str | None = None) -> Outcome:
        """Squeeze toward the budget, or a one-off target such as `60000` or `"60k"`.

        It appends to the session, and does nothing when that is under the target. If an error or an
        interrupt ends it early, the summaries that were accepted by then stay.

        It refuses while an agent or another squeeze is running on the session, or a compaction is open.
        """
        return run_blocking(self.aapply(session, target))

    async def aapply(self, session: Session, target: int | str | None = None) -> Outcome:
        """The awaitable form of `apply`."""
        with check_session(session).hold("a squeeze"):
            return await self._job(Context(session, self), self._target(target)).run()

    async def reduce(self, context: Context) -> Sequence[Message]:
        session = context.session
        at_prompt = bool(context.messages) and context.messages[-1].is_prompt
        if at_prompt or context.tokens() > context.state.get("retry_above", 0):
            outcome = await self._job(context, self.budget_tokens).run()
            # One that paid and fell short would do so again at each call, so it waits for more to work on.
            fell_short = (outcome.calls or outcome.failures) and not outcome.target_met
            context.state.clear()
            if fell_short:
                context.state["retry_above"] = outcome.tokens_after * _RETRY_GROWTH
        return session.messages

    @property
    def label(self) -> str:
        # Reports hold this, and a model's label has no address or path in it.
        return describe(self, model=_label(self.model), summarizer=_label(self.summarizer))

    def models(self) -> Sequence[Model]:
        given = {"model": self.model, "summarizer": self.summarizer}
        return [resolve_setting(name, spec) for name, spec in given.items() if spec is not None]

    def check(self) -> None:
        if unset := self._unset(self.budget_tokens):
            raise ConfigError(f"Squeeze needs {' and '.join(unset)}")
        super().check()

    def _job(self, context: Context, target: int | None) -> "SqueezeJob":
        if target is None:
            raise ConfigError("Squeeze needs a budget: set budget_tokens, or give a target such as '60k'")
        return SqueezeJob(self, context, target)

    def _target(self, target: int | str | None) -> int | None:
        if target is None:
            return self.budget_tokens
        if isinstance(target, str):
            match = _TARGET.fullmatch(target.strip().lower())
            tokens = Decimal(re.sub("[,_ ]", "", match[1])) * _SCALES[match[2]] if match else 0
            if tokens < 1 or tokens % 1:
                raise ConfigError(f"target must be a number of tokens, such as 60000 or 60k, not {target!r}")
            return int(tokens)
        return int(check("target", Count, target))

    def _unset(self, budget: int | None) -> list[str]:
        needs = {"a summarizer": self.summarizer, "a budget (budget_tokens)": budget}
        return [need for need, value in needs.items() if value is None]


def _label(model: str | Model | None) -> str | None:
    return None if model is None else resolve_model(model).label


_BY = "Squeeze"
_IDLE = (
    "a request was over the budget with nothing to summarize, since the system prompt, the latest prompt and "
    "the latest turn stay, and the rest was under min_span_tokens"
)
_MOST_DIGEST_TOKENS = 512
# One bad span must not block those after it, and a bad summarizer must not be paid for the whole history.
_MOST_FRUITLESS_PASSES = 2


class SqueezeJob:
    """Works on `context.session`, whose holder has made sure that nothing else does."""

    def __init__(self, squeeze: "Squeeze", context: Context, target: int) -> None:
        self._squeeze, self._context, self._session, self._target = squeeze, context, context.session, target
        self._digest_tokens = min(_MOST_DIGEST_TOKENS, target // 10)
        self._before = self._tokens()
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
            tokens_after=self._tokens(),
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
        if self._tokens() > self._target:
            self._context.warn("a squeeze ended over its budget" if self._spans or self._failures else _IDLE)

    def _tokens(self) -> int:
        self._context.messages = self._session.messages
        return self._context.tokens()

    def _excess(self) -> int:
        return self._tokens() + self._digest_tokens - self._target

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
                if self._tokens() > self._target:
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
                self._fail(f"the summary of {span_name(span)}", "a summary", answer)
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
        messages, counter, size = self._session.messages, self._context.counter, self._tokens()
        prompt = digest_prompt(messages, counter, self._squeeze.max_span_input_tokens, self._digest_tokens)
        try:
            note = digest(await self._write(prompt, "digest"))
            most = self._target if size <= self._target else self._before - 1
            if size + counter.message(note) > most:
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
        if reply.finish == "length":
            raise Rejected("it was cut off at max_summary_tokens")
        if reply.finish == "refused":
            raise Rejected("it was withheld")
        if TruncationCheck(TokenCounter()).evidence(request, reply.usage):
            raise Rejected("the server read only part of the request; lower max_span_input_tokens")
        if not (text := without_leading_thinking(reply.message.text)):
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
