"""A provider that tokenizes and caches by its own code, from the makers' published rules.

    with ModelServer(Provider(count, answer, "anthropic")) as server: ...

It shares nothing with the library's meter or cache model, so its bill can check them.
"""

import json
from itertools import accumulate

from tests.support.server import raw


class Provider:
    """`count` is its tokenizer, and `answer(body)` gives a text or a `(tool, arguments)` pair.

    `rules` is "anthropic", "openai" (GPT-5.6 on) or "earlier openai".
    """

    def __init__(self, count, answer, rules):
        self.count, self.answer, self.rules = count, answer, rules
        self.stored, self.calls = set(), 0

    def __call__(self, body):
        self.calls += 1
        reply = self.answer(body)
        return (self._anthropic if self.rules == "anthropic" else self._openai)(body, reply)

    def _prefixes(self, body, parts):
        """The hash and the size of each prefix that ends with a part."""
        keys = accumulate(parts, lambda key, part: hash((key, part)), initial=hash(body["model"]))
        return list(zip(list(keys)[1:], accumulate(self.count(part) + 9 for part in parts), strict=True))

    def _serve(self, prefixes, breakpoints, lookback):
        found = (
            size
            for point in breakpoints
            for key, size in prefixes[max(0, point - lookback + 1) : point + 1]
            if key in self.stored
        )
        read = max(found, default=0)
        self.stored.update(prefixes[point][0] for point in breakpoints if prefixes[point][1] >= 1024)
        total = prefixes[-1][1]
        return total, read, total - read if total >= 1024 else 0

    def _anthropic(self, body, reply):
        system = body.get("system") or []
        system = [{"text": system}] if isinstance(system, str) else system
        blocks = [*body.get("tools", ()), *system, *(b for turn in body["messages"] for b in turn["content"])]
        points = [at for at, block in enumerate(blocks) if "cache_control" in block]
        points += [len(blocks) - 1] if "cache_control" in body else []
        total, read, written = self._serve(self._prefixes(body, list(map(_text, blocks))), points, 20)
        if isinstance(reply, str):
            block = {"type": "text", "text": reply}
        else:
            block = {"type": "tool_use", "id": f"t{self.calls:05}", "name": reply[0], "input": reply[1]}
        usage = {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": self.count(_text(block)) + 5,
        }
        return raw({"role": "assistant", "content": [block], "stop_reason": "end_turn", "usage": usage})

    def _openai(self, body, reply):
        messages = body["messages"]
        parts = [json.dumps(body.get("tools")), *map(_text, messages)]
        prefixes = self._prefixes(body, parts)
        if self.rules == "openai":
            opening = sum(message["role"] == "system" for message in messages[:1])
            total, read, written = self._serve(prefixes, [opening, len(parts) - 1], 21)
        else:
            total, read, _ = self._serve(prefixes, range(len(parts)), 1)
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
        return raw({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})


def _text(part):
    """What a model would read of a block or a message: its values, without JSON's escapes."""
    if isinstance(part, dict):
        return " ".join(_text(value) for name, value in part.items() if name != "cache_control")
    return " ".join(map(_text, part)) if isinstance(part, list) else str(part)
