"""A log loaded as a task: its threads as they were recorded, and what their usage and compactions show."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from statistics import median
from typing import NamedTuple

from compressbench.engine.pair import LogNote, Task
from compressbench.errors import FileError
from compressbench.facts.used_values import UsedValues
from compressbench.facts.values import written
from compressbench.fingerprint import fingerprint
from compressbench.logs.read import LogSource
from compressbench.logs.selection import SessionInfo
from compressbench.message import Message, Usage
from compressbench.pricing.cache import cache_rules
from compressbench.reducers.what_if import SummarySize, WhatIf, opening_of
from compressbench.scrub import scrub
from compressbench.session.edits import system_length
from compressbench.session.events import Call, CompactionEnd, CompactionStart, Replace
from compressbench.session.session import Moment, Session
from compressbench.session.sizes import RecordedCounter, counter_for
from compressbench.session.tokens import TokenCounter

# No tokenizer counts under half of the estimate, once there is enough text to tell.
_COMPRESSED_SHARE, _TELLING_TOKENS = 0.5, 2000
_COMPRESSED = (
    "Its usage is far below its text, so a hook or a proxy had compressed it already. No reducer is applied "
    "to it again; replay logs from before that change."
)
ONLY_USAGE = (
    "its calls have usage but no text, so it can be profiled but not replayed. Have the tracer record the "
    "messages."
)
UNSIZED = (
    "The log omits its system prompt or tool schemas and has no usage to size them by, so its savings are "
    "overstated."
)


class LoggedCompaction(NamedTuple):
    """One that a log's harness made, with a `model`, `at` a size of request. Its call may not be `billed`."""

    model: str | None
    at: int
    removed: int
    size: SummarySize
    kept_last_round: bool
    manual: bool
    billed: bool


def median_size(sizes: Iterable[SummarySize]) -> SummarySize | None:
    medians = [round(median(column)) for column in zip(*sizes, strict=True)]
    return SummarySize(*medians) if medians else None


@dataclass(frozen=True)
class RecordedThread:
    """A thread of a log, with its messages' sizes and how each of its calls was billed."""

    name: str
    session: Session
    counter: TokenCounter
    estimate: TokenCounter

    @cached_property
    def was_compressed(self) -> bool:
        """Whether its usage shows that far less of its results was sent than the log holds."""
        results = [message for message in self.session.nodes if message.is_result]
        logged = self.estimate.messages(results)
        return logged >= _TELLING_TOKENS and self.counter.messages(results) < _COMPRESSED_SHARE * logged

    @cached_property
    def calls(self) -> list[Call]:
        return self.session.calls

    @property
    def is_sized(self) -> bool:
        """False where the log omits its system prompt or tools, and has no usage to size them by."""
        nodes = self.session.nodes
        shows_tools = self.session.tools or not any(message.tool_calls for message in nodes)
        shows_all = shows_tools and any(message.role == "system" for message in nodes)
        return isinstance(self.counter, RecordedCounter) or bool(shows_all)

    @cached_property
    def outputs(self) -> dict[int, int]:
        """What each call wrote, by its turn."""
        if not isinstance(counter := self.counter, RecordedCounter):
            return {}
        return {call + 1: counter.output(reply) for call, reply in counter.replies.items()}

    @cached_property
    def uncounted(self) -> list[Call]:
        """Its calls as a reducer leaves them: the reply is the recorded one, but nobody counted the input."""
        return list(map(_uncounted, self.calls))

    @cached_property
    def system_limit(self) -> float:
        """Where the cache's point for the system prompt and tools lies, at the latest.

        The hidden part also holds reminders and, where a log starts in mid-session, earlier history. But a
        recorded read that ended inside it ended at a stored point.
        """
        if not isinstance(self.counter, RecordedCounter):
            return math.inf
        opening = self.session.nodes[: system_length(self.session.nodes)]
        limit = min(self.counter.hidden) + self.counter.messages(opening)
        reads = (call.usage.cache_read_tokens or 0 for call in self.calls)
        return max((read for read in reads if 0 < read <= limit), default=limit)

    @cached_property
    def compactions(self) -> dict[int, LoggedCompaction]:
        """Those that its harness made, by the `id` of their `Replace`."""
        found: dict[int, LoggedCompaction] = {}
        if not self.session.checkpoints:
            return found
        start = summarizer = None
        for moment in self.session.timeline():
            if isinstance(event := moment.event, CompactionStart | CompactionEnd):
                start = event if isinstance(event, CompactionStart) else None
            elif isinstance(event, Call):
                summarizer = event if event.purpose == "summary" else None
            elif start and isinstance(event, Replace) and any(map(is_summary, event.messages)):
                found[id(event)] = self._compaction(event, moment, summarizer, manual=start.manual)
        return found

    def _compaction(
        self, event: Replace, moment: Moment, summarizer: Call | None, *, manual: bool
    ) -> LoggedCompaction:
        nodes, size, turn = self.session.nodes, self.counter.messages, moment.turn
        before, after, first = (self.counter.preamble(moment.tools, n) for n in (max(0, turn - 1), turn, 0))
        surface, removed = [nodes[node] for node in moment.surface], size(nodes[n] for n in moment.removed)
        summary = size(filter(is_summary, event.messages))
        # The harness sends its opening text again, which a what-if keeps. Anything more was put back.
        added = [*surface, *takewhile(lambda one: one.role != "assistant", nodes[moment.added[-1] + 1 :])]
        injected = size(filter(_is_injected, added)) - size(filter(_is_injected, opening_of(nodes)))
        left = summary + max(0, after - first + injected)
        wrote = min(left, (summarizer and summarizer.usage.output_tokens) or summary)
        return LoggedCompaction(
            model=self.calls[max(0, turn - 1)].model,
            at=before + size(surface) - size(event.messages) + removed,
            removed=removed,
            size=SummarySize(wrote, left - wrote),
            kept_last_round=any(message.role == "assistant" for message in surface),
            manual=manual,
            billed=summarizer is not None,
        )

    def what_if(self) -> WhatIf:
        """What a `Compact` with no summarizer is told of this log."""
        compactions = self.compactions.values()
        return WhatIf(
            logged_size=median_size(one.size for one in compactions if sum(one.size)),
            logged_at=[one.at for one in compactions if not one.manual],
            dropped_last_round=bool(compactions) and not any(one.kept_last_round for one in compactions),
            capacity=self.session.program.context_window,
            largest=max(call.usage.input_tokens or 0 for call in self.calls),
        )

    @cached_property
    def writes(self) -> bool:
        """Whether its provider bills writes to the cache apart."""
        return any(call.usage.cache_write_tokens for call in self.calls)

    @property
    def first_long_share(self) -> float:
        """The long-lived share of its first write to the cache, which stands in for the calls before it."""
        shares = (call.usage.long_write_share for call in self.calls)
        return next((share for share in shares if share is not None), 0.0)

    @property
    def shows_cache_life(self) -> bool:
        """Whether it tells what another life would do: which calls would miss, and what is written."""
        calls = self.calls
        bills_writes = cache_rules(calls[0].model or "").stores == "ends"
        reads = not bills_writes and any(call.usage.cache_read_tokens for call in calls)
        unrecorded = not isinstance(self.counter, RecordedCounter)
        return all(call.time is not None for call in calls) and (self.writes or reads or unrecorded)


