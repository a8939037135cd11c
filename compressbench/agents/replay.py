"""A recorded log as the agent: it makes the same calls again, with a side's reducer at work before each."""

import asyncio
import math
from collections.abc import Sequence

from compressbench.agents.recorded import LoggedCompaction, RecordedThread, is_summary
from compressbench.engine.meter import fresh_tokens
from compressbench.engine.pair import Agent
from compressbench.engine.recorder import Recorder, Thread
from compressbench.engine.records import BY_LOG, BY_WHAT_IF, Recorded, Step
from compressbench.engine.side import Side
from compressbench.errors import ConfigError
from compressbench.facts.record import part_of
from compressbench.facts.tracker import RECORDED
from compressbench.message import Usage
from compressbench.pricing.cache import cache_rules
from compressbench.pricing.prices import billed_as
from compressbench.reducers.base import Reducer, chained, nested, reads_usage
from compressbench.reducers.compact import Compact
from compressbench.reducers.context import NextCall, long_life
from compressbench.reducers.what_if import Rereading
from compressbench.session.edits import Edit, is_rewording
from compressbench.session.events import Append, Call, OfferTools, Replace
from compressbench.session.session import Moment, Session

_CALLS_BETWEEN_PAUSES = 256
_UNCACHED_TAIL = 128  # the most tokens at a request's end that a cache leaves out
_NOT_AGAIN = "It was not applied to a log that was compressed already."
_LATER = (
    "Compact is later than some of the logs' own compactions. A log cannot tell what those had lost, so what "
    "compacting later would keep is not in these figures."
)
_TOO_LATE = (
    "Some of the logs' own compactions stay, since nothing shows that their model's window holds as much as "
    "Compact allows."
)
_SAME_TTL = (
    "cache_ttl is not applied to a log that lacks its calls' times, or whose usage shows no cache at work."
)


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
                label=next((call.model for call in recorded.calls if call.model), None),
                counter=recorded.counter,
            )
            await _ThreadReplay(recorded, thread, recorder).run()


def _as_reported(recorded: Usage, tokens: int) -> Usage:
    """A recorded call's usage, had its request been of this size. Unknown where the log has none."""
    return Usage(
        input_tokens=tokens if recorded.input_tokens else None,
        output_tokens=recorded.output_tokens,
        reasoning_tokens=recorded.reasoning_tokens,
        cache_write_tokens=recorded.cache_write_tokens,
        cache_write_1h_tokens=recorded.cache_write_1h_tokens,
    )


def _earliest_compact(reducer: Reducer | None) -> Compact | None:
    compacts = [part for part in chained(reducer) if isinstance(part, Compact)]
    return min(compacts, key=lambda part: part.at, default=None)


