"""What one log shows of the settings that it ran under, and of how its work went."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from compressbench.agents.recorded import RecordedThread
from compressbench.changes.edits import reduced_from
from compressbench.changes.outputs import tool_outputs
from compressbench.changes.rereading import Rereads, ThreadRounds, summed
from compressbench.engine.bill import UNNAMED
from compressbench.engine.pair import Task
from compressbench.pricing.cache import cache_rules
from compressbench.reducers.context import long_life
from compressbench.session.events import Call
from compressbench.session.session import Session

CODEX_CHARACTERS = 4.8
"""The characters of output that Codex allows for each token of its limit."""


class SeenCompaction(NamedTuple):
    """An automatic one. It came `at` a size of request, whereas the `last` request had been let through.

    `instructions` are the tokens that asked for the summary, where its call is `billed`.
    """

    last: int
    at: int
    summary: int
    put_back: int
    instructions: int
    kept_last_round: bool
    billed: bool


class Signs(NamedTuple):
    """Settings are those of the main conversation, and None where the log does not show them.

    `largest` is its largest request, and a trace shows its history `reduced_from` a request of this size on.
    `longest_output` is the most characters of a tool's output that were sent, and an output was `cut_at` this
    length or below. The counts of work include subagents.
    """

    model: str
    version: str | None
    prefix: int | None
    cache_ttl: float | None
    largest: int
    compactions: list[SeenCompaction]
    reduced_from: int | None
    longest_output: int
    cut_at: int | None
    after_compactions: list[Rereads]
    controls: Rereads
    prompts: int
    calls: int
    rereads: int
    results: int
    errors: int


async def signs_of(task: Task) -> Signs:
    threads: Sequence[RecordedThread] = task.work
    main, rounds = threads[0], [ThreadRounds(thread) for thread in threads]
    model = Counter(call.model or UNNAMED for call in main.calls).most_common(1)[0][0]
    results = [message for thread in threads for message in thread.session.history if message.is_result]
    longest_output, cut_at = _output_lengths(main.session)
    return Signs(
        model=model,
        version=main.session.program.version,
        prefix=prefix_size(main),
        cache_ttl=_cache_life(main, model),
        largest=max(call.usage.input_tokens or 0 for call in main.calls),
        compactions=_compactions(main),
        reduced_from=reduced_from(main),
        longest_output=longest_output,
        cut_at=cut_at,
        after_compactions=rounds[0].by_span(rounds[0].after_compactions()),
        controls=summed(rounds[0].by_span(rounds[0].controls())),
        prompts=sum(message.is_prompt for message in main.session.history),
        calls=sum(len(thread.calls) for thread in threads),
        rereads=sum(len(one.all_rereads()) for one in rounds),
        results=len(results),
        errors=sum(message.is_error for message in results),
    )


def prefix_size(thread: RecordedThread) -> int | None:
    """The first request without the user's prompt. None where that request holds earlier conversation."""
    first = next(moment for moment in thread.session.timeline() if moment.call)
    messages = [thread.session.nodes[node] for node in first.surface]
    if any(message.role == "assistant" or message.origin == "checkpoint" for message in messages):
        return None
    if not (tokens := thread.calls[0].usage.input_tokens):
        return None
    return max(1, tokens - thread.counter.messages(message for message in messages if message.is_prompt))


def _cache_life(thread: RecordedThread, model: str) -> float | None:
    written = sum(call.usage.cache_write_tokens or 0 for call in thread.calls)
    long = sum(call.usage.cache_write_1h_tokens or 0 for call in thread.calls)
    if not written:
        return None
    return long_life(model) if 2 * long > written else cache_rules(model).expiry


def _compactions(thread: RecordedThread) -> list[SeenCompaction]:
    found, last, summarized = [], 0, 0
    for moment in thread.session.timeline():
        event = moment.event
        if moment.call:
            last, summarized = moment.call.usage.input_tokens or last, 0
        elif isinstance(event, Call) and event.purpose == "summary":
            summarized = event.usage.input_tokens or 0
        elif last and (one := thread.compactions.get(id(event))) and not one.manual:
            at = max(last, one.at)
            history = last if one.kept_last_round else at
            instructions = max(0, summarized - history)
            found.append(SeenCompaction(last, at, *one.size, instructions, one.kept_last_round, one.billed))
    return found


def _output_lengths(thread: Session) -> tuple[int, int | None]:
    if tokens := thread.program.output_limit:
        return round(CODEX_CHARACTERS * tokens), round(CODEX_CHARACTERS * tokens)
    outputs = list(tool_outputs(thread))
    longest = max((output.shown for output in outputs if not output.file), default=0)
    if thread.format == "codex":
        # The model can ask for less output than the limit, so only the longest results can show that limit.
        is_limited = any(output.is_cut and output.shown >= 0.9 * longest for output in outputs)
        return longest, longest if is_limited else None
    return longest, min((output.whole for output in outputs if output.is_cut), default=None)
