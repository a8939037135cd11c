"""What holds for all three wire protocols."""

import json
from dataclasses import replace

import cloudpickle
import pytest

from compressbench.errors import ModelError
from compressbench.message import Message, Usage
from tests.models.calling import answered, ask
from tests.support.server import PROTOCOLS, ModelServer, calls, chat_messages, say, script

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)


def test_a_tool_loop_goes_there_and_back(protocol):
    first = calls(("read", {"path": "手册.md"}), ("read", {"path": "b"}), text="Looking.", reasoning="Hm.")
    last = say("端口是 5432", input_tokens=2000, cached_tokens=500, output_tokens=100)
    with ModelServer(script(first, last)) as server:
        model = server.model(protocol=protocol)
        asked = ask(model).message
        reply = ask(model, Message("system", "Be brief."), *answered(asked))

    assert (asked.text, asked.reasoning) == ("Looking.", "Hm.")
    assert [json.loads(call.arguments) for call in asked.tool_calls] == [{"path": "手册.md"}, {"path": "b"}]
    sent = chat_messages(server.requests[1])
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "tool"]
    assert "Hm." in server.bodies[1].decode()
    assert (reply.message.text, reply.finish, reply.retries) == ("端口是 5432", "stop", 0)
    assert reply.usage == Usage(input_tokens=2000, cache_read_tokens=500, output_tokens=100)


def test_what_a_reducer_changes_is_what_is_sent(protocol):
    with ModelServer(script(calls(("read", {}), text="Wordy.", reasoning="Musing."), "ok")) as server:
        model = server.model(protocol=protocol)
        asked = ask(model).message
        ask(model, *answered(asked.with_text("Terse.")))
        ask(model, *answered(replace(asked, reasoning="")))
    reworded, thoughtless = (body.decode() for body in server.bodies[1:])
    assert ("Terse." in reworded, "Wordy." in reworded, "Musing." in reworded) == (True, False, True)
    assert ("Wordy." in thoughtless, "Musing." in thoughtless) == (True, False)


@pytest.mark.parametrize("finish", ["length", "refused"])
def test_an_unfinished_reply_says_so(protocol, finish):
    with ModelServer(script(say("The port is 54", finish=finish))) as server:
        assert ask(server.model(protocol=protocol)).finish == finish


def test_usage_that_was_not_counted_is_unknown(protocol):
    with ModelServer(script(say("a"), say("b", input_tokens=0))) as server:
        model = server.model(protocol=protocol)
        assert ask(model).usage.cache_read_tokens is None
        assert ask(model).usage == Usage()


def test_a_pickled_copy_sends_the_same_bytes(protocol):
    with ModelServer(script("ok")) as server:
        model = server.model(protocol=protocol, max_tokens=9, extra_body={"seed": 1, "user": "me"})
        reply = ask(model)
        ask(cloudpickle.loads(cloudpickle.dumps(model)))
    assert server.bodies[0] == server.bodies[1]
    limit = "max_output_tokens" if protocol == "responses" else "max_tokens"
    assert reply.sent == {limit: 9, "temperature": 0, "seed": 1}


def test_a_request_overrides_the_model(protocol):
    with ModelServer(script("ok")) as server:
        model = server.model(protocol=protocol, max_tokens=9, reasoning_effort="high", temperature=None)
        sent = ask(model, max_tokens=77, reasoning_effort="low").sent
    assert (
        sent
        == {
            "chat": {"max_tokens": 77, "reasoning_effort": "low"},
            "anthropic": {"max_tokens": 77, "output_config": {"effort": "low"}},
            "responses": {"max_output_tokens": 77, "reasoning": {"effort": "low"}},
        }[protocol]
    )


def test_half_a_surrogate_pair_is_sent_as_valid_text(protocol):
    with ModelServer(script("ok")) as server:
        ask(server.model(protocol=protocol), Message("user", "cut \ud83d here 😀"))
    assert chat_messages(server.requests[0])[0]["content"] == "cut ? here 😀"


def test_an_orphan_result_is_refused_and_not_retried(protocol):
    with ModelServer() as server, pytest.raises(ModelError, match="follow its call"):
        ask(server.model(protocol=protocol), Message("user", "a"), Message("tool", "b", tool_call_id="1"))
    assert len(server.requests) == 1
