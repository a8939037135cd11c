import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressbench.errors import ConfigError
from compressbench.message import Message, Tool, ToolCall, Usage
from compressbench.wire.anthropic import (
    from_anthropic,
    to_anthropic,
    tool_to_anthropic,
    usage_from_anthropic,
)
from compressbench.wire.openai import (
    from_openai,
    to_openai,
    tool_from_openai,
    tool_to_openai,
    usage_from_openai,
)

TEXT = st.text(min_size=1, max_size=20).filter(str.strip)


@st.composite
def conversations(draw):
    messages = [Message("user", draw(TEXT))]
    for turn, paths in enumerate(draw(st.lists(st.lists(TEXT, min_size=1, max_size=3), max_size=3))):
        arguments = (json.dumps({"path": path}, ensure_ascii=False) for path in paths)
        calls = tuple(ToolCall(f"call_{turn}_{n}", "read", text) for n, text in enumerate(arguments))
        messages.append(Message("assistant", draw(TEXT | st.just("")), tool_calls=calls))
        messages += [Message("tool", draw(st.text(max_size=20)), tool_call_id=call.id) for call in calls]
    return [*messages, Message("assistant", draw(TEXT))]


@given(conversations())
def test_a_conversation_survives_both_forms(messages):
    assert [from_openai(to_openai(message)) for message in messages] == messages
    system, turns = to_anthropic([Message("system", "Be brief."), *messages])
    assert system == "Be brief."
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * (len(turns) // 2)
    assert [message for turn in turns for message in from_anthropic(turn)] == messages


@pytest.mark.parametrize(
    "data",
    [
        {"role": "developer", "content": "Be brief.", "name": "ops"},
        {"role": "assistant", "content": "", "reasoning_content": ""},
        {"role": "assistant", "content": "a", "reasoning": "b", "reasoning_details": [{"data": "c"}]},
        {
            "role": "user",
            "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {}}],
        },
    ],
)
def test_an_openai_message_comes_back_as_it_was(data):
    assert to_openai(from_openai(data)) == data


@pytest.mark.parametrize(
    "data",
    [
        "hello",
        {"content": "a"},
        {"role": "user", "content": 5},
        {"role": "assistant", "tool_calls": 5},
        {"role": "assistant", "tool_calls": [{"id": "1"}]},
    ],
)
def test_what_is_no_openai_message_is_refused(data):
    with pytest.raises(ConfigError, match="must be"):
        from_openai(data)


def test_another_makers_call_is_made_fit_for_anthropic():
    call = Message("assistant", " ", tool_calls=(ToolCall("functions.read:0", "read", '{"path":'),))
    result = Message("tool", "bad", tool_call_id="functions.read:0", is_error=True)
    _, (asked, told) = to_anthropic([call, result, Message("user", "Go on")])
    assert asked["content"] == [
        {"type": "tool_use", "id": "functions_read_0", "name": "read", "input": {"input": '{"path":'}}
    ]
    assert told["content"] == [
        {"type": "tool_result", "tool_use_id": "functions_read_0", "content": "bad", "is_error": True},
        {"type": "text", "text": "Go on"},
    ]


def test_an_empty_text_block_is_not_sent_back():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    messages = from_anthropic({"role": "assistant", "content": [thinking, {"type": "text", "text": ""}]})
    assert to_anthropic(messages)[1][0]["content"] == [thinking]


def test_a_tool_is_read_from_either_form():
    tool = Tool("read", "Read a file.", {"type": "object"})
    assert tool_from_openai(tool_to_openai(tool)) == tool_from_openai(tool_to_anthropic(tool)) == tool


def test_cached_tokens_are_counted_once_in_every_form():
    expected = Usage(input_tokens=2000, cache_read_tokens=500, cache_write_tokens=300, output_tokens=100)
    totals = {"prompt_tokens": 2000, "completion_tokens": 100}
    details = {"prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 300}}
    copies = {"cache_read_input_tokens": 500, "cache_creation_input_tokens": 300}
    assert usage_from_openai(totals | details) == expected
    assert usage_from_openai(totals | details | copies | {"prompt_cache_hit_tokens": 500}) == expected
    assert usage_from_anthropic({"input_tokens": 1200, "output_tokens": 100, **copies}) == expected


def test_usage_that_is_absent_is_unknown():
    counted = usage_from_openai({"prompt_tokens": 5, "completion_tokens": 1, "prompt_tokens_details": None})
    assert counted == Usage(input_tokens=5, output_tokens=1)
    assert usage_from_openai({}) == usage_from_anthropic({}) == Usage()


def test_reasoning_that_gemini_counts_only_in_the_total_is_output():
    assert (
        usage_from_openai({"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}).output_tokens
        == 74
    )


def test_usage_keeps_what_changes_the_price():
    claude = usage_from_anthropic(
        {
            "cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 90},
            "output_tokens_details": {"thinking_tokens": 7},
            "speed": "fast",
        }
    )
    gpt = usage_from_openai(
        {
            "prompt_tokens_details": {"cache_write_tokens_details": {"ttl_12h_tokens": 80}},
            "completion_tokens_details": {"reasoning_tokens": 6},
        }
    )
    silent = usage_from_anthropic({"cache_creation_input_tokens": 100, "cache_creation": None})
    assert [(u.cache_write_1h_tokens, u.reasoning_tokens, u.fast) for u in (claude, gpt, silent)] == [
        (90, 7, True),
        (80, 6, False),
        (None, None, False),
    ]
