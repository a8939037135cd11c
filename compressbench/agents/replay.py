"""A recorded log as the agent: it makes the same calls again, with a side's reducer at work before each."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compressbench.agents.used_values import UsedValues, written
from compressbench.engine.meter import NOTHING_HIDDEN, RECORDED, Hidden, Meter
from compressbench.engine.pair import Agent, LogNote, Task
from compressbench.engine.recorder import Recorder, Thread
from compressbench.engine.side import Side
from compressbench.errors import ConfigError, FileError
from compressbench.fingerprint import fingerprint
from compressbench.logs.read import LogSource
from compressbench.message import Usage
from compressbench.scrub import scrub
from compressbench.session.edits import Edit, is_rewording
from compressbench.session.events import AGENT, Append, Call, OfferTools, Replace
from compressbench.session.session import Moment, Session
from compressbench.session.tokens import TokenCounter

_CALLS_BETWEEN_PAUSES = 256
_UNSIZED = (
    "The log omits its system prompt or tool schemas and has no usage to size them by, so its savings are "
    "overstated."
)


@dataclass(frozen=True)
class RecordedThread:
    name: str
    session: Session
    hidden: Hidden | None


async def load_log(source: LogSource | Session, counter: TokenCounter) -> Task | LogNote:
    """One session with its subagents' threads, or why it is skipped."""
    name = scrub(source.name)
    try:
        session = source if isinstance(source, Session) else source.read()
    except FileError as error:
        return LogNote(name, scrub(str(error)), skipped=True)
    parts = [(session.name, session), *session.threads.items()]
    threads = [RecordedThread(key, part, hidden_input(part, counter)) for key, part in parts if part.calls]
    if not threads:
        return LogNote(name, "it holds no model call.", skipped=True)
    notes = [scrub(note) for note in dict.fromkeys(note for _, part in parts for note in part.notes)]
    notes += [_UNSIZED] if any(thread.hidden is None for thread in threads) else []
    return Task(
        work=threads,
        id=_fingerprint(threads[0].session),
        name=name,
        log=name,
        checks=[UsedValues([thread.session for thread in threads])],
        notes=[LogNote(name, note) for note in notes],
    )


def _fingerprint(thread: Session) -> str:
    """With times, the opening is enough, and a log is then still the same session after it has grown."""
    began = thread.calls[0].time
    return fingerprint(began, [written(m) for m in (thread.nodes if began is None else thread.nodes[:2])])


class Replay(Agent[Sequence[RecordedThread]]):
    def check(self, side: Side) -> None:
        if side.model is not None:
            raise ConfigError(
                f"side {side.name!r} has a model, and replay calls none; use compare for a proxy"
            )
        super().check(side)

    async def run(self, task: Sequence[RecordedThread], recorder: Recorder) -> None:
        for recorded in task:
            thread = recorder.thread(
                Session(name=recorded.name, format=recorded.session.format),
                label=next((call.model for call in recorded.session.calls if call.model), None),
                hidden=recorded.hidden or NOTHING_HIDDEN,
            )
            await _replay(recorded.session, thread, recorder)
            _trust_recorded_hits(thread.meter, recorded.session)


async def _replay(recorded: Session, thread: Thread, recorder: Recorder) -> None:
    copy = _Copy(recorded, thread.session)
    for moment in recorded.timeline():
        if call := moment.call:
            await recorder.reduce(thread)
            if recorder.reducer:  # the reply is the recorded one, but no provider ever counted this input
                call = replace(call, usage=Usage(output_tokens=call.usage.output_tokens))
            thread.session.record(call)
            if moment.turn % _CALLS_BETWEEN_PAUSES == 1:
                await asyncio.sleep(0)  # a cancellation needs its chance
        elif isinstance(event := moment.event, Append):
            copy.append(event, moment.added[0])
        elif isinstance(event, Replace):
            copy.replace(event, moment)
        elif isinstance(event, Call | OfferTools):
            thread.session.record(event)


