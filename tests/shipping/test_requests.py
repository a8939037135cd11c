"""Every request that a reducer ships is one that the API accepts, and hides nothing that is still unseen."""

import json
import re
from copy import deepcopy
from itertools import takewhile

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import compressbench as cb
from compressbench.message import ToolCall, Usage
from compressbench.reducers.masking import OMITTED_ARGUMENT, PLACEHOLDER
from compressbench.session.events import Call
from compressbench.wire.history import read_history
from tests.shipping.shipped import DONE, MARK, Summarizer, built_in, history, masked, page, through_json
from tests.support.api_rules import losses, refusals, signature
from tests.support.studies import reduced, turn

TEXTS = ["ok", "one text " * 40, "another text " * 90, json.dumps({"rows": [{"n": 1.50}] * 30}, indent=2)]
steps = st.lists(
    st.fixed_dictionaries(
        {
            "results": st.lists(st.sampled_from(TEXTS), max_size=3),
            "argument": st.sampled_from(TEXTS[:2]),
            "thought": st.sampled_from([None, "", "Hm."]),
            "extra": st.sampled_from([None, None, "image", "system", "summary"]),
            "pause": st.sampled_from([1, 1, 5000]),
        }
    ),
    min_size=3,
    max_size=9,
)


class Anthropic:
    """An agent that keeps its history in this form. A step adds a reply and what follows it."""

    opening = ({"role": "user", "content": "Go."},)

    def request(self, messages):
        messages = deepcopy(messages)
        last = next(one for one in reversed(messages) if one["role"] == "user")
        last["content"] = [{"type": "text", "text": "Go."}] if last["content"] == "Go." else last["content"]
        last["content"][-1] |= MARK
        return {"model": "claude-opus-5-6", "max_tokens": 9, "system": "Rules.", "messages": messages}

    def step(self, sent, calls, thought, extra):
        blocks = [{"type": "compaction", "content": "So far, so good."}] if extra == "summary" else []
        if thought is not None:
            blocks.append({"type": "thinking", "thinking": thought, "signature": signature(sent)})
        blocks.append({"type": "text", "text": "Next."})
        blocks += (
            {"type": "tool_use", "id": id, "name": name, "input": arguments}
            for id, name, arguments, _ in calls
        )
        after = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, _, text in calls]
        after = after or [{"type": "text", "text": "Go on."}]
        if extra == "image":
            after.append({"type": "image", "source": {"type": "base64", "data": "AAAA"}})
        system = [{"role": "system", "content": "The folder changed."}] if extra == "system" else []
        return [{"role": "assistant", "content": blocks}, {"role": "user", "content": after}, *system]


class Chat:
    opening = ({"role": "system", "content": "Rules."}, {"role": "user", "content": "Go."})

    def request(self, messages):
        last = messages[-1] | {"content": [{"type": "text", "text": messages[-1]["content"], **MARK}]}
        return {"model": "gpt-5.6-sol", "messages": [*messages[:-1], last]}

    def step(self, sent, calls, thought, extra):
        reply = {"role": "assistant", "content": "Next."} | (
            {"reasoning_content": thought} if thought else {}
        )
        for id, name, arguments, _ in calls:
            function = {"name": name, "arguments": json.dumps(arguments)}
            reply.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})
        after = [{"role": "tool", "tool_call_id": id, "content": text} for id, _, _, text in calls]
        return [reply, *(after or [{"role": "user", "content": "Go on."}])]


class Responses:
    opening = (
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "read"}]},
        {"role": "developer", "content": "Rules."},
        {"role": "user", "content": "Go."},
    )

    def request(self, items):
        return {"model": "gpt-5.6-sol", "input": list(items)}

    def step(self, sent, calls, thought, extra):
        items = [{"type": "compaction", "encrypted_content": "opaque"}] if extra == "summary" else []
        if thought is not None:
            items.append({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "opaque"})
        text = [{"type": "output_text", "text": "Next."}]
        items.append({"type": "message", "id": "msg", "role": "assistant", "content": text})
        for id, name, arguments, _ in calls:
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
            items.append(call | {"arguments": json.dumps(arguments)})
        after = [{"type": "function_call_output", "call_id": id, "output": text} for id, _, _, text in calls]
        update = (
            [{"type": "configuration_update", "reasoning": {"effort": "low"}}] if extra == "system" else []
        )
        return [*items, *(after or [{"role": "user", "content": "Go on."}]), *update]


