import pytest

from compressbench.errors import ConfigError, ContextOverflowError, ModelAccessError
from compressbench.message import Message
from compressbench.models.anthropic import AnthropicMessages
from compressbench.models.resolve import resolve_model
from tests.models.calling import HELLO, READ, answered, ask, ask_many
from tests.support.server import ModelServer, calls, error, raw, script

BINDING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
BETA = "thinking-binding-controls-2026-08-01"


def test_the_request_asks_for_caching_and_finds_v1():
    with ModelServer(script("ok")) as server:
        ask(
            AnthropicMessages(
                "claude-haiku-4-5", base_url=server.url.removesuffix("/v1"), api_key="key-123456"
            )
        )
    assert server.paths == ["/v1/messages"]
    assert server.headers[0].items() >= {"x-api-key": "key-123456", "anthropic-version": "2023-06-01"}.items()
    assert server.requests[0] == {
        "model": "claude-haiku-4-5",
        "max_tokens": 16_000,
        "temperature": 0,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}],
        "tools": [{"name": "read", "description": "Read a file.", "input_schema": READ.parameters}],
        "cache_control": {"type": "ephemeral"},
    }


@pytest.mark.parametrize(
    ("name", "settings", "temperature", "thinking"),
    [
        ("claude-sonnet-4-20250514", {}, 0, None),
        ("claude-haiku-4-5-20251001", {}, 0, None),
        ("claude-sonnet-4-6", {"extra_body": {"thinking": {"type": "adaptive"}}}, None, {"type": "adaptive"}),
        ("claude-opus-4-7", {}, None, None),
        ("claude-fable-5", {}, None, None),
        ("claude-fable-5-1", {}, None, BINDING),
        ("claude-haiku-5-5", {}, None, BINDING),
        ("claude-opus-6", {}, None, BINDING),
        ("claude-haiku-4-5", {"reasoning_effort": "none"}, 0, {"type": "disabled"}),
        ("claude-opus-5", {"reasoning_effort": "none"}, None, {"type": "disabled"}),
        ("claude-haiku-5-5", {"reasoning_effort": "none"}, None, {"type": "disabled"}),
        ("claude-sonnet-5-5", {"reasoning_effort": "none"}, None, {"type": "between_tools"}),
        ("claude-opus-5-6", {"reasoning_effort": "none", "provider": "deepseek"}, 0, {"type": "disabled"}),
        ("claude-opus-5-6", {"provider": "deepseek"}, None, None),
    ],
)
def test_each_model_gets_the_settings_that_it_takes(name, settings, temperature, thinking):
    with ModelServer(script("ok")) as server:
        sent = ask(server.model(name, "anthropic", **settings)).sent
    assert (sent.get("temperature"), sent.get("thinking")) == (temperature, thinking)
    assert server.headers[0].get("anthropic-beta") == (BETA if thinking == BINDING else None)


@pytest.mark.parametrize("protocol", ["anthropic", "chat"])
@pytest.mark.parametrize("name", ["claude-opus-5-5", "anthropic/claude-sonnet-5.6", "claude-fable-5"])
def test_no_thinking_is_refused_beforehand_where_it_cannot_be_had(name, protocol):
    with ModelServer() as server:
        with pytest.raises(ConfigError, match="always thinks"):
            server.model(name, protocol, reasoning_effort="none")
        with pytest.raises(ModelAccessError, match="always thinks"):
            ask(server.model(name, protocol), reasoning_effort="none")
    assert server.requests == []


def test_an_unknown_model_that_always_thinks_stops_the_study():
    refusal = error(400, '"thinking.type.disabled" is not supported for this model.')
    with ModelServer(script(refusal)) as server, pytest.raises(ModelAccessError, match="reasoning_effort"):
        ask(server.model("gateway-alias", "anthropic", reasoning_effort="none"))


