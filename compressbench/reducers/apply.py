"""How a reducer is run, and how its result becomes what the model sees."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from compressbench.errors import ConfigError, SessionError
from compressbench.message import Message
from compressbench.models.providers import binds_thinking
from compressbench.reducers.context import (
    Context,
    Conversation,
    Draft,
    cache_of,
    conversation_of,
    still_fresh,
)
from compressbench.reducers.repairs import (
    STALE_THINKING,
    with_live_pointers,
    with_pinned,
    with_system_turns_in_place,
    without_stale_thinking,
)
from compressbench.scrub import scrub
from compressbench.session.edits import Edit, edits, is_rewording, shared, unpaired
from compressbench.session.events import NO_USAGE
from compressbench.session.session import Checkpoint

if TYPE_CHECKING:
    from compressbench.reducers.base import Reducer

THINKING_REMOVED = (
    "This model binds its thinking to the history, so the thinking after each edit was removed, and the "
    "model lost that reasoning."
)


async def prepare_call(reducer: "Reducer", conversation: Conversation) -> None:
    """Apply a reducer for the agent's next call. Every study and every compressor does it through here."""
    session, nodes = conversation.session, conversation.session.nodes
    arrived = range(conversation.seen, len(nodes))
    conversation.fresh = {node for node in arrived if nodes[node].is_result}
    if reply := next((nodes[node] for node in arrived if nodes[node].role == "assistant"), None):
        conversation.sizes.wrote(reply, conversation.last_usage)
    before, known = session.messages, len(session.checkpoints)
    unseen = {id(nodes[node]) for node in conversation.fresh}
    await apply(reducer, conversation)
    if made := session.checkpoints[known:]:
        _repair(conversation, before, made, unseen, by=_label(reducer, conversation))
    conversation.seen, conversation.last_call = len(nodes), conversation.next_call.made()
    conversation.last_usage = NO_USAGE


def _repair(
    conversation: Conversation, before: list[Message], made: list[Checkpoint], unseen: set[int], by: str
) -> None:
    session = conversation.session
    after = session.messages
    gone = [session.nodes[node] for checkpoint in made for node in checkpoint.shadowed]
    if any(message.is_pinned for message in gone):
        after = with_pinned(before, after)
    if any(len(one.shadowed) != 1 or len(one.replacement) != 1 for one in made):
        after = with_system_turns_in_place(before, after)
    # A result that is cut as it arrives is still what a pointer to it means.
    if results := [one for one in gone if one.role == "tool" and id(one) not in unseen]:
        after = with_live_pointers(before, after, results)
    if not session.shows(after):
        _commit(conversation, edits(session.messages, after), by)
    remove_stale_thinking(conversation, before)


def remove_stale_thinking(conversation: Conversation, sent: list[Message]) -> None:
    """For a model that binds its thinking to the history, from where the surface differs from `sent`."""
    model = conversation.next_call.model or ""
    if binds_thinking(model) and not model.startswith("deepseek:"):  # it answers to Claude's names too
        messages = conversation.session.messages
        if changes := edits(messages, without_stale_thinking(sent, messages)):
            _commit(conversation, changes, STALE_THINKING)
            conversation.notes[THINKING_REMOVED] = False


async def propose(
    reducer: "Reducer", conversation: Conversation, draft: Draft | None = None
) -> list[Message] | None:
    """Run a reducer without making its result the surface. None means that it changed nothing."""
    result = await conversation.call(reducer.reduce, Context(conversation, reducer, draft))
    is_same = result == draft.messages if draft else conversation.session.shows(result)
    if is_same:  # the usual case, and quick to tell
        return None
    before = (draft or conversation.session).messages
    after = list(result) if isinstance(result, Sequence) else None
    if after is None or not {Message}.issuperset(map(type, after[shared(before, after) :])):
        raise TypeError(f"{reducer.label} must return a list of Message")
    return after


async def preview(reducer: "Reducer", context: Context, draft: Draft) -> list[Message]:
    """What a reducer would make of a draft, for another reducer that may then take only a part of it."""
    known = len(context.session.checkpoints)
    proposed = await propose(reducer, conversation_of(context), draft)
    if len(context.session.checkpoints) > known:
        raise ConfigError(f"{reducer.label} edits the session itself, so its changes cannot be held back")
    return draft.messages if proposed is None else proposed


async def apply(reducer: "Reducer", conversation: Conversation) -> None:
    """Run a reducer and make its result the surface, unless a provider would refuse that."""
    if (after := await propose(reducer, conversation)) is None:
        return
    before = conversation.session.messages
    changes = edits(before, after)
    if not all(_is_sound(message) for change in changes for message in change.messages):
        raise TypeError(
            f"{reducer.label} gave a message whose text is not a str, or whose calls are malformed"
        )
    if not all(is_rewording(change, before) for change in changes):
        _check_shape(reducer, before, after)
    _commit(conversation, changes, _label(reducer, conversation))


def _label(reducer: "Reducer", conversation: Conversation) -> str:
    if id(reducer) not in conversation.labels:
        conversation.labels[id(reducer)] = scrub(reducer.label, reducer.secrets())
    return conversation.labels[id(reducer)]


def _commit(conversation: Conversation, changes: list[Edit], by: str) -> None:
    session, fresh = conversation.session, conversation.fresh
    before, known = session.messages, len(session.checkpoints)
    for start, stop, messages in changes:
        conversation.counter.replaced(before[start:stop], messages)
        conversation.sizes.replaced(before[start:stop], messages)
    session.edit(changes, by=by)
    # For the next reducer of a chain, a rewritten result is fresh only if the one that it replaces was.
    for checkpoint in session.checkpoints[known:]:
        if replaced := fresh.intersection(checkpoint.shadowed):
            fresh.difference_update(replaced)
            old = [session.nodes[node] for node in replaced]
            new = [session.nodes[node] for node in checkpoint.replacement]
            fresh.update(checkpoint.replacement[at] for at in still_fresh(old, new))


def _is_sound(message: Message) -> bool:
    arguments = (getattr(call, "arguments", None) for call in message.tool_calls)
    return all(isinstance(text, str) for text in (message.text, message.reasoning, *arguments))


def _check_shape(reducer: "Reducer", before: list[Message], after: list[Message]) -> None:
    if not after:
        raise SessionError(f"{reducer.label} left no message to send")
    # Real logs have calls that never got a result. Only a new fault is the reducer's.
    if (faults := unpaired(after)) and (new := Counter(faults) - Counter(unpaired(before))):
        raise SessionError(
            f"{reducer.label} broke the tool pairing: {next(iter(new))}. "
            "A call and its results must stay or go together."
        )


def new_edits(context: Context, proposed: list[Message]) -> list[Edit]:
    """The edits that a wrapped reducer proposes, less those that its wrapper has answered before."""
    before = context.messages
    answered, last_proposed = cache_of(context).get("settled", ([], []))
    if len(proposed) == len(before):
        start = min(shared(before, answered), shared(proposed, last_proposed))
        proposed = before[:start] + proposed[start:]
    return edits(before, proposed)
