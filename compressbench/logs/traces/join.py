"""Model calls joined into threads and sessions.

A call continues an earlier one if its request holds that call's request or reply, names the reply, or starts
again from the summary that it wrote. A chain of such calls is a thread. Threads are one session if they share
a conversation's id or a trace, or if one branches off another.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby, zip_longest

from compressbench.logs.base import add_thread, compact, mended, note
from compressbench.logs.traces.bodies import has_text
from compressbench.logs.traces.spans import Span, model_calls
from compressbench.message import Message
from compressbench.session.edits import edits, system_length
from compressbench.session.events import OfferTools
from compressbench.session.session import Session
from compressbench.wire.content import as_text, json_value, merged

NO_TEXT = (
    "Some calls have usage but no text that can be read: the tracer left it out, hid it or cut it short. "
    "They are in the bill, and no reducer is applied to them."
)
_SHORTEST_SUMMARY = 200  # characters
_RECENT_SUMMARIES = 100

Parents = dict[Span, Span]


def sessions_of(spans: Iterable[Span]) -> Iterator[Session]:
    """The sessions in the order of their first calls. `sources` are the files that hold their calls."""
    calls = list(filter(_was_billed, model_calls(spans)))
    for call in calls:
        if not has_text(call.request):
            call.request = []
    parents = _parents(calls)
    for members in _grouped(calls, parents):
        yield _session(members, parents)


def _was_billed(call: Span) -> bool:
    """A call that was refused, or has not ended, has neither usage nor a reply."""
    return bool(call.usage.input_tokens or (call.reply and has_text(call.request)))


def _parents(calls: Sequence[Span]) -> Parents:
    """The call that each continues."""
    parents: Parents = {}
    continued: set[Span] = set()
    offered: dict[Hashable, list[Span]] = defaultdict(list)
    summarizers: deque[Span] = deque(maxlen=_RECENT_SUMMARIES)
    for call in calls:
        if not call.request:
            continue
        if candidates := next(filter(None, map(offered.get, _wanted_keys(call))), None):
            # Runs of one task can be equal so far, and each must go on from a call of its own.
            while len(candidates) > 1 and candidates[-1] in continued:
                candidates.pop()
            parents[call] = candidates[-1]
            continued.add(candidates[-1])
        elif summarizer := next((one for one in summarizers if _starts_from(call, one)), None):
            parents[call] = summarizer
        for key in _offered_keys(call):
            offered[key].append(call)
        if _summary_in(call):
            summarizers.appendleft(call)
    return parents


def _summary_in(call: Span) -> str:
    """The reply, if it could be a summary: a long text, in answer to a prompt that follows some history."""
    if not call.reply or call.reply.tool_calls or not call.request[-1].is_prompt:
        return ""
    is_summary = len(call.reply.text) >= _SHORTEST_SUMMARY and _has_reply(call.request)
    return call.reply.text.strip() if is_summary else ""


def _starts_from(call: Span, summarizer: Span) -> bool:
    """Whether the same agent goes on with that call's summary in place of its history."""
    if _has_reply(call.request) or call.conversation != summarizer.conversation:
        return False
    system, its_system = (one.request[: system_length(one.request)] for one in (call, summarizer))
    summary = _summary_in(summarizer)
    return bool(summary) and system == its_system and any(summary in one.text for one in call.request)


def _has_reply(request: Sequence[Message]) -> bool:
    return any(message.role == "assistant" for message in request)


def _offered_keys(call: Span) -> list[Hashable]:
    keys = _keys(call, call.request, call.reply)
    if call.reply_id:
        keys.append(call.reply_id)
    return keys + [(call.conversation, asked.id) for asked in (call.reply.tool_calls if call.reply else ())]


def _wanted_keys(call: Span) -> list[Hashable]:
    start, stop = _last_reply(call.request)
    if start < stop:
        return _keys(call, call.request[:start], merged(call.request[start:stop]))
    # Where the server keeps the history, a request holds only what is new.
    keys: list[Hashable] = [call.follows] if call.follows else []
    return keys + [(call.conversation, result.tool_call_id) for result in call.request if result.tool_call_id]


def _keys(call: Span, request: Sequence[Message], reply: Message | None) -> list[Hashable]:
    """What an exchange is found by, the surest first. Within a trace, less must match than across traces."""
    start, stop = _last_reply(request)
    if stop == len(request):  # the request ended with the beginning of its reply
        request = request[:start]
    history, said = hash(tuple(map(id, request))), _gist(reply)
    prompts = [message for message in request if message.role == "user"]
    here, anywhere = ("here", call.conversation or call.trace), ("anywhere", call.conversation)
    return [
        (here, history, said),
        (anywhere, history, said),
        (here, said),  # the agent edited the history
        (here, history),  # it reworded the reply
        (anywhere, tuple(map(id, request[-1:])), said),
        (anywhere, tuple(map(id, prompts[-1:])), said),  # it dropped the last turn's tool calls
        (anywhere, history),
    ]


def _gist(reply: Message | None) -> Hashable:
    """A reply without what changes when it is sent back: ids, reasoning and the layout of arguments."""
    if reply is None:
        return None
    calls = ((call.name, as_text(json_value(call.arguments))) for call in reply.tool_calls)
    return reply.text.strip(), *calls