class _ThreadReplay:
    """Copies a recorded thread onto one side. `covers` has the recorded nodes that each node stands for."""

    def __init__(self, recorded: RecordedThread, thread: Thread, recorder: Recorder) -> None:
        self._recorded, self._thread, self._recorder = recorded, thread, recorder
        self._session, is_main = thread.session, thread is recorder.threads[0]
        self._covers: dict[int, frozenset[int]] = {}
        self._checkpoints_read = 0
        self._is_copy = True  # so far, this side's requests are the recorded ones
        self._long_share, self._time = recorded.first_long_share, 0.0
        self._ttl = recorder.cache_ttl if is_main else None
        if self._ttl and not recorded.shows_cache_life:
            self._ttl, thread.notes[_SAME_TTL] = None, False
        self._reducer = None if recorded.was_compressed or not recorded.session.nodes else recorder.reducer
        if recorded.was_compressed and recorder.reducer:
            thread.notes[_NOT_AGAIN] = False
        self._learns = self._reducer is not None and reads_usage(self._reducer)
        if not self._learns:
            thread.sizes = recorder.counter  # the plain estimate, which learns nothing
        self._compact = _earliest_compact(self._reducer)
        self._what_if = _WhatIfReplay(recorded, thread, self._compact)
        if self._reducer and any(isinstance(part, Compact) for part in nested(self._reducer)):
            self._what_if.start(is_main=is_main)
        self._last_input = 0
        self._summaries: list[Call] = []
        # The log's compaction since its last call, if this side left it out.
        self._skipped: LoggedCompaction | None = None

    async def run(self) -> None:
        for moment in self._recorded.session.timeline():
            if moment.call:
                self._pay_for_summaries()
                await self._call(moment.call, moment)
            elif isinstance(event := moment.event, Append):
                self._append(event, moment)
            elif isinstance(event, Replace):
                follow = self._skip if self._is_replaced(event) else self._replace
                follow(event, moment)
            elif isinstance(event, Call) and event.purpose == "summary" and self._compact:
                self._summaries.append(event)
            elif isinstance(event, Call | OfferTools):
                self._session.record(event)
        self._pay_for_summaries()

    def _append(self, event: Append, moment: Moment) -> None:
        message = event.message
        # After a compaction a harness sends its opening text again, which a side that left it out still has.
        if self._skipped and part_of(message) == "system" and message in self._session.messages:
            return
        self._covers[len(self._session.nodes)] = frozenset(moment.added)
        self._session.record(event)

    def _pay_for_summaries(self) -> None:
        """The log's own since its last call, unless this side left their compaction out."""
        if not self._skipped:
            for call in self._summaries:
                self._session.record(call)
        self._summaries.clear()

    async def _call(self, call: Call, moment: Moment) -> None:
        thread, usage, paid = self._thread, call.usage, len(self._recorder.paid)
        if self._reducer:
            self._what_if.follow_hidden_part(moment, skipped=self._skipped is not None)
            await self._reduce(call)
            self._what_if.after_reducing(moment)
            call = self._recorded.uncounted[moment.turn - 1]
        self._session.record(call)
        thread.meter.read()
        step = thread.meter.steps[-1]
        if self._learns:
            # The reducer learns what the provider would have reported for this side's request.
            thread.learn(_as_reported(usage, step.input_tokens))
        self._what_if.note(step)
        self._bill(step, usage, moment)
        for summary in self._recorder.paid[paid:]:
            if summary.seconds is None:
                self._bill_what_if(summary, step, usage)
                self._read_what_summary_stored(step)
        self._last_input = usage.input_tokens or self._last_input
        if moment.turn % _CALLS_BETWEEN_PAUSES == 1:
            await asyncio.sleep(0)  # a cancellation needs its chance

    async def _reduce(self, call: Call) -> None:
        """The reducer is told only what a request and the clock would tell a compressor."""
        self._time = call.time or self._time
        model = billed_as(call.model, call.usage) if call.model else self._thread.meter.model
        self._thread.next_call = NextCall(model, self._time, self._ttl)
        await self._recorder.reduce(self._thread)
        self._follow_edits()

    def _bill(self, step: Step, usage: Usage, moment: Moment) -> None:
        """Give this side's step what the log's call shows of the cache."""
        if (share := usage.long_write_share) is not None:
            self._long_share = share
        system_limit = self._recorded.system_limit - self._what_if.prefix_cut
        step.scale, step.system_tokens = 1.0, int(min(step.system_tokens, system_limit))
        step.long_write_share = self._long_share
        step.cache_ttl = long_life(step.model) if self._long_share > 0.5 else None
        step.recorded = recorded = Recorded(output=self._recorded.outputs.get(moment.turn))
        if usage.input_tokens and usage.cache_read_tokens is not None:
            recorded.read = self._readable(step, usage.input_tokens, usage.cache_read_tokens, moment.surface)
            untouched = 0 if step.compacted == BY_WHAT_IF else self._thread.meter.untouched_tokens
            recorded.intact = recorded.read <= untouched
            recorded.fresh = fresh_tokens(usage) if self._recorded.writes else None
        if self._skipped:
            # A compaction explains a miss of the history, but not one of the system prompt too.
            recorded.read = 0 if usage.cache_read_tokens == 0 else None
            step.reduced |= self._is_put_off(self._skipped)  # that is this side's doing
            self._skipped = None
        if self._ttl:
            self._change_ttl(step, recorded, self._ttl)

    def _follow_edits(self) -> None:
        checkpoints = self._session.checkpoints
        for made in checkpoints[self._checkpoints_read :]:
            cover = frozenset[int]().union(*map(self._covers.pop, made.shadowed))
            self._covers |= dict.fromkeys(made.replacement, cover)
            self._is_copy = False
        self._checkpoints_read = len(checkpoints)

    def _change_ttl(self, step: Step, recorded: Recorded, ttl: float) -> None:
        """A pause between the log's cache life and this side's is a miss on one of them alone."""
        rules = cache_rules(step.model or "")
        usual = rules.expiry or math.inf
        own, idle = step.cache_ttl or usual, step.idle_seconds or 0
        if ttl < idle <= own:
            recorded.read = 0
        elif own < idle <= ttl:
            recorded.read = None
        bills_writes = self._recorded.writes or rules.stores == "ends"
        step.cache_ttl, step.long_write_share = ttl, float(bills_writes and ttl > usual)

    def _bill_what_if(self, summary: Step, step: Step, usage: Usage) -> None:
        """A summary's call sends what this call would have, so it meets the same cache and the same miss."""
        read = (summary.recorded and summary.recorded.read) or 0
        if step.recorded and step.recorded.read is not None and usage.cache_read_tokens is not None:
            missed = max(0, self._last_input - usage.cache_read_tokens)
            read = max(read - missed, min(step.recorded.read, step.system_tokens))
        summary.recorded = Recorded(read=read, fresh=0 if self._recorded.writes else None)
        summary.main, summary.scale, summary.long_write_share = True, 1.0, step.long_write_share

    def _read_what_summary_stored(self, step: Step) -> None:
        """The summary's call has paid for any miss, and left the system part in the cache."""
        if self._recorded.writes and step.recorded and step.recorded.read is not None:
            step.recorded.read, step.recorded.intact = step.system_tokens, True

    def _readable(
        self, step: Step, recorded_input: int, recorded_read: int, recorded_surface: list[int]
    ) -> int:
        """How much of this side's request lies before the place where the log's cache stopped serving."""
        if self._is_copy:
            return max(0, min(recorded_read, recorded_input) - self._what_if.prefix_cut)
        nodes, counter = self._recorded.session.nodes, self._recorded.counter
        unread, missed = recorded_input - recorded_read, set()
        for node in reversed(recorded_surface):
            # A summary can stand for all of a side's history, and its uncached tail is no miss of that.
            if unread <= 0 or (unread <= _UNCACHED_TAIL and is_summary(nodes[node])):
                break
            missed.add(node)
            unread -= counter.message(nodes[node])
        # What is left of `unread` lies in the hidden part or, below 0, was read of the last missed message.
        readable, sizes, size = step.input_tokens, self._thread.meter.sizes, 0
        for node in reversed(self._session.surface):
            if (cover := self._covers[node]) and missed.isdisjoint(cover):
                break
            readable -= (size := sizes[node])
        return max(0, readable + min(-unread, size))

    def _is_replaced(self, event: Replace) -> bool:
        """Whether this is an automatic compaction, whose place the side's `Compact` takes."""
        compaction = self._recorded.compactions.get(id(event)) if self._compact else None
        if not compaction or compaction.manual:
            return False
        is_replaced = self._what_if.replaces(compaction)
        if self._is_put_off(compaction):
            self._thread.notes[_LATER if is_replaced else _TOO_LATE] = False
        return is_replaced

    def _is_put_off(self, compaction: LoggedCompaction) -> bool:
        trigger = self._compact.trigger(compaction.model, self._thread.what_if) if self._compact else 0
        return compaction.at < trigger < math.inf

    def _skip(self, event: Replace, moment: Moment) -> None:
        """Keep the history. The log's summary joins it, since the agent went on to use what it said."""
        nodes, session = self._recorded.session.nodes, self._session
        shadowed, summary = frozenset(moment.removed), frozenset(moment.added)
        for node, cover in self._covers.items():
            if not cover.isdisjoint(shadowed):
                self._covers[node] = cover - shadowed | summary
        known = {nodes[node] for node in shadowed}
        new = [node for node in moment.added if nodes[node] not in known]
        # Here it stands after what the compaction kept, so a miss of that is a miss of it too.
        kept = frozenset(moment.surface[event.start + len(event.messages) :])
        self._covers |= {node: kept | {old} for node, old in enumerate(new, len(session.nodes))}
        session.replace(len(session.surface), len(session.surface), [nodes[n] for n in new], by=RECORDED)
        self._checkpoints_read += 1
        self._skipped, self._is_copy = self._recorded.compactions[id(event)], False
        self._what_if.skip(self._skipped, self._recorded.counter.messages(nodes[n] for n in new))

    def _replace(self, event: Replace, moment: Moment) -> None:
        """Make the log's own compaction here too, on whatever the reducer has left of its span."""
        session = self._session
        shadowed, earlier = set(moment.removed), set(moment.surface[: event.start])
        covers = [self._covers[node] for node in session.surface]
        inside = [at for at, cover in enumerate(covers) if cover and cover <= shadowed]
        for node, cover in zip(session.surface, covers, strict=True):
            if len(cover) > 1:  # a summary that straddles the span stays, for the rest of what it covers
                self._covers[node] = cover - shadowed
        old = [self._recorded.session.nodes[node] for node in moment.removed]
        if not inside and is_rewording(Edit(0, len(old), event.messages), old):
            return  # the reducer has already taken this message away
        after_earlier = max((at + 1 for at, cover in enumerate(covers) if cover & earlier), default=0)
        start, stop = (inside[0], inside[-1] + 1) if inside else (after_earlier, after_earlier)
        for node, original in enumerate(moment.added, len(session.nodes)):
            self._covers[node] = frozenset([original])
        session.replace(start, stop, event.messages, by=RECORDED)
        self._checkpoints_read += 1
        if id(event) in self._recorded.compactions:
            self._what_if.follow_log()


