"""Small scenarios, conversations and frames that several test modules share."""

import asyncio
from pathlib import Path

import pandas as pd
from hypothesis import strategies as st

import compressbench as cb
from compressbench.message import ToolCall
from compressbench.reducers.apply import prepare_call
from compressbench.reducers.context import Conversation

LOGS = Path(__file__).parents[2] / "fixtures" / "logs"
SHORT_LOGS = sorted(LOGS.glob("*.jsonl"))
TIMES = ["seconds", "reducer_seconds", "retries"]


def small():
    """A handbook whose middle fact `cutter()` loses."""
    return cb.scenarios.large_read(size=4000)


def cutter():
    return cb.LineReducer(limit=1000)


def assert_same_frames(first, second):
    """Equal but for how long things took."""
    for name in ("runs", "steps", "facts", "pairs", "verdicts", "ranking"):
        frames = (getattr(report, name).drop(columns=TIMES, errors="ignore") for report in (first, second))
        pd.testing.assert_frame_equal(*frames, obj=name)


def turn(*results, name="t"):
    """An assistant's calls, and their results."""
    calls = tuple(ToolCall(f"{name}{number}", "read", "{}") for number in range(len(results)))
    answers = [
        cb.Message("tool", text, tool_call_id=call.id) for call, text in zip(calls, results, strict=True)
    ]
    return [cb.Message("assistant", tool_calls=calls), *answers]


def reduced(reducer, messages):
    """The surface after one application."""
    session = cb.Session.from_messages(messages)
    asyncio.run(prepare_call(reducer, Conversation(session=session)))
    return session.messages


def shortened(reducer, text):
    return reduced(reducer, [cb.Message("user", "go"), *turn(text)])[-1].text


@st.composite
def conversations(draw):
    """Well paired, opening with a system prompt and a user's, and with ids that repeat."""
    texts = st.builds(lambda word, times: f"{word} " * times, st.sampled_from("abc"), st.integers(0, 300))
    messages = [cb.Message("system", "rules"), cb.Message("user", draw(texts))]
    for results in draw(st.lists(st.lists(texts, max_size=3), max_size=8)):
        ending = [cb.Message("assistant", draw(texts)), cb.Message("user", draw(texts))]
        messages += turn(*results) if results else ending
    return messages


def runs_frame(off_tokens, on_tokens, on_coverage=1.0):
    """What another harness might hand to `summarize`."""
    sides = [("off", off_tokens, 1.0), ("on", on_tokens, on_coverage)]
    return pd.concat(
        [
            pd.DataFrame({"scenario": "s", "side": side, "status": "completed", "input_tokens": tokens})
            .assign(fact_coverage=coverage)
            .reset_index(names="repetition")
            for side, tokens, coverage in sides
        ],
        ignore_index=True,
    )


def spending_of(logs, prices=None):
    """What a profile is made from, which the functions of harnesses/ take."""
    return cb.profile(logs, prices=prices)._spending