def _last_reply(request: Sequence[Message]) -> tuple[int, int]:
    """The slice of the last messages that the model wrote. Empty if there is none."""
    stop = len(request)
    while stop and request[stop - 1].role != "assistant":
        stop -= 1
    start = stop
    while start and request[start - 1].role == "assistant":
        start -= 1
    return start, stop


def _grouped(calls: Sequence[Span], parents: Parents) -> Iterable[list[Span]]:
    """The calls of each session."""
    joined: dict[Hashable, Hashable] = {}

    def root(call: Span) -> Hashable:
        first = key = call.conversation or call.trace
        while key in joined:
            key = joined[key]
        if key != first:
            joined[first] = key
        return key

    for call, parent in parents.items():
        if (own := root(call)) != (earlier := root(parent)):
            joined[own] = earlier
    sessions = defaultdict(list)
    for call in calls:
        sessions[root(call)].append(call)
    return sessions.values()


def _chains(calls: Sequence[Span], parents: Parents) -> list[list[Span]]:
    """The calls of each thread. Where a conversation branches, the longest branch goes on with it."""
    length = dict.fromkeys(calls, 1)
    following: dict[Span, Span] = {}
    for call in reversed(calls):
        if (parent := parents.get(call)) and length[call] >= length[parent]:
            length[parent], following[parent] = length[call] + 1, call
    later = set(following.values())
    chains = [[call] for call in calls if call.request and call not in later]
    for chain in chains:
        while after := following.get(chain[-1]):
            chain.append(after)
    return chains


def _session(calls: Sequence[Span], parents: Parents) -> Session:
    """The main thread is the one that lasts longest, since an agent outlasts its subagents."""
    chains = _chains(calls, parents)
    if chains:
        main = max(chains, key=lambda chain: ((chain[-1].start or 0) - (chain[0].start or 0), len(chain)))
        chains.sort(key=lambda chain: chain is not main)
    threads = list(map(_thread, chains))
    if textless := [call for call in calls if not call.request]:
        threads.append(Session((call.call for call in textless), format=textless[0].format))
        note(threads[0], NO_TEXT)
    session, *others = threads
    for number, thread in enumerate(others, 2):
        add_thread(session, f"thread {number}" if thread.nodes else "calls with no text", thread)
    first = calls[0]
    session.id = first.conversation or (first.trace if isinstance(first.trace, str) else None)
    sources = list(dict.fromkeys(call.path for call in calls))
    for thread in threads:
        thread.sources = sources
    return session


def _thread(calls: Sequence[Span]) -> Session:
    """A reply joins the history as the next request shows it, since that is what was paid for."""
    session, last = Session(format=calls[0].format), None
    for call, following in zip_longest(calls, calls[1:]):
        if following and _starts_from(following, call):
            _advance(session, last, call.request[:-1])
            _compact(session, call, following.request)
            last = replace(following, reply=None)  # its request is the surface already
            continue
        _advance(session, last, call.request)
        if call.tools != session.tools:
            session.record(OfferTools(call.tools))
        session.record(call.call)
        last = call
    if reply := calls[-1].reply:
        session.append(reply)
    return session


def _compact(session: Session, summarizer: Span, request: Sequence[Message]) -> None:
    summary = _summary_in(summarizer)
    surface = [replace(one, origin="checkpoint") if summary in one.text else copy(one) for one in request]
    call = replace(summarizer.call, purpose="summary")
    compact(session, surface, summary=summary, by=f"{session.format} compact", call=call)


def _advance(session: Session, last: Span | None, request: list[Message]) -> None:
    """Make this request the surface."""
    known = last.request if last else []
    start, stop = _last_reply(request)
    if last and last.reply and start == stop:
        _append(session, [last.reply, *request[system_length(request) :]])
    elif request[: len(known)] == known:
        _append(session, request[len(known) :])
    else:
        _append(session, request[start:])
        summaries = {one.text: one for one in session.messages if one.origin == "checkpoint"}
        changes = edits(session.messages, [summaries.get(one.text, one) for one in _tidied(session, request)])
        copies = [change._replace(messages=tuple(map(copy, change.messages))) for change in changes]
        session.edit(copies, by=f"{session.format} edit")


def _append(session: Session, messages: Sequence[Message]) -> None:
    for message in _tidied(session, messages):
        session.append(copy(message))  # sizes are kept by identity, and equal messages are one object here


def _tidied(session: Session, messages: Sequence[Message]) -> list[Message]:
    """With the parts of each reply as one message, and each result paired with its call."""
    tidy: list[Message] = []
    for is_reply, run in groupby(messages, lambda message: message.role == "assistant"):
        if is_reply:
            tidy.append(merged(list(run)))
        else:
            tidy += _with_call_ids(tidy[-1] if tidy else None, list(run))
    return mended(session, tidy)


def _with_call_ids(reply: Message | None, following: list[Message]) -> Iterator[Message]:
    """Tracers drop a result's id, or write another of its call's ids. Such results go by their order."""
    asked = [call.id for call in reply.tool_calls] if reply else []
    answered = {message.tool_call_id for message in following}
    unanswered = [call_id for call_id in asked if call_id not in answered]
    for message in following:
        if message.role == "tool" and message.tool_call_id not in asked and unanswered:
            yield replace(message, tool_call_id=unanswered.pop(0))
        else:
            yield message