class _Copy:
    """A side's copy of a recorded thread. It knows which recorded nodes each of its own stands for."""

    def __init__(self, recorded: Session, session: Session) -> None:
        self._recorded, self._session = recorded, session
        self._covers: dict[int, frozenset[int]] = {}
        self._checkpoints_read = 0

    def append(self, event: Append, original: int) -> None:
        self._covers[len(self._session.nodes)] = frozenset([original])
        self._session.record(event)

    def replace(self, event: Replace, moment: Moment) -> None:
        """Make the log's own compaction here too, on whatever the reducer has left of its span."""
        session = self._session
        for made in session.checkpoints[self._checkpoints_read :]:
            cover = frozenset[int]().union(*(self._covers.pop(node) for node in made.shadowed))
            self._covers |= dict.fromkeys(made.replacement, cover)
        self._checkpoints_read = len(session.checkpoints)
        shadowed, earlier = set(moment.removed), set(moment.surface[: event.start])
        covers = [self._covers[node] for node in session.surface]
        inside = [at for at, cover in enumerate(covers) if cover and cover <= shadowed]
        for node, cover in zip(session.surface, covers, strict=True):
            if len(cover) > 1:  # a summary that straddles the span stays, for the rest of what it covers
                self._covers[node] = cover - shadowed
        old = [self._recorded.nodes[node] for node in moment.removed]
        if not inside and is_rewording(Edit(0, len(old), event.messages), old):
            return  # the reducer has already taken this message away
        after_earlier = max((at + 1 for at, cover in enumerate(covers) if cover & earlier), default=0)
        start, stop = (inside[0], inside[-1] + 1) if inside else (after_earlier, after_earlier)
        for node, original in enumerate(moment.added, len(session.nodes)):
            self._covers[node] = frozenset([original])
        session.replace(start, stop, event.messages, by=RECORDED)
        self._checkpoints_read += 1


def hidden_input(thread: Session, counter: TokenCounter) -> Hidden | None:
    """None where the log omits a part and has no usage to size it by.

    The fixed part is the first recorded input, less what the log shows of that call. What the later calls
    still leave unexplained is shared among the turns that they carried.
    """
    has_system = any(message.role == "system" for message in thread.nodes)
    if has_system and thread.tools:
        return Hidden(warm=thread.calls[0].usage.cache_read_tokens or 0)
    meter = Meter(thread, counter, None, hidden=Hidden(per_turn=1))  # a step's hidden tokens count its turns
    meter.read()
    calls = [
        (step.provider_input_tokens - (step.input_tokens - step.hidden_tokens), step.hidden_tokens)
        for step in meter.steps
        if step.purpose == AGENT and step.provider_input_tokens
    ]
    if not calls:
        return Hidden() if has_system and not any(message.tool_calls for message in thread.nodes) else None
    first_unseen, first_turns = calls[0]
    later_unseen = sum(unseen - first_unseen for unseen, _ in calls)
    later_turns = sum(turns - first_turns for _, turns in calls)
    per_turn = max(0, round(later_unseen / later_turns)) if later_turns > 0 else 0
    return Hidden(
        fixed=max(0, first_unseen - per_turn * first_turns),
        per_turn=per_turn,
        warm=thread.calls[0].usage.cache_read_tokens or 0,
    )


def _trust_recorded_hits(meter: Meter, recorded: Session) -> None:
    """Where the log shows that the cache outlived a pause, as a one-hour entry does, it did on every side."""
    meter.read()
    turns = (step for step in meter.steps if step.purpose == AGENT)
    last_input = 0
    for step, call in zip(turns, recorded.calls, strict=True):
        if (call.usage.cache_read_tokens or 0) > max(step.hidden_tokens, 0.9 * last_input):
            step.idle_seconds = None
        last_input = call.usage.input_tokens or 0
