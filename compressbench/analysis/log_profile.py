"""All that is kept of a log once it is closed: its threads' bills, and what tells it from other logs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import xxhash

from compressbench.agents.recorded import RecordedThread
from compressbench.agents.replay import Replay
from compressbench.analysis.definitions import DefinitionBill, uses
from compressbench.analysis.lifetimes import CallRow, Charged, Miss, ThreadBill
from compressbench.engine.bill import UNNAMED, tariffs_for
from compressbench.engine.pair import LogNote, Task
from compressbench.engine.recorder import Recorder
from compressbench.logs.selection import SessionInfo
from compressbench.pricing.prices import Catalogue
from compressbench.reducers.what_if import SummarySize, token_scale
from compressbench.scrub import scrub, scrubber
from compressbench.session.edits import tool_of
from compressbench.session.events import OfferTools
from compressbench.session.program import SKILL, LimitShare, ProgramInfo
from compressbench.session.session import Session
from compressbench.session.tokens import TokenCounter
from compressbench.wire.content import minified

MAIN = "main"


class ThreadProfile(NamedTuple):
    """All that is kept of a thread once its log is closed.

    `offered` has the definitions that are tools or skills, and `uses` counts their calls. `ended` is the
    time of the last call, or 0 if the log has no times. `program` is kept without its texts. `compactions`
    has what each of the thread's own left, in the tokens of earlier models. `long_cache` is whether its
    latest write to the cache had the long life, where the usage tells.
    """

    session: str
    thread: str
    items: Sequence[Charged]
    calls: Sequence[CallRow]
    misses: Sequence[Miss]
    definitions: Sequence[DefinitionBill]
    offered: frozenset[str]
    uses: dict[str, int]
    prefix_price: float
    format: str
    program: ProgramInfo
    ended: float
    compactions: Sequence[SummarySize] = ()
    long_cache: bool | None = None


class ResultSizes(NamedTuple):
    """A log's tool results: their `characters` by tool, and how many of those are the `layout` of JSON."""

    characters: dict[str, int]
    layout: int


class LogProfile(NamedTuple):
    """One session, its main thread first. `prices` is a digest of those that its `models` were billed at.

    `starts` has a hash of each start of the session, the whole of it last, and `prompt` one of its first
    prompt.
    """

    threads: list[ThreadProfile]
    notes: list[LogNote]
    models: set[str]
    main_models: set[str]
    prices: str
    results: ResultSizes
    starts: list[int]
    prompt: int | None
    task: str | None
    info: SessionInfo
    limits: list[LimitShare]


async def profile_log(task: Task, catalogue: Catalogue) -> LogProfile:
    """Bill a log through a replay with no reducer, so that a profile and a replay's baseline agree."""
    recorder = Recorder(reducer=None, model=None, label=None, counter=TokenCounter())
    await Replay().run(task.work, recorder)
    steps = recorder.steps()
    tariffs, profiles = tariffs_for(steps, catalogue), list[ThreadProfile]()
    for recorded, thread in zip(task.work, recorder.threads, strict=True):
        bill = ThreadBill(recorded, thread.meter.steps, tariffs)
        name = scrub(recorded.name) if profiles else MAIN
        profiles.append(_thread_profile(task.name, name, recorded, bill))
    recorder.close()
    models = {step.model or UNNAMED for step in steps}
    main_models = {step.model or UNNAMED for step in steps if step.main}
    session: Session = task.work[0].session
    return LogProfile(
        threads=profiles,
        notes=list(task.notes),
        models=models,
        main_models=main_models,
        prices=catalogue.digest(models, main_models),
        results=_result_sizes([thread.session for thread in task.work]),
        starts=_starts(session),
        prompt=next((_hash(message.text) for message in session.nodes if message.is_prompt), None),
        task=session.task,
        info=SessionInfo.of(task.name, [thread.session for thread in task.work]),
        limits=session.limits,
    )


def _thread_profile(log: str, name: str, recorded: RecordedThread, bill: ThreadBill) -> ThreadProfile:
    session = recorded.session
    shares = [share for call in recorded.calls if (share := call.usage.long_write_share) is not None]
    offers = (event for event in session.log if isinstance(event, OfferTools))
    tools = {tool.name for offer in offers for tool in offer.tools}
    skills = {name for name in session.program.definitions.values() if name.startswith(SKILL)}
    return ThreadProfile(
        session=log,
        thread=name,
        items=bill.items,
        calls=bill.calls,
        misses=bill.misses,
        definitions=bill.definitions,
        offered=frozenset(tools | skills),
        uses=dict(uses(session)),
        prefix_price=bill.prefix_price,
        format=session.format,
        program=replace(session.program, definitions={}),
        ended=max(call.time or 0 for call in session.calls),
        compactions=[one.size.scaled(1 / token_scale(one.model)) for one in recorded.compactions.values()],
        long_cache=shares[-1] > 0.5 if shares else None,
    )


def _result_sizes(threads: Sequence[Session]) -> ResultSizes:
    characters, layout = Counter[str](), 0
    for history in (thread.history for thread in threads):
        for at, message in enumerate(history):
            if message.is_result:
                characters[tool_of(history, at) or ""] += len(message.text)
                layout += len(message.text) - len(minified(message.text))
    public, by_public_name = scrubber(), Counter[str]()
    for tool, size in characters.items():
        by_public_name[public(tool)] += size
    return ResultSizes(dict(by_public_name), layout)


def _starts(session: Session) -> list[int]:
    first = session.calls[0]
    starts = [_hash(repr((first.time, first.usage.input_tokens)))]
    for message in session.nodes:
        start = _hash(message.text, starts[-1])
        for call in message.tool_calls:
            start = _hash(call.id + call.name + call.arguments, start)
        starts.append(start)
    return starts


def _hash(text: str, seed: int = 0) -> int:
    """The same in every process, unlike `hash`."""
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"), seed)