def _uncounted(call: Call) -> Call:
    old = call.usage
    usage = Usage(
        output_tokens=old.output_tokens, fast=old.fast, us_only=old.us_only, discounted=old.discounted
    )
    return Call(model=call.model, usage=usage, time=call.time, seconds=call.seconds, failed=call.failed)


def is_summary(message: Message) -> bool:
    return message.origin == "checkpoint"


def _is_injected(message: Message) -> bool:
    return message.origin == "injected" and message.role != "system"


async def load_log(source: LogSource | Session, counter: TokenCounter) -> Task | LogNote:
    """One session with its subagents' threads, or why it is skipped."""
    name = scrub(source.name)
    try:
        session = source if isinstance(source, Session) else source.read()
    except FileError as error:
        return LogNote(name, scrub(str(error)), skipped=True)
    parts = [(session.name, session), *session.threads.items()]
    threads = [
        RecordedThread(key, part, counter_for(part, counter), counter) for key, part in parts if part.calls
    ]
    if not threads:
        return LogNote(name, "it holds no model call.", skipped=True)
    notes = _notes([part for _, part in parts], threads)
    info = SessionInfo.of(name, [thread.session for thread in threads])
    return Task(
        work=threads,
        id=_fingerprint(threads[0].session),
        name=name,
        log=name,
        sources=session.sources,
        columns={"time": info.began, "project": info.project, "outcome": info.outcome},
        checks=[UsedValues([(thread.session, thread.counter) for thread in threads])],
        notes=[LogNote(name, note) for note in notes],
    )


async def load_log_with_text(source: LogSource | Session, counter: TokenCounter) -> Task | LogNote:
    """As `load_log`, but a session with only usage is skipped, since a reducer has nothing to work on."""
    task = await load_log(source, counter)
    if isinstance(task, Task) and not any(thread.session.nodes for thread in task.work):
        return LogNote(task.name, ONLY_USAGE, skipped=True)
    return task


def _notes(sessions: Sequence[Session], threads: Sequence[RecordedThread]) -> list[str]:
    notes = [scrub(note) for note in dict.fromkeys(note for session in sessions for note in session.notes)]
    if not all(thread.is_sized for thread in threads):
        notes.append(UNSIZED)
    if any(thread.was_compressed for thread in threads):
        notes.append(_COMPRESSED)
    return notes


def _fingerprint(thread: Session) -> str:
    """With times, the opening is enough, and a log is then still the same session after it has grown."""
    began = thread.calls[0].time
    return fingerprint(began, [written(m) for m in (thread.nodes if began is None else thread.nodes[:2])])
