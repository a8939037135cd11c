"""A provider that tokenizes and caches by its own code, from the makers' published rules.

    with ModelServer(Provider(count, answer, "anthropic")) as server: ...

It shares nothing with the library's meter or cache model, so its bill can check them.
"""

import json
from itertools import accumulate

from tests.support.server import raw

IMAGE_TOKENS, _IMAGE = 1100, "<an image>"


class Provider:
    """`count` is its tokenizer, and `answer(body)` gives a text or a `(tool, arguments)` pair.

    `rules` is "anthropic", "openai" (GPT-5.6 on) or "earlier openai". A test moves its clock, `now`.
    `billed` has each call's request, reply and time.
    """

    def __init__(self, count, answer, rules):
        self.count, self.answer, self.rules = count, answer, rules
        self.stored, self.calls, self.now, self.billed = {}, 0, 0.0, []

    def __call__(self, body):
        self.calls += 1
        reply = self.answer(body)
        whole = (self._anthropic if self.rules == "anthropic" else self._openai)(body, reply)
        whole |= {"id": f"r{self.calls}", "model": body["model"]}
        self.billed.append((body, whole, self.now))
        return raw(whole)

    def _prefixes(self, body, parts):
        """The hash and the size of each prefix that ends with a part."""
        keys = accumulate(parts, lambda key, part: hash((key, part)), initial=hash(body["model"]))
        return list(zip(list(keys)[1:], accumulate(map(self._size, parts)), strict=True))

    def _size(self, part):
        return self.count(part) + 9 + IMAGE_TOKENS * part.count(_IMAGE)

    def _serve(self, prefixes, breakpoints, lookback, life):
        found = (
            size
            for point in breakpoints
            for key, size in prefixes[max(0, point - lookback + 1) : point + 1]
            if self.stored.get(key, -1) >= self.now
        )
        read = max(found, default=0)
        stored = (prefixes[point][0] for point in breakpoints if prefixes[point][1] >= 1024)
        self.stored.update(dict.fromkeys(stored, self.now + life))
        total = prefixes[-1][1]
        return total, read, total - read if total >= 1024 else 0

    def _anthropic(self, body, reply):
        system = body.get("system") or []
        system = [{"text": system}] if isinstance(system, str) else system
        blocks = [*body.get("tools", ()), *system, *(b for turn in body["messages"] for b in _blocks(turn))]
        points = [at for at, block in enumerate(blocks) if "cache_control" in block]
        points += [len(blocks) - 1] if "cache_control" in body else []
        is_long = any(one.get("cache_control", {}).get("ttl") == "1h" for one in (body, *blocks))
        prefixes = self._prefixes(body, list(map(_text, blocks)))
        total, read, written = self._serve(prefixes, points, 20, 3600 if is_long else 300)
        if isinstance(reply, str):
            block = {"type": "text", "text": reply}
        else:
            block = {"type": "tool_use", "id": f"t{self.calls:05}", "name": reply[0], "input": reply[1]}
        usage = {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_1h_input_tokens": written if is_long else 0,
                "ephemeral_5m_input_tokens": 0 if is_long else written,
            },
            "output_tokens": self.count(_text(block)) + 5,
        }
        return {
            "type": "message",
            "role": "assistant",
            "content": [block],
            "stop_reason": "end_turn",
            "usage": usage,
        }

    def _openai(self, body, reply):
        messages = body["messages"]
        parts = [json.dumps(body.get("tools")), *map(_text, messages)]
        prefixes = self._prefixes(body, parts)
        if self.rules == "openai":
            opening = sum(message["role"] == "system" for message in messages[:1])
            total, read, written = self._serve(prefixes, [opening, len(parts) - 1], 21, 1800)
        else:
            total, read, _ = self._serve(prefixes, range(len(parts)), 1, 3600)
            read, written = read - read % 128, 0
        message = {"role": "assistant", "content": reply}
        if not isinstance(reply, str):
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            call = {"id": f"t{self.calls:05}", "type": "function", "function": function}
            message = {"role": "assistant", "content": "", "tool_calls": [call]}
        usage = {
            "prompt_tokens": total,
            "completion_tokens": self.count(_text(message)) + 5,
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        }
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return {"object": "chat.completion", "created": 0, "choices": choices, "usage": usage}


def _blocks(turn):
    return (
        [{"type": "text", "text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]
    )


def _text(part):
    """What a model would read of a block or a message: its values, without JSON's escapes."""
    if isinstance(part, dict) and part.get("type") in ("image", "image_url"):
        return _IMAGE
    if isinstance(part, dict):
        return " ".join(_text(value) for name, value in part.items() if name != "cache_control")
    return " ".join(map(_text, part)) if isinstance(part, list) else str(part)
