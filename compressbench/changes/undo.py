"""A later log as it would have been under earlier settings, and its bill.

The log is first rewritten: its automatic compactions or a reducer's edits are taken out, with the rereads
that they caused, and its prefix and cut outputs get their earlier sizes. A replay then compacts it where the
earlier window would have, and applies the earlier cache life.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from compressbench.agents.recorded import LoggedCompaction, RecordedThread
from compressbench.agents.replay import Replay
from compressbench.changes.edits import edits_in, is_edit, without_summarizers
from compressbench.changes.outputs import tool_outputs
from compressbench.changes.rereading import ThreadRounds
from compressbench.changes.signs import prefix_size
from compressbench.engine.bill import UNNAMED, charges, tariffs_for
from compressbench.engine.meter import fresh_tokens
from compressbench.engine.pair import Task
from compressbench.engine.recorder import Recorder
from compressbench.engine.rereads import measured_rereads
from compressbench.message import Message
from compressbench.pricing.cache import cache_rules
from compressbench.pricing.prices import Catalogue, Tariff, billed_as
from compressbench.reducers.compact import Compact
from compressbench.reducers.context import Context, conversation_of, long_life
from compressbench.reducers.what_if import KEPT, Keeps, Reading, SummarySize
from compressbench.session.events import Append, Call, Replace
from compressbench.session.session import Moment, Session
from compressbench.session.sizes import counter_for
from compressbench.session.tokens import TokenCounter
from compressbench.settings import settings


@settings
class EarlierCompact(Compact):
    """A what-if that does what the user's own compactions did. `rereads` is as `Reading.over` takes it."""

    instruction_tokens: int
    keeps_last_round: bool
    rereads: Sequence[Sequence[float]]

    def reading(self, model: str | None, removed: int) -> Reading:
        return Reading.over(self.rereads)

    def _keeps(self, context: Context) -> Keeps:
        return KEPT.get(context.session.format, Keeps())._replace(last_round=self.keeps_last_round)

    def _what_if(self, context: Context, asked: list[Message], size: SummarySize, removed: int) -> str:
        word_tokens = max(1, conversation_of(context).counter.text(" and" * 100)) / 100
        instructions = Message("user", " and" * round(self.instruction_tokens / word_tokens))
        return super()._what_if(context, [*asked[:-1], instructions], size, removed)


@dataclass(frozen=True, kw_only=True)
class EarlierSettings:
    """How one session would have differed. What is left out stays as it was recorded.

    Attributes:
        compact: Stands in for the log's automatic compactions.
        caused_share: The share of the rereads after those compactions that would not have come without them.
        edits_caused_share: The same for a reducer's edits, which are taken out if this is given.
        more_prefix: The tokens by which the main conversation's prefix was larger.
        cache_ttl: The main conversation's cache life.
        output_limit: The characters of a tool's output that were sent whole.
        cuts_from: The length from which a cut is the limit's doing, and not the model's own choice.
    """

    compact: Compact | None = None
    caused_share: float = 1.0
    edits_caused_share: float | None = None
    more_prefix: int = 0
    cache_ttl: float | None = None
    output_limit: int | None = None
    cuts_from: int = 0

    @property
    def undoes_edits(self) -> bool:
        return self.edits_caused_share is not None


class SessionTotals(NamedTuple):
    """Input tokens, and the dollars of the calls that have a price."""

    tokens: int
    cost: float


async def totals_under(
    task: Task, stages: Sequence[EarlierSettings], catalogue: Catalogue
) -> list[SessionTotals]:
    """The session's totals under each of these settings."""
    totals = {stage: await _totals(task.work, stage, catalogue) for stage in dict.fromkeys(stages)}
    return [totals[stage] for stage in stages]