def calls_of(step, number):
    """`(id, tool, arguments, result)`. Ids come round again, as some servers' do."""
    tools, arguments = ["read", "write"], {"text": step["argument"]}
    results = enumerate(step["results"])
    return [(f"c{number % 4}_{at}", tools[(number + at) % 2], arguments, text) for at, text in results]


def unseen(body):
    """The ids of the results that follow the last reply, and whether each is masked."""
    latest = takewhile(lambda one: one.role != "assistant", reversed(read_history(body).messages))
    return [(one.tool_call_id, one.text == PLACEHOLDER) for one in latest if one.is_result]


def dead_pointers(messages):
    for at, message in enumerate(messages):
        target = re.match(r"\[the same as the result of call (.+?)\]", message.text)
        if target and not any(one.tool_call_id == target[1] and one.text in TEXTS for one in messages[:at]):
            yield message.text


@pytest.mark.parametrize("agent", [Anthropic(), Chat(), Responses()], ids=lambda agent: type(agent).__name__)
@pytest.mark.parametrize("name", built_in())
@settings(max_examples=8, phases=[Phase.generate])  # shrinking a whole conversation takes minutes
@given(steps=steps)
def test_every_request_is_accepted_and_a_resumed_compressor_sends_the_same(agent, name, steps):
    kept, resumed = built_in()[name].compressor(), built_in()[name].compressor()
    messages, now = list(agent.opening), 0
    for number, step in enumerate(steps):
        request, now = agent.request(messages), now + step["pause"]
        untouched, sent = deepcopy(request), kept(request, now=now)
        assert request == untouched
        assert refusals(sent) + losses(request, sent) == []
        assert list(dead_pointers(read_history(sent).messages)) == []
        if "window" in name or "mask" in name:
            assert unseen(sent) == unseen(request)
        resumed = through_json(resumed)
        assert resumed(request, now=now) == sent
        usage = {"input_tokens": len(json.dumps(sent)) // 4, "output_tokens": 40}
        kept.record(usage), resumed.record(usage)
        messages += agent.step(sent, calls_of(step, number), step["thought"], step["extra"])


def test_the_checker_refuses_each_kind_of_broken_request():
    def faults(agent, edit):
        messages = list(agent.opening)
        for number, extra in enumerate(["system", None]):
            calls = calls_of({"argument": "a", "results": ["ok"]}, number)
            messages += agent.step(agent.request(messages), calls, "Hm.", extra)
        whole = agent.request(messages)
        assert refusals(whole) == []
        field = "input" if "input" in whole else "messages"
        broken = whole | {field: edit(whole[field])}
        return " ".join(refusals(broken) + losses(whole, broken))

    assert "different conversation" in faults(
        Anthropic(), lambda turns: [turns[0] | {"content": "No."}, *turns[1:]]
    )
    assert "out of place" in faults(Anthropic(), lambda turns: [turns[0], turns[3], turns[0]])
    assert "markers" in faults(Anthropic(), lambda turns: turns[:1])
    assert "no result" in faults(Anthropic(), lambda turns: turns[:-1])
    assert "do not pair" in faults(Chat(), lambda messages: messages[:2] + messages[3:])
    assert "no conversation" in faults(Responses(), lambda items: items[1:])
    assert "item id" in faults(Responses(), lambda items: [item | {"id": None} for item in items])


def with_thinking(turns, compress=lambda request: request, model="claude-opus-5-6"):
    """The request after so many turns, whose thinking is bound to what `compress` sent."""
    messages = list(Anthropic.opening)
    for number in range(turns + 1):
        request = Anthropic().request(messages) | {"model": model}
        calls = [(f"t{number}", "read", {}, page("a", number))]
        messages += Anthropic().step(compress(request), calls, "Hm.", None)
    return request


def test_only_the_thinking_that_an_edit_made_invalid_goes_and_only_where_the_model_binds_it():
    for model, thoughts in {"claude-opus-5-6": 3, "claude-sonnet-4-6": 6}.items():
        compress = cb.MaskOldResults(keep=2, every=5).compressor()
        sent = compress(with_thinking(6, compress, model))
        assert (masked(sent), json.dumps(sent).count("Hm.")) == (2, thoughts)


def test_a_compressor_that_lost_its_state_sends_no_thinking_that_may_be_bound_to_its_masks():
    reducer, times = cb.CacheAware(cb.MaskOldResults(keep=1), payback=0), iter([0, 1, 2, 3, 999, 1000, 1001])
    compress = reducer.compressor()
    request = with_thinking(6, lambda request: compress(request, now=next(times)))
    assert refusals(request) != [] == refusals(reducer.compressor()(request))
    whole = with_thinking(6)
    assert cb.CacheAware(cb.MaskOldResults(), payback=0).compressor()(whole) == whole


def test_a_replay_removes_the_same_thinking_and_says_so():
    session = cb.Session()
    for message in read_history(with_thinking(6)).messages:
        if message.role == "assistant":
            session.record(Call(model="claude-opus-5-6", usage=Usage()))
        session.append(message)
    report = cb.replay(session, cb.MaskOldResults(keep=2, every=5), transcripts=True)
    replies = [message for message in report.transcript().messages if message.role == "assistant"]
    assert [bool(reply.reasoning) for reply in replies] == [True, False, False, False, True, True]
    assert "binds its thinking" in " ".join(report.warnings)


def test_an_edit_of_signed_thinking_for_an_unknown_model_is_logged(caplog):
    cb.MaskOldResults(keep=1).compressor()(with_thinking(3)["messages"])
    assert "Pass model=" in caplog.text


def test_the_marker_of_a_summarized_message_moves_to_the_summary():
    messages = history(5)
    messages[-1]["content"][-1] |= MARK
    (summary,) = cb.Compact(at=2500, summarizer=Summarizer()).compressor()(messages)
    assert summary["content"][-1].items() >= MARK.items()


@pytest.mark.parametrize("reducer", [cb.MaskOldResults(keep=0), cb.AnthropicClearToolUses(trigger=1, keep=2)])
def test_a_mask_leaves_the_latest_round_alone_however_many_calls_it_made(reducer):
    texts = [page("a", number) for number in range(12)]
    sent = reduced(reducer, [cb.Message("user", "go"), *turn("old " * 50, name="old"), *turn(*texts)])
    assert [message.text for message in sent if message.is_result] == [PLACEHOLDER, *texts]


def test_a_mask_leaves_the_arguments_of_the_last_ten_replies_though_they_made_many_calls():
    def writes(number):
        calls = tuple(ToolCall(f"{number}.{at}", "write", json.dumps({"text": "x" * 300})) for at in range(5))
        return [
            cb.Message("assistant", "", calls),
            *(cb.Message("tool", "ok", tool_call_id=c.id) for c in calls),
        ]

    messages = [cb.Message("user", "go"), *(message for number in range(13) for message in writes(number))]
    sent = reduced(cb.MaskOldResults(keep=10, arguments=True), messages)
    hidden = [OMITTED_ARGUMENT in one.tool_calls[0].arguments for one in sent if one.tool_calls]
    assert hidden == [True] * 3 + [False] * 10


def test_a_pointer_gets_its_text_back_when_the_first_copy_is_masked():
    messages, compress = history(5), (cb.Dedupe() | cb.MaskOldResults(keep=4)).compressor()
    for at in (6, 8):
        messages[at]["content"][0]["content"] = page("a", 0)

    def results(length):
        return [one["content"][0]["content"] for one in compress(messages[:length])[2::2]]

    assert results(9)[2:] == ["[the same as the result of call t0]"] * 2
    assert results(11)[:4] == [PLACEHOLDER, page("a", 1), page("a", 0), "[the same as the result of call t2]"]


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [
        (cb.MaskOldResults(keep=0).only("read"), [True, False, True, False]),
        (cb.MaskOldResults(keep=0).excluding("read"), [False, True, False, True]),
        (cb.AnthropicClearToolUses(trigger=1, keep=0, exclude_tools=["read"]), [False, True, False, True]),
    ],
)
def test_results_pair_with_their_calls_by_position_when_an_id_is_reused(reducer, expected):
    messages = history(4)
    for number, tool in enumerate(["read", "memory"] * 2):
        messages[2 * number + 1]["content"][0] |= {"id": "call_0", "name": tool}
        messages[2 * number + 2]["content"][0]["tool_use_id"] = "call_0"
    sent = reducer.compressor()([*messages, DONE])
    assert [bool(masked(one)) for one in sent[2::2]] == expected
