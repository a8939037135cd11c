"""What a log's recorded usage tells of the input that the log leaves out."""

from compressbench.engine.meter import Hidden, Meter
from compressbench.session.events import AGENT
from compressbench.session.session import Session
from compressbench.session.tokens import TokenCounter


def hidden_input(thread: Session, counter: TokenCounter) -> Hidden | None:
    """None where the log omits a part and has no usage to size it by.

    The fixed part is the first recorded input, less what the log shows of that call. What the later calls
    still leave unexplained is shared among the turns that they carried.
    """
    has_system = any(message.role == "system" for message in thread.nodes)
    if has_system and thread.tools:
        return Hidden(warm=thread.calls[0].usage.cache_read_tokens or 0)
    meter = Meter(counter, None, hidden=Hidden(per_turn=1))  # so that a step's hidden tokens count its turns
    meter.read(thread)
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