async def _totals(
    threads: Sequence[RecordedThread], earlier: EarlierSettings, catalogue: Catalogue
) -> SessionTotals:
    main, *others = without_summarizers(threads) if earlier.undoes_edits else threads
    of_subagents = replace(earlier, more_prefix=0)
    copies = [_rewritten(main, earlier), *(_rewritten(thread, of_subagents) for thread in others)]
    work = [copy.thread for copy in copies]
    largest = max(call.usage.input_tokens or 0 for thread in work for call in thread.calls)
    compact = earlier.compact if earlier.compact and largest > earlier.compact.at else None
    recorder = Recorder(
        reducer=compact, model=None, label=None, counter=TokenCounter(), cache_ttl=earlier.cache_ttl
    )
    await Replay().run(work, recorder)
    steps = recorder.steps()
    recorder.close()
    tariffs = tariffs_for(steps, catalogue)
    bill = list(charges(steps, tariffs))
    rereads = measured_rereads(steps, bill, tariffs)
    tokens = sum(round(step.input_tokens * step.scale) for step in steps) + rereads.input_tokens
    cost = math.fsum(charge.cost or 0 for charge in bill) + rereads.cost
    # The recorded bill lacks these calls. Taking as much off this one keeps the difference right.
    unlogged = _unlogged([call for copy in copies for call in copy.unlogged_summaries], tariffs)
    return SessionTotals(tokens - unlogged.tokens, cost - unlogged.cost)


def _unlogged(calls: Sequence[Call], tariffs: Mapping[str, Tariff]) -> SessionTotals:
    tokens, cost = 0, 0.0
    for call in calls:
        tokens += call.usage.input_tokens or 0
        if tariff := tariffs.get(billed_as(call.model or UNNAMED, call.usage)):
            cost += tariff.most_cost(call.usage)
    return SessionTotals(tokens, cost)


class _Copy(NamedTuple):
    """A rewritten thread, and an estimate of each call that its log lacks for a compaction now taken out."""

    thread: RecordedThread
    unlogged_summaries: Sequence[Call] = ()


def _rewritten(thread: RecordedThread, earlier: EarlierSettings) -> _Copy:
    if not (earlier.compact or earlier.more_prefix or earlier.output_limit or earlier.undoes_edits):
        return _Copy(thread)
    rewriter = _Rewriter(thread, earlier)
    session = rewriter.run()
    copy = RecordedThread(thread.name, session, counter_for(session, thread.estimate), thread.estimate)
    return _Copy(copy, rewriter.unlogged_summaries)


