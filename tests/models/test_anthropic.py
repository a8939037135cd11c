import pytest

from compressbench.errors import ContextOverflowError
from compressbench.models.anthropic import AnthropicMessages
from tests.models.calling import READ, answered, ask, ask_many
from tests.support.server import ModelServer, error, raw, script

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
        ("claude-opus-5-6", {"reasoning_effort": "none"}, None, {"type": "disabled"}),
        ("claude-opus-5-6", {"provider": "deepseek"}, None, None),
    ],
)
def test_each_model_gets_the_settings_that_it_takes(name, settings, temperature, thinking):
    with ModelServer(script("ok")) as server:
        sent = ask(server.model(name, "anthropic", **settings)).sent
    assert (sent.get("temperature"), sent.get("thinking")) == (temperature, thinking)
    assert server.headers[0].get("anthropic-beta") == (BETA if thinking == BINDING else None)


def test_a_users_beta_header_joins_ours():
    with ModelServer(script("ok")) as server:
        ask(server.model("claude-opus-5-6", "anthropic", headers={"Anthropic-Beta": "other"}))
    assert server.headers[0]["anthropic-beta"] == f"{BETA},other"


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
