import json

import pytest

from compressbench.errors import ContextOverflowError, ModelError
from compressbench.message import Message, ToolCall, Usage
from tests.models.calling import answered, ask, ask_many
from tests.support.server import ModelServer, calls, error, raw, say, script

IMPORTED = Message("assistant", tool_calls=(ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}")))


def reply(finish="stop", **message):
    return raw({"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}]})


def wire_call(call_id, **extra):
    return {"id": call_id, "type": "function", "function": {"name": "read", "arguments": "{}"}, **extra}


@pytest.mark.parametrize(
    ("name", "settings", "temperature"),
    [
        ("granite", {}, 0),
        ("gpt-4.1", {}, 0),
        ("gpt-oss-20b", {}, 0),
        ("gpt-35-turbo", {}, 0),
        ("gpt-6-luna", {}, None),
        ("o3-mini", {}, None),
        ("gpt-6-luna", {"reasoning_effort": "none"}, 0),
        ("gpt-6-luna", {"temperature": 0.7}, 0.7),
        ("openai/gpt-5.6-sol", {"provider": "openrouter"}, None),
        ("anthropic/claude-haiku-4.5", {"provider": "openrouter"}, 0),
        ("anthropic/claude-opus-4.7", {"provider": "openrouter"}, None),
        ("deepseek-flash", {"provider": "deepseek"}, None),
        ("deepseek-flash", {"provider": "deepseek", "reasoning_effort": "none"}, 0),
        ("deepseek-flash", {"provider": "deepseek", "extra_body": {"thinking": {"type": "disabled"}}}, 0),
        ("gemini-2.5-flash", {"provider": "gemini"}, 0),
        ("gemini-3-flash", {"provider": "gemini"}, None),
        ("gemini-flash-latest", {"provider": "gemini"}, None),
        ("google/gemini-4-pro", {"provider": "openrouter"}, None),
        ("granite", {"temperature": None}, None),
        ("granite", {"extra_body": {"temperature": None}}, None),
    ],
)
def test_temperature_goes_only_where_it_is_taken(name, settings, temperature):
    with ModelServer(script("ok")) as server:
        sent = ask(server.model(name, **settings)).sent
    assert server.requests[0].get("temperature") == sent.get("temperature") == temperature
    assert None not in server.requests[0].values()


def test_a_refused_default_is_dropped_for_the_rest_of_the_study():
    def picky(body):
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return (
            error(400, "'temperature' does not support 0 with this model") if "temperature" in body else "ok"
        )

    with ModelServer(picky) as server:
        replies = ask_many(server.model(max_tokens=5, retries=0), 3)
    assert [reply.sent for reply in replies] == [{"max_completion_tokens": 5}] * 3
    assert len(server.requests) == 5


def test_a_refusal_that_only_quotes_the_temperature_changes_no_later_call():
    refusal = error(400, 'Bad request: {"temperature": 0}')
    with ModelServer(script(refusal, refusal, "ok")) as server:
        first, second = ask_many(server.model(), 2)
    assert type(first) is ModelError
    assert second.sent == {"temperature": 0}


def test_a_temperature_that_the_user_chose_is_never_dropped():
    with ModelServer(script(error(400, "bad temperature"), "ok")) as server, pytest.raises(ModelError):
        ask(server.model(temperature=0.5))


def test_empty_reasoning_is_passed_back_also_after_an_edit():
    with ModelServer(script(calls(("read", {}), reasoning=""), "ok")) as server:
        asked = ask(server.model()).message
        ask(server.model(), *answered(asked))
        ask(server.model(), *answered(asked.with_text("edited")))
    turns = [request["messages"][1] for request in server.requests[1:]]
    assert [(turn["content"], turn["reasoning_content"]) for turn in turns] == [("", ""), ("edited", "")]


def test_deepseek_gets_reasoning_on_turns_that_it_did_not_write():
    with ModelServer(script("ok")) as server:
        ask(server.model(provider="deepseek"), *answered(IMPORTED), reasoning_effort="none")
    (request,) = server.requests
    assert request["messages"][1]["reasoning_content"] == ""
    assert request["thinking"] == {"type": "disabled"}
    assert "reasoning_effort" not in request


def test_gemini_gets_its_signatures_back_and_ids_for_its_calls():
    signed = {"google": {"thought_signature": "sealed"}}
    first = reply(tool_calls=[wire_call("", extra_content=signed), wire_call("")])
    with ModelServer(script(first, first, "ok")) as server:
        model = server.model(provider="gemini")
        history = answered(ask(model).message)
        history += answered(ask(model, *history).message)[1:]
        ask(model, *history, *answered(IMPORTED)[1:])
    sent = [call for message in server.requests[-1]["messages"] for call in message.get("tool_calls", ())]
    assert len({call["id"] for call in sent} - {""}) == 6
    signatures = [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in sent]
    assert signatures == ["sealed", None, "sealed", None, "skip_thought_signature_validator", None]


def test_openrouter_may_not_compress_or_drop_settings():
    details = [{"type": "reasoning.encrypted", "data": "sealed"}]
    with ModelServer(script(reply(tool_calls=[wire_call("1")], reasoning_details=details), "ok")) as server:
        extra = {"provider": {"only": ["anthropic"]}}
        model = server.model(
            "anthropic/claude-x", provider="openrouter", reasoning_effort="low", extra_body=extra
        )
        ask(model, *answered(ask(model).message))
    request = server.requests[1]
    assert request["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert request["provider"] == {"require_parameters": True, "only": ["anthropic"]}
    assert request["cache_control"] == {"type": "ephemeral"}
    assert request["reasoning"] == {"effort": "low"}
    assert request["messages"][1]["reasoning_details"] == details


@pytest.mark.usefixtures("no_backoff")
@pytest.mark.parametrize("finish", ["insufficient_system_resource", "aborted", "error"])
def test_a_reply_that_the_server_broke_off_is_discarded(finish):
    with ModelServer(
        script(reply(finish, content="half"), reply("something new", content="whole"))
    ) as server:
        answer = ask(server.model())
    assert (answer.message.text, answer.finish, answer.retries) == ("whole", "stop", 1)


def test_broken_arguments_reach_the_loop_and_go_back_as_json():
    with ModelServer(script(calls(("read", '{"path":'), ("read", "")), "ok")) as server:
        asked = ask(server.model()).message
        ask(server.model(), *answered(asked))
    assert [call.arguments for call in asked.tool_calls] == ['{"path":', ""]
    sent = server.requests[1]["messages"][1]["tool_calls"]
    assert [json.loads(call["function"]["arguments"]) for call in sent] == [{"input": '{"path":'}, {}]


WRITTEN = '<tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("text", "rest", "made"),
    [
        (f"Let me see.\n{WRITTEN}\n{WRITTEN}\n", "Let me see.", [("read", '{"path": "a"}')] * 2),
        ('<tool_call>{"name": "read", "argum</tool_call>', "", [("read", '{"name": "read", "argum')]),
        ("<tool_call>[]</tool_call>", "", [("unknown", "[]")]),
        (f"The file says {WRITTEN} here.", f"The file says {WRITTEN} here.", []),
        (WRITTEN[:30], WRITTEN[:30], []),
    ],
)
def test_calls_written_as_text(text, rest, made):
    with ModelServer(script(say(text))) as server:
        message = ask(server.model()).message
        assert ask(server.model(), tools=()).message.text == text
    assert (message.text, [(call.name, call.arguments) for call in message.tool_calls]) == (rest, made)
    assert len({call.id for call in message.tool_calls}) == len(made)


def recorded(samples, name):
    sample = json.loads((samples / "llama-server" / f"{name}.json").read_text(encoding="utf-8"))
    with ModelServer(script(raw(sample["response"], sample.get("http_status", 200)))) as server:
        return ask(server.model())


@pytest.mark.parametrize(
    ("name", "finish", "arguments", "counts"),
    [
        ("llamacpp_tool_call", "stop", ['{"path": "docs/handbook.md"}'], (384, 363, 23)),
        ("llamacpp_after_tool_result", "stop", [], (720, 406, 38)),
        ("llamacpp_finish_length", "length", [], (35, 4, 8)),
        ("llamacpp_finish_length_mid_tool_call", "length", ['{"path":'], (369, 357, 14)),
        ("llama_cpp_python_tool_call", "stop", ['{"path": "docs/handbook.md"}'], (369, None, 22)),
        ("transformers_tool_call", "stop", ['{"path": "docs/handbook.md"}'], (369, None, 23)),
        ("transformers_finish_length", "length", [], (35, None, 32)),
    ],
)
def test_recorded_replies_of_local_servers(samples, name, finish, arguments, counts):
    answer = recorded(samples, name)
    assert answer.finish == finish
    assert [call.arguments for call in answer.message.tool_calls] == arguments
    assert answer.usage == Usage(input_tokens=counts[0], cache_read_tokens=counts[1], output_tokens=counts[2])


def test_a_recorded_overflow(samples):
    with pytest.raises(ContextOverflowError, match="35062 tokens"):
        recorded(samples, "llamacpp_context_overflow")
