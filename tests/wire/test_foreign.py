import pytest

from compressbench.errors import ConfigError
from compressbench.message import ToolCall
from compressbench.session.session import Session
from compressbench.wire.foreign import from_any

ARGUMENTS = {"path": "a"}
EXCHANGES = {
    "AI SDK": [
        {
            "role": "assistant",
            "content": [
                {"type": "reasoning", "text": "hm"},
                {"type": "tool-call", "toolCallId": "f", "toolName": "f", "input": ARGUMENTS},
            ],
        },
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", "toolCallId": "f", "output": {"type": "text", "value": "out"}}
            ],
        },
    ],
    "Bedrock": [
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": "hm"}}},
                {"toolUse": {"toolUseId": "f", "name": "f", "input": ARGUMENTS}},
            ],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": "f", "content": [{"text": "out"}]}}]},
    ],
    "Gemini": [
        {
            "role": "model",
            "parts": [{"text": "hm", "thought": True}, {"functionCall": {"name": "f", "args": ARGUMENTS}}],
        },
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"output": "out"}}}]},
    ],
    "pi": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm"},
                {"type": "toolCall", "id": "f", "name": "f", "arguments": ARGUMENTS},
            ],
        },
        {"role": "toolResult", "toolCallId": "f", "content": [{"type": "text", "text": "out"}]},
    ],
    "Anthropic": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm"},
                {"type": "tool_use", "id": "f", "name": "f", "input": ARGUMENTS},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "f", "content": "out"}]},
    ],
    "OpenAI functions": [
        {
            "role": "assistant",
            "reasoning_content": "hm",
            "function_call": {"name": "f", "arguments": '{"path": "a"}'},
        },
        {"role": "function", "name": "f", "content": "out"},
    ],
}


@pytest.mark.parametrize("form", EXCHANGES)
def test_every_form_gives_the_same_call_and_result(form):
    reply, result = Session.from_messages(EXCHANGES[form]).messages
    assert (reply.reasoning, reply.tool_calls) == ("hm", (ToolCall("f", "f", '{"path": "a"}'),))
    assert (result.role, result.tool_call_id, result.text) == ("tool", "f", "out")


@pytest.mark.parametrize(
    "block",
    [
        {"type": "new", "deep": [{"er": "WORDS"}]},
        {"type": "data-weather", "data": {"text": "WORDS"}},
        {"type": "document", "source": {"type": "text", "data": "WORDS"}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "WORDS"}]}},
        {"document": {"source": {"text": "WORDS"}}},
        {"type": "text-plain", "text": "WORDS"},
        {"type": "tool-readFile", "toolCallId": "c", "output": "WORDS"},
        {"type": "tool-read_file", "toolCallId": "c", "output": "WORDS"},
        {"type": "tool-ls", "toolCallId": "c", "output": {"id": "WORDS"}},
        {"type": "file", "text": "WORDS"},
        {"type": "web_search_tool_result", "content": [{"title": "WORDS", "encrypted_content": "SEALED"}]},
        {"toolResult": {"toolUseId": "c", "content": [{"json": {"a": "WORDS"}}]}},
        {"type": "tool-result", "toolCallId": "c", "result": {"a": ["WORDS"]}},
        {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "search_result", "title": "WORDS"}]},
    ],
)
@pytest.mark.parametrize("role", ["user", "assistant"])
def test_no_text_is_left_uncounted(block, role):
    (message,) = from_any({"role": role, "content": [block]})
    assert ("WORDS" in message.text, "SEALED" in message.text, message.attachments) == (True, False, ())


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "document", "source": {"type": "base64", "data": "AAAA"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA"}},
        {"image": {"format": "png", "source": {"bytes": "AAAA"}}},
        {"inlineData": {"mimeType": "image/png", "data": "AAAA"}},
    ],
)
def test_media_is_no_text(block):
    (message,) = from_any({"role": "user", "content": [block]})
    assert (message.text, message.attachments) == ("", (block,))


def test_content_under_an_unknown_name_is_refused():
    with pytest.raises(ConfigError, match="has no content"):
        from_any({"role": "user", "body": "WORDS"})
