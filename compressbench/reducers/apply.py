"""How a reducer is run, and how its result becomes what the model sees."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from compressbench.errors import ConfigError, SessionError
from compressbench.message import Message, ToolCall
from compressbench.reducers.context import Context, Conversation, Draft, arrivals, conversation_of
from compressbench.scrub import scrub
from compressbench.session.edits import Edit, edits, is_rewording, shared, unpaired

if TYPE_CHECKING:
    from compressbench.reducers.base import Reducer


async def prepare_call(reducer: "Reducer", conversation: Conversation) -> None:
    """Apply a side's reducer for the agent's next call. After that call, no result here is fresh."""
    nodes = conversation.session.nodes
    conversation.fresh = {node for node in range(conversation.seen, len(nodes)) if nodes[node].is_result}
    await apply(reducer, conversation)
    conversation.seen, conversation.last_call = len(nodes), conversation.next_call.made()


async def propose(
    reducer: "Reducer", conversation: Conversation, draft: Draft | None = None
) -> list[Message] | None:
    """Run a reducer without making its result the surface. None means that it changed nothing."""
    result = await conversation.call(reducer.reduce, Context(conversation, reducer, draft))
    if result == (before := (draft or conversation.session).messages):  # the usual case, and quick to tell
        return None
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
    session, fresh = conversation.session, conversation.fresh
    before, known = session.messages, len(session.checkpoints)
    changes = edits(before, after)
    if not all(_is_sound(message) for change in changes for message in change.messages):
        raise TypeError(
            f"{reducer.label} gave a message whose text is not a str, or whose calls are malformed"
        )
    if not all(is_rewording(change, before) for change in changes):
        _check_shape(reducer, before, after)
    if id(reducer) not in conversation.labels:
        conversation.labels[id(reducer)] = scrub(reducer.label, reducer.secrets())
    for change in changes:
        conversation.counter.replaced(before[change.start : change.stop], change.messages)
    session.edit(changes, by=conversation.labels[id(reducer)])
    # For the next reducer of a chain, a rewritten result is fresh only if the one that it replaces was.
    for checkpoint in session.checkpoints[known:]:
        calls = {session.nodes[node].tool_call_id for node in fresh.intersection(checkpoint.shadowed)}
        fresh.difference_update(checkpoint.shadowed)
        made = ((node, session.nodes[node]) for node in checkpoint.replacement if calls)
        fresh.update(node for node, message in made if message.is_result and message.tool_call_id in calls)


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


def calls_where(context: Context, is_wanted: Callable[[ToolCall], bool]) -> set[str]:
    """The ids of the conversation's tool calls of one kind."""
    calls: set[str] = context.state.setdefault("calls", set())
    calls.update(call.id for message in arrivals(context) for call in message.tool_calls if is_wanted(call))
    return calls


def new_edits(context: Context, proposed: list[Message]) -> list[Edit]:
    """A reducer proposes again whatever its wrapper refused or altered. Those edits are settled already."""
    before, (answered, last_proposed) = context.messages, context.state.get("settled", ([], []))
    if len(proposed) == len(before):
        start = min(shared(before, answered), shared(proposed, last_proposed))
        proposed = before[:start] + proposed[start:]
    return edits(before, proposed)