def test_notes_between_tools_are_not_sent_back_since_an_edit_would_void_them():
    with ModelServer(script(calls(("read", {}), reasoning="Reading."), "ok")) as server:
        model = server.model("claude-sonnet-5-5", "anthropic", reasoning_effort="none")
        ask(model, *answered(ask(model).message))
    assert [block["type"] for block in server.requests[1]["messages"][1]["content"]] == ["tool_use"]


@pytest.mark.parametrize(("protocol", "provider"), [("anthropic", None), ("chat", "openrouter")])
@pytest.mark.parametrize(
    ("extra", "marker"),
    [
        ({}, {"type": "ephemeral"}),
        ({"cache_control": {"ttl": "1h"}}, {"type": "ephemeral", "ttl": "1h"}),
        ({"cache_control": None}, None),
    ],
)
def test_the_system_prompt_has_a_breakpoint_like_the_last(protocol, provider, extra, marker):
    with ModelServer(script("ok")) as server:
        model = server.model("claude-haiku-4-5", protocol, provider=provider, extra_body=extra)
        ask(model, Message("system", "Be brief."), HELLO)
    (request,) = server.requests
    marked = [{"type": "text", "text": "Be brief.", "cache_control": marker}] if marker else "Be brief."
    assert request.get("system", request["messages"][0]["content"]) == marked
    assert request.get("cache_control") == marker


def test_an_auth_token_is_a_bearer_token_for_the_makers_address_and_a_key_wins(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token-123456")
    with ModelServer(script("It is token-123456.")) as server:
        ask(resolve_model(f"anthropic:m@{server.url}"))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        assert ask(resolve_model("anthropic:m")).message.text == "It is [key]."
        monkeypatch.setenv("ANTHROPIC_API_KEY", "key-123456")
        ask(resolve_model("anthropic:m"))
    sent = [(headers.get("authorization"), headers.get("x-api-key")) for headers in server.headers]
    assert sent == [(None, None), ("Bearer token-123456", None), (None, "key-123456")]


def test_a_users_beta_header_joins_ours():
    with ModelServer(script("ok")) as server:
        ask(server.model("claude-opus-5-6", "anthropic", headers={"Anthropic-Beta": "other"}))
    assert server.headers[0]["anthropic-beta"] == f"{BETA},other"


def test_an_agents_beta_flags_join_the_others_without_repeats():
    with ModelServer(script("ok")) as server:
        model = server.model("claude-opus-5-6", "anthropic", headers={"Anthropic-Beta": "other"})
        ask(model, headers={"anthropic-beta": "own, other"})
    assert server.headers[0]["anthropic-beta"] == f"{BETA},own,other"


def test_an_unknown_model_that_binds_its_thinking_is_recognised_and_the_loss_is_noted():
    def bound(body):
        if body.get("thinking") != BINDING:
            return error(400, "messages.1.content.0: The block is bound to a different conversation.")
        dropped = {
            "type": "thinking_dropped",
            "path": "messages.1.content.0",
            "reason": "prefix_binding_mismatch",
        }
        return raw({"content": [], "stop_reason": "end_turn", "input_transformations": [dropped]})

    with ModelServer(bound) as server:
        first, second = ask_many(server.model("gateway-alias", "anthropic"), 2)
    assert "dropped thinking blocks" in first.notes[0]
    assert (first.retries, second.retries) == (1, 0)


def test_signed_blocks_go_back_in_their_order():
    content = [
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "Looking."},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {"path": "a"}},
    ]
    with ModelServer(script(raw({"content": content, "stop_reason": "tool_use"}), "ok")) as server:
        model = server.model(protocol="anthropic")
        ask(model, *answered(ask(model).message))
    assert server.requests[1]["messages"][1]["content"] == content


def test_stops_that_are_not_an_answer():
    stops = ("schema_enforcement_failed", "pause_turn", "model_context_window_exceeded")
    with ModelServer(script(*(raw({"content": [], "stop_reason": stop}) for stop in stops))) as server:
        refused, paused, overflow = ask_many(server.model(protocol="anthropic"), 3)
    assert (refused.finish, paused.finish, type(overflow)) == ("refused", "length", ContextOverflowError)