class _Rewriter:
    """Copies a recorded thread, and gives each call the usage that its new request would have had."""

    def __init__(self, thread: RecordedThread, earlier: EarlierSettings) -> None:
        self._thread, self._earlier = thread, earlier
        self._session = Session(name=thread.name, format=thread.session.format)
        self._messages = list(thread.session.nodes)
        self._recorded_sizes = list(map(thread.counter.message, self._messages))
        self._sizes = self._recorded_sizes.copy()
        # A log that starts in mid-session hides earlier history in its first request.
        requests = (call.usage.input_tokens for call in thread.calls)
        self._prefix = min(filter(None, [prefix_size(thread), *requests]), default=1)
        self._surface: list[int] = []  # the copy's, as the log's nodes
        self._left_out: set[int] = set()
        self._more_tokens = self._more_hidden = 0  # than the log's own request
        self._last: tuple[Call, int] | None = None  # the latest call that was copied, and its new size
        self._missed_read: int | None = None  # what the cache served of a call that missed and was left out
        self._undone = self._undone_turns()
        self._edited = {at.turn for at in edits_in(thread)} if earlier.undoes_edits else set()
        self._has_cache = thread.writes or any(call.usage.cache_read_tokens for call in thread.calls)
        self._skipped_calls: set[int] = set()
        self.unlogged_summaries: list[Call] = []
        self._choose_calls(self._resize_outputs())

    def _undone_turns(self) -> set[int]:
        """The calls that an automatic compaction followed, if it is to be taken out."""
        if not self._earlier.compact:
            return set()
        compactions, moments = self._thread.compactions, self._thread.session.timeline()
        return {at.turn for at in moments if (one := compactions.get(id(at.event))) and not one.manual}

    def _resize_outputs(self) -> list[str]:
        """Give each output its length under the earlier limit, repeating its text if need be.

        Gives the files that held the rest of those outputs, which the agent then need not read.
        """
        if not (limit := self._earlier.output_limit):
            return []
        files = []
        for output in tool_outputs(self._thread.session):
            length = output.length_under(limit, self._session.format)
            is_models_choice = output.is_cut and not output.file and output.shown < self._earlier.cuts_from
            if length == output.shown or is_models_choice:
                continue
            message, growth = self._messages[output.node], length / output.shown
            self._messages[output.node] = message.with_text((message.text * math.ceil(growth))[:length])
            self._sizes[output.node] = round(self._sizes[output.node] * growth)
            if output.file:
                files.append(output.file)
        return files

    def _choose_calls(self, files: Sequence[str]) -> None:
        """Leave out the calls that read those files, and the rereads that compactions or edits caused."""
        if not (files or self._undone or self._edited):
            return
        rounds = ThreadRounds(self._thread)
        if self._undone:
            rereads = (call for calls in rounds.after_compactions() for call in rounds.rereads_in(calls))
            self._skipped_calls.update(_share_of(rereads, self._earlier.caused_share))
        if self._edited:
            self._skipped_calls.update(_share_of(rounds.all_rereads(), self._earlier.edits_caused_share or 0))
        for call, one in enumerate(rounds.rounds):
            if _only_names(files, [self._messages[node] for node in one.nodes]):
                self._skipped_calls.add(call)
        self._left_out.update(node for call in self._skipped_calls for node in rounds.rounds[call].nodes)

    def run(self) -> Session:
        has_undone = False  # since the last call
        for moment in self._thread.session.timeline():
            event = moment.event
            if moment.call:
                self._call(moment.call, moment, has_undone)
                has_undone = False
            elif isinstance(event, Append):
                self._append(moment.added[0], is_put_back=has_undone and _is_from_harness(event.message))
            elif isinstance(event, Replace) and self._is_undone(event):
                self._note_unlogged_summary(self._thread.compactions.get(id(event)), moment.turn)
                self._left_out.update(moment.added)
                self._more_tokens += self._recorded(moment.removed) - self._recorded(moment.added)
                has_undone = True
            elif isinstance(event, Replace):
                self._replace(event, moment)
            elif not isinstance(event, Call) or event.purpose != "summary":
                self._session.record(event)
            elif moment.turn not in self._undone:
                self._session.record(self._resized(event, self._read(event)))
        return self._session

    def _is_undone(self, event: Replace) -> bool:
        if self._edited and is_edit(event):
            return True
        compaction = self._thread.compactions.get(id(event))
        return bool(self._undone) and compaction is not None and not compaction.manual

    def _note_unlogged_summary(self, compaction: LoggedCompaction | None, turn: int) -> None:
        """Its call sent the whole history. The cache served the last request, unless a pause had ended it."""
        if not compaction or compaction.billed or not turn:
            return
        calls = self._thread.calls
        last, following = calls[turn - 1], calls[min(turn, len(calls) - 1)]
        read = 0 if _has_expired(last, following) else min(last.usage.input_tokens or 0, compaction.at)
        written = compaction.at - read if self._thread.writes else 0
        usage = replace(
            last.usage,
            input_tokens=compaction.at,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=round(written * (last.usage.long_write_share or 0)),
            output_tokens=compaction.size.wrote,
        )
        self.unlogged_summaries.append(replace(last, usage=usage))

    def _append(self, node: int, *, is_put_back: bool) -> None:
        self._more_tokens -= self._recorded_sizes[node]
        if is_put_back:
            self._left_out.add(node)
        if node not in self._left_out:
            self._more_tokens += self._sizes[node]
            self._surface.append(node)
            self._session.append(self._messages[node])

    def _replace(self, event: Replace, moment: Moment) -> None:
        """A compaction that stays, such as a manual one, also ends what the copy alone still held."""
        if id(event) in self._thread.compactions:
            self._surface = [node for node in moment.surface if node not in self._left_out]
            self._more_hidden = 0
        elif not moment.removed or not self._left_out.issuperset(moment.removed):
            removed, following = set(moment.removed), set(moment.surface[event.start :])
            places = (at for at, node in enumerate(self._surface) if node in removed or node in following)
            start = next(places, len(self._surface))
            self._surface[start:] = [*moment.added, *(n for n in self._surface[start:] if n not in removed)]
        else:
            self._left_out.update(moment.added)
        self._session.rewrite([self._messages[node] for node in self._surface], by=event.by)
        self._more_tokens = sum(self._sizes[node] for node in self._surface) - self._recorded(moment.surface)

    def _call(self, call: Call, moment: Moment, follows_undone: bool) -> None:
        if follows_undone and moment.turn > 1:
            before, after = (self._thread.counter.preamble(moment.tools, moment.turn - n) for n in (2, 1))
            self._more_hidden += before - after
        # A harness may rearrange what it put back, so the second call after a compaction can miss too.
        is_near = not self._undone.isdisjoint((moment.turn - 1, moment.turn - 2))
        is_near |= moment.turn - 1 in self._edited
        read = self._read_without_rewrite(call) if is_near else self._read(call)
        if moment.turn in self._skipped_calls:
            # Its miss, if it had one, falls to the next call instead.
            self._missed_read = read
            if self._last:
                self._last = call, self._last[1]
            return
        if self._missed_read is not None:
            read, self._missed_read = min(read, self._missed_read), None
        self._session.record(copy := self._resized(call, read))
        if copy.usage.input_tokens:
            self._last = call, copy.usage.input_tokens

    def _read(self, call: Call) -> int:
        """What the cache serves of the new request: as much less than the last request as the log shows."""
        read = call.usage.cache_read_tokens or 0
        if self._last and 2 * read >= self._prefix + (last := self._last[0].usage.input_tokens or 0):
            return self._last[1] - (last - read)
        return read + round(self._earlier.more_prefix * min(1, read / self._prefix))

    def _read_without_rewrite(self, call: Call) -> int:
        """All of the last request, unless a pause would have emptied the cache anyway."""
        if not (self._last and self._has_cache) or call.usage.cache_read_tokens is None:
            return self._read(call)
        last, size = self._last
        return self._read(call) if _has_expired(last, call) else size

    def _resized(self, call: Call, read: int) -> Call:
        usage = call.usage
        if not usage.input_tokens:
            return call
        tokens = max(
            1, usage.input_tokens + self._more_tokens + self._more_hidden + self._earlier.more_prefix
        )
        read = min(max(read, 0), tokens)
        usage = replace(usage, input_tokens=tokens, cost=None)
        if usage.cache_read_tokens is not None:
            usage = replace(usage, cache_read_tokens=read)
        if usage.cache_write_tokens:
            written = max(0, tokens - read - fresh_tokens(call.usage))
            long = round(written * (call.usage.long_write_share or 0))
            usage = replace(usage, cache_write_tokens=written, cache_write_1h_tokens=long)
        return replace(call, usage=usage)

    def _recorded(self, nodes: Iterable[int]) -> int:
        return sum(self._recorded_sizes[node] for node in nodes)


def _share_of(rereads: Iterable[int], share: float) -> Iterator[int]:
    """No log tells which rereads a change caused, so a share of them is taken, evenly spread."""
    due = 0.5
    for call in rereads:
        due += share
        if due >= 1:
            due -= 1
            yield call


def _only_names(files: Sequence[str], messages: Sequence[Message]) -> bool:
    """Whether these messages call tools, and each call names one of the files."""
    calls = [call for message in messages for call in message.tool_calls]
    return bool(calls) and all(any(file in call.arguments for file in files) for call in calls)


def _has_expired(last: Call, call: Call) -> bool:
    """Whether a pause or another model left this call nothing of what the last one stored."""
    is_long = (call.usage.long_write_share or 0) > 0.5
    life = long_life(call.model) if is_long else cache_rules(call.model or "").expiry
    return bool(life and call.time and last.time and call.time - last.time > life) or call.model != last.model


def _is_from_harness(message: Message) -> bool:
    return message.role == "system" or message.origin == "injected"
