"""What a trace shows of a reducer: the edits that an agent made to its history between two calls."""

from collections.abc import Iterator, Sequence

from compressbench.agents.recorded import RecordedThread
from compressbench.session.events import Event, Replace
from compressbench.session.session import Moment

_LEAST_SHARE = 0.05  # of the largest request; agents with no reducer drop a reminder or a thought too


def is_edit(event: Event) -> bool:
    """A new system prompt is none, since many agents put the date in it."""
    if not isinstance(event, Replace) or not event.by.endswith(" edit"):
        return False
    return all(message.role != "system" for message in event.messages)


def edits_in(thread: RecordedThread) -> Iterator[Moment]:
    return (moment for moment in thread.session.timeline() if is_edit(moment.event))


def reduced_from(thread: RecordedThread) -> int | None:
    """The size of the last request before the edits began to matter, or None if they never did."""
    nodes, size, removed = thread.session.nodes, thread.counter.messages, 0
    requests = [call.usage.input_tokens or 0 for call in thread.calls]
    least = _LEAST_SHARE * max(requests)
    for moment in edits_in(thread):
        removed += size(nodes[node] for node in moment.removed) - size(nodes[node] for node in moment.added)
        if removed > least > 0:
            return requests[moment.turn - 1]
    return None


def without_summarizers(threads: Sequence[RecordedThread]) -> list[RecordedThread]:
    """The threads, less each lone call whose reply an edit put into a history."""
    added = [one.session.nodes[node].text for one in threads for at in edits_in(one) for node in at.added]

    def is_summarizer(thread: RecordedThread) -> bool:
        replies = [
            message.text.strip() for message in thread.session.nodes[-1:] if message.role == "assistant"
        ]
        return len(thread.calls) == 1 and any(reply and reply in text for reply in replies for text in added)

    return [threads[0], *(thread for thread in threads[1:] if not is_summarizer(thread))]