class _WhatIfReplay:
    """Keeps a thread's `WhatIf` in step with its log: the hidden part that the side sends, and its rereads.

    A log's hidden part grows with what the harness adds unlogged. A what-if compaction drops that
    growth, and adds what it puts back.
    """

    def __init__(self, recorded: RecordedThread, thread: Thread, compact: Compact | None) -> None:
        self._recorded, self._thread, self._compact = recorded, thread, compact
        self.prefix_cut = 0
        self._is_active = False
        self._growth_dropped = self._compactions = self._smallest = 0
        self._compacted: str | None = None

    def start(self, *, is_main: bool) -> None:
        self._is_active = True
        self._thread.what_if = what_if = self._recorded.what_if()
        what_if.unbilled = sum(
            not one.billed for one in self._recorded.compactions.values() if self.replaces(one)
        )
        if self._compact and is_main and math.isfinite(limit := self._recorded.system_limit):
            self.prefix_cut = int(max(0, min(self._compact.prefix_cut, limit)))

    def replaces(self, compaction: LoggedCompaction) -> bool:
        if not self._compact or compaction.manual:
            return False
        return self._compact.replaces(compaction.at, compaction.model, self._thread.what_if)

    def skip(self, compaction: LoggedCompaction, summary_tokens: int) -> None:
        if self._compact and not self._compact.summarizer:
            reading = self._compact.reading(compaction.model, compaction.removed)
            self._thread.what_if.rereading.skipped(reading, summary_tokens)

    def follow_log(self) -> None:
        """The side has made one of the log's own compactions, so from here the log's rereads are its own."""
        self._thread.what_if.rereading = Rereading()
        self._compacted, self._growth_dropped = BY_LOG, 0

    def follow_hidden_part(self, moment: Moment, *, skipped: bool) -> None:
        if not self._is_active:
            return
        dropped = self._growth_dropped
        if skipped:  # what the log's compaction did to the hidden part is no part of this side
            dropped += self._hidden(moment, moment.turn - 1) - self._hidden(moment, max(0, moment.turn - 2))
        self._drop(min(dropped, self._growth(moment)))

    def after_reducing(self, moment: Moment) -> None:
        if self._thread.what_if.compactions > self._compactions:
            self._compactions, self._compacted = self._thread.what_if.compactions, BY_WHAT_IF
            self._drop(self._growth(moment) - self._thread.what_if.put_back)

    def note(self, step: Step) -> None:
        """Give an agent's call its compaction and its rereads."""
        step.compacted, self._compacted = self._compacted, None
        if not self._is_active:
            return
        step.reduced |= bool(self.prefix_cut) and step.turn == 1
        if step.compacted == BY_WHAT_IF:  # the meter takes all of the hidden part for an old prefix
            step.prefix_tokens = max(0, step.prefix_tokens - self._thread.what_if.put_back)
            step.system_tokens -= self._thread.what_if.put_back
        if step.compacted or step.turn == 1:
            self._smallest = step.input_tokens
        rereading = self._thread.what_if.rereading
        # A side cannot be spared more than the log has added to its context.
        step.reread_calls = rereading.advance(least=min(0, self._smallest - step.input_tokens))
        step.reread_tokens = round(rereading.tokens)

    def _drop(self, growth: int) -> None:
        self._growth_dropped = growth
        self._thread.what_if.dropped = self._thread.meter.dropped_tokens = growth + self.prefix_cut

    def _hidden(self, moment: Moment, call: int) -> int:
        return self._recorded.counter.preamble(moment.tools, call)

    def _growth(self, moment: Moment) -> int:
        return max(0, self._hidden(moment, moment.turn - 1) - self._hidden(moment, 0))
