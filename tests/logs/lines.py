"""Small logs, line by line, for the readers' tests."""

import json

import zstandard

from compressbench import read_session


def jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def frames(lines):
    zstd = zstandard.ZstdCompressor(write_checksum=True, write_content_size=False)
    return [zstd.compress(jsonl([line])) for line in lines]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else jsonl(content))
    return path


def read(folder, content):
    return read_session(write(folder / "log.jsonl", content))


def texts(messages):
    return [message.text for message in messages]


def seen(session):
    return [texts(request) for request in session.requests()]


def inputs(session):
    return [call.usage.input_tokens for call in session.calls]


# Claude Code


def line(kind, uuid, parent, **fields):
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "sessionId": "s", **fields}


def user(uuid, parent, content=None, **fields):
    """Its text is its uuid, unless given."""
    return line("user", uuid, parent, message={"role": "user", "content": content or uuid}, **fields)


def reply(uuid, parent, *, id=None, calls=None, tokens=10, model="claude-x", **fields):
    block = {"type": "tool_use", "id": calls, "name": "Read", "input": {}}
    message = {
        "id": id or uuid,
        "model": model,
        "content": [block if calls else {"type": "text", "text": uuid}],
        "usage": {"input_tokens": tokens, "output_tokens": 1},
    }
    return line("assistant", uuid, parent, message=message, **fields)


def result(uuid, parent, call, **fields):
    return user(uuid, parent, [{"type": "tool_result", "tool_use_id": call, "content": uuid}], **fields)


def boundary(uuid, before, **metadata):
    return line(
        "system", uuid, None, subtype="compact_boundary", logicalParentUuid=before, compactMetadata=metadata
    )


# Codex


def codex(kind, **payload):
    return {"type": kind, "payload": payload}


def meta(id="s", **fields):
    return codex("session_meta", id=id, base_instructions={"text": "system"}, **fields)


def item(kind, **fields):
    return codex("response_item", type=kind, **fields)


def said(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def count(tokens, total):
    info = {"last_token_usage": {"input_tokens": tokens}, "total_token_usage": {"input_tokens": total}}
    return codex("event_msg", type="token_count", info=info)


# DSH


def dsh(*events, **header):
    numbered = [{"seq": seq, "time": 1000 * seq, **event} for seq, event in enumerate(events)]
    return [{"type": "session", "version": 4, "id": "s", **header}, *numbered]


def event(kind, **data):
    return {"type": kind, "data": data}


def node(role, text, replaces=None, **data):
    message = {"role": role, "content": [{"type": "text", "text": text}] if text else []}
    operation = {"op": "replace", "startSeq": replaces[0], "endSeq": replaces[1]} if replaces else "append"
    data = message if role == "user" else {"message": message, **data}
    return event(f"{role}/message", **data) | {"surfaceOp": operation}


# pi and Gemini CLI


def pi(id, parent, role, content=None, **fields):
    message = {"role": role, "content": id if content is None else content, **fields}
    return {"type": "message", "id": id, "parentId": parent, "message": message}


def gemini(id, result=None, **fields):
    response = {"functionResponse": {"id": "c", "name": "f", "response": {"output": result}}}
    calls = [{"id": "c", "name": "f", "args": {}, "result": [response], "resultDisplay": "screen"}]
    return {"id": id, "type": "gemini", "content": id, "toolCalls": calls if result else [], **fields}
