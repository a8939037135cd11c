"""Replays one session, with its subagent threads, on every side."""

import asyncio
import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from compressbench.engine.meter import NOTHING_HIDDEN, Hidden, Meter
from compressbench.engine.records import FactRecord, Run
from compressbench.engine.side import Side
from compressbench.errors import FileError
from compressbench.fingerprint import fingerprint
from compressbench.logs.read import LogSource
from compressbench.message import Usage
from compressbench.reducers.context import Context
from compressbench.running.crew import Crew, Keep, Remark
from compressbench.running.halt import recording_failure
from compressbench.running.replay.hidden import hidden_input
from compressbench.running.replay.mirror import Mirror
from compressbench.running.replay.uses import Use, Uses
from compressbench.running.replay.values import written
from compressbench.scrub import scrub
from compressbench.session.events import AGENT, Append, Call, OfferTools, Replace
from compressbench.session.session import Session
from compressbench.session.tokens import Estimator, TokenCounter

_CALLS_BETWEEN_PAUSES = 256


@dataclass(frozen=True)
class _Thread:
    name: str
    session: Session
    uses: Uses
    hidden: Hidden | None

    @cached_property
    def reduced_calls(self) -> list[Call]:
        """The replies are the recorded ones, but no provider ever counted a reduced side's input."""
        return [
            replace(call, usage=Usage(output_tokens=call.usage.output_tokens)) for call in self.session.calls
        ]


@dataclass(frozen=True, kw_only=True)
class ReplayPair:
    source: LogSource | Session
    repetition: int
    sides: tuple[Side, ...]
    estimator: Estimator
    transcripts: bool
    secrets: tuple[str, ...]

    async def play(self, crew: Crew, keep: Keep) -> None:
        name = scrub(self.source.name)
        counter = TokenCounter(self.estimator)
        try:
            with _collector_paused():
                session = self.source if isinstance(self.source, Session) else self.source.read()
                threads = [
                    _Thread(thread_name, thread, Uses(thread), hidden_input(thread, counter))
                    for thread_name, thread in [("", session), *session.threads.items()]
                    if thread.calls
                ]
        except FileError as error:
            keep(Remark(name, scrub(str(error)), skipped=True))
            return
        if not threads:
            keep(Remark(name, "it holds no model call.", skipped=True))
            return
        for note in dict.fromkeys(
            note for part in (session, *session.threads.values()) for note in part.notes
        ):
            keep(Remark(name, scrub(note)))
        if any(thread.hidden is None for thread in threads):
            unsized = "The log omits its system prompt or tool schemas and has no usage to size them by"
            keep(Remark(name, f"{unsized}, so its savings are overstated."))
        case = _identity(threads[0].session)
        for position, side in enumerate(self.sides):
            run = Run(
                side=side.name,
                repetition=self.repetition,
                seed=None,
                position=position,
                case=case,
                log=name,
                status="completed",
            )
            try:
                with recording_failure(run, self.secrets):
                    await self._replay(threads, side, run, counter, crew)
            finally:
                keep(run)

    async def _replay(
        self, threads: list[_Thread], side: Side, run: Run, counter: TokenCounter, crew: Crew
    ) -> None:
        facts: list[FactRecord] = []
        mirrors: list[Session] = []
        for number, thread in enumerate(threads):
            mirror = Mirror(thread.session, thread.uses)
            context = Context(mirror.session, counter, turnstile=crew.turnstile)
            model = next((call.model for call in thread.session.calls if call.model), None)
            meter = Meter(counter, model, thread=number, hidden=thread.hidden or NOTHING_HIDDEN)
            try:
                facts += await _replay_thread(thread, side, mirror, context)
            finally:
                meter.read(mirror.session)
                run.steps += meter.steps
                run.notes += (scrub(note, self.secrets) for note in context.notes if note not in run.notes)
            _trust_recorded_hits(meter, thread)
            if side.reducer:
                run.reducer_seconds = (run.reducer_seconds or 0.0) + context.seconds
            mirrors.append(mirror.session)
        numbers: Counter[str] = Counter()
        for fact in facts:
            numbers[fact.kind] += 1
            fact.fact = f"{fact.kind} {numbers[fact.kind]}"
        run.facts = facts
        if self.transcripts:
            from compressbench.session.session import session_to_data

            mirrors[0].threads = {
                thread.name: mirror for thread, mirror in zip(threads[1:], mirrors[1:], strict=True)
            }
            run.transcript = session_to_data(mirrors[0])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading a long log makes many objects that all stay, and each collection would walk them again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _identity(thread: Session) -> str:
    """With times, the opening is enough, and a log is then still the same session after it has grown."""
    began = thread.calls[0].time
    return fingerprint(began, [written(m) for m in (thread.nodes if began is None else thread.nodes[:2])])


async def _replay_thread(thread: _Thread, side: Side, mirror: Mirror, context: Context) -> list[FactRecord]:
    facts: dict[str, FactRecord] = {}
    turn = 0
    for event in thread.session.log:
        if isinstance(event, Append):
            mirror.append(event)
        elif isinstance(event, Replace):
            mirror.replace(event)
        elif isinstance(event, Call) and event.purpose == AGENT:
            turn += 1
            if side.reducer:
                await context.prepare_call(side.reducer)
                mirror.note_reductions(turn)
                event = thread.reduced_calls[turn - 1]
            mirror.session.record(event)
            for use in thread.uses.at[turn - 1]:
                _score(use, mirror, facts)
            if turn % _CALLS_BETWEEN_PAUSES == 1:
                await asyncio.sleep(0)  # a cancellation needs its chance
        elif isinstance(event, Call | OfferTools):
            mirror.session.record(event)
    return list(facts.values())


def _score(use: Use, mirror: Mirror, facts: dict[str, FactRecord]) -> None:
    value = use.value
    if (fact := facts.get(value.text)) is None:
        fact = facts[value.text] = FactRecord(
            fact="", kind=value.kind, value=value.text, outcome="correct", fate="kept", depth=value.depth
        )
    if fact.outcome == "correct" and not mirror.holds(use):
        fact.outcome, fact.fate, fact.removed_at = "missing", "removed", mirror.removed_at(use)


def _trust_recorded_hits(meter: Meter, thread: _Thread) -> None:
    """Where the log shows that the cache outlived a pause, as a one-hour entry does, it did on every side."""
    turns = (step for step in meter.steps if step.purpose == AGENT)
    last_input = 0
    for step, call in zip(turns, thread.session.calls, strict=True):
        if (call.usage.cache_read_tokens or 0) > max(step.hidden_tokens, 0.9 * last_input):
            step.idle_seconds = None
        last_input = call.usage.input_tokens or 0
