"""The rules by which the three APIs refuse a request, and what a reducer must never take out of one.

They are written from the makers' documentation, and share no code with the library.
"""

import hashlib
import json
from collections import Counter

NO_CONVERSATION = ("additional_tools", "configuration_update", "compaction")
MARKERS = ("cache_control", "prompt_cache_breakpoint")


def refusals(body):
    """Why the API would refuse this request. Empty if it is accepted."""
    if "input" in body:
        return list(_responses(body["input"]))
    return list(_anthropic(body) if "max_tokens" in body else _chat(body["messages"]))


def losses(given, sent):
    """What the reducer took that is no conversation."""
    faults = []
    kept = [block for block in _walk(sent) if block.get("type") in NO_CONVERSATION]
    if kept != [block for block in _walk(given) if block.get("type") in NO_CONVERSATION]:
        faults.append("an item that is no conversation was dropped or changed")
    if _markers(given) and not 0 < _markers(sent) <= _markers(given):
        faults.append("the cache markers were lost or multiplied")
    ids = {block.get("call_id"): block.get("id") for block in _walk(given) if "arguments" in block}
    if any(ids[b.get("call_id")] != b.get("id") for b in _walk(sent) if "arguments" in b):
        faults.append("a call lost its item id")
    return faults


def signature(body, turns=None):
    """What binds a thinking block to the system prompt, the tools and the turns before it."""
    turns = body["messages"] if turns is None else turns
    read = [(turn["role"], _unmarked(block)) for turn in turns for block in _blocks(turn)]
    system = [_unmarked(block) for block in _blocks({"content": body.get("system") or []})]
    prefix = json.dumps([system, _unmarked(body.get("tools")), read], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


def _chat(messages):
    waiting = Counter()
    for message in messages:
        if message["role"] == "tool":
            waiting[message["tool_call_id"]] -= 1
            continue
        if any(waiting.values()):
            yield "calls and results do not pair"
        if message.get("tool_calls") == []:
            yield "tool_calls is empty"
        waiting = Counter(call["id"] for call in message.get("tool_calls") or ())
    if any(waiting.values()):
        yield "calls and results do not pair"


def _responses(items):
    waiting = Counter()
    for at, item in enumerate(items):
        kind, following = item.get("type"), (items[at + 1 :] or [{}])[0]
        if kind == "function_call":
            waiting[item["call_id"]] += 1
        elif kind == "function_call_output":
            waiting[item["call_id"]] -= 1
            if waiting[item["call_id"]] < 0:
                yield "an output has no call before it"
        elif kind == "reasoning":
            is_led_to = following.get("type") == "function_call" or following.get("role") == "assistant"
            if not is_led_to or (item.get("id") and not following.get("id")):
                yield "reasoning was provided without its required following item"
    if any(waiting.values()):
        yield "a call has no output"


def _anthropic(body):
    turns = body["messages"]
    if turns[0]["role"] != "user" and _blocks(turns[0])[0]["type"] != "compaction":
        yield "the first turn is not the user's"
    if _markers(body) > 4:
        yield "there are over four cache markers"
    yield from _anthropic_pairs(turns)
    for at, turn in enumerate(turns):
        if not _blocks(turn) or any(b["type"] == "text" and not b["text"].strip() for b in _blocks(turn)):
            yield "a turn or a text block is empty"
        if turn["role"] == "system":
            around = [one["role"] for one in turns[max(0, at - 1) : at + 2]]
            if around not in (["user", "system", "assistant"], ["user", "system"]):
                yield f"a system turn is out of place: {around}"
        signatures = [block["signature"] for block in _blocks(turn) if block["type"] == "thinking"]
        if "5-6" in body["model"] and any(one != signature(body, turns[:at]) for one in signatures):
            yield "a thinking block is bound to a different conversation"


def _anthropic_pairs(turns):
    """Neighbouring turns of one role are one turn, and it must open with the results of the calls before."""
    waiting, role = [], None
    for turn in turns:
        for block in _blocks(turn):
            if block["type"] == "tool_result":
                if block["tool_use_id"] not in waiting:
                    yield "a result has no call in the turn before"
                    return
                waiting.remove(block["tool_use_id"])
            elif waiting and not turn["role"] == role == "assistant":
                yield "a call has no result at the start of the next turn"
                return
            elif block["type"] == "tool_use":
                waiting.append(block["id"])
            role = turn["role"]
    if waiting:
        yield "a call has no result"


def _blocks(turn):
    content = turn["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _walk(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk(item)


def _markers(body):
    return sum(name in block for block in _walk(body) for name in MARKERS)


def _unmarked(value):
    """A text and a single text block read alike."""
    if isinstance(value, list):
        return list(map(_unmarked, value))
    if not isinstance(value, dict):
        return value
    if value.get("type") == "tool_result":
        value = value | {"content": _blocks(value)}
    return {name: _unmarked(item) for name, item in value.items() if name not in MARKERS}
