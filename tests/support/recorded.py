"""Sessions with recorded usage, written turn by turn."""

import compressbench as cb
from compressbench.message import ToolCall, Usage
from compressbench.session.events import Call

PRICES = cb.Prices(input=3, cache_read=0.30, cache_write=3.75, output=15)
TEXT = "plain words " * 500


class Log:
    """Its provider counts `system` tokens that the log does not show, and caches as Claude does."""

    def __init__(self, system=15_000, *, model="claude-sonnet-4-6", long=False):
        self.session, self.model, self.long = cb.Session(), model, long
        self.system, self.tokens, self.cached, self.now = system, system, 0, 0.0
        self.prompt("go")

    def prompt(self, text="go on", tokens=10):
        self.session.append(cb.Message("user", text))
        self.tokens += tokens
        return self

    def turn(
        self,
        result=TEXT,
        tokens=1500,
        *,
        pause=5,
        read=None,
        output=30,
        says="",
        arguments="{}",
        tool="read",
        **more,
    ):
        """A call, its reply of `output` tokens, and unless `result` is None a result of `tokens`."""
        self.now += pause
        expired = pause > (3600 if self.long else 300)
        read = (0 if expired else self.cached) if read is None else read
        written = self.tokens - read
        usage = Usage(
            input_tokens=self.tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=written if self.long else 0,
            output_tokens=more.pop("recorded_output", output),
        )
        self.session.record(Call(model=self.model, usage=usage, time=self.now))
        calls = () if result is None else (ToolCall(f"c{len(self.session.log)}", tool, arguments),)
        self.session.append(cb.Message("assistant", says, calls, reasoning=more.pop("reasoning", "")))
        self.cached, self.tokens = self.tokens, self.tokens + output
        if calls:
            self.session.append(cb.Message("tool", result, tool_call_id=calls[0].id, **more))
            self.tokens += tokens
        return self

    def turns(self, number, *arguments, **options):
        for _ in range(number):
            self.turn(*arguments, **options)
        return self

    def compact(self, summary_tokens=3000, system=None):
        summary = cb.Message("user", "plain words " * (summary_tokens // 3), origin="checkpoint")
        self.session.compact(0, len(self.session.surface), summary, summary=summary.text, by="host compact")
        self.system = system or self.system
        self.tokens, self.cached = self.system + summary_tokens, min(self.cached, self.system)
        return self

    def steps(self, side, **options):
        """The baseline's steps and the side's."""
        sides = [cb.Side("off"), side if isinstance(side, cb.Side) else cb.Side("on", side)]
        steps = cb.replay(self.session, sides, **{"prices": PRICES, **options}).steps
        return (part.reset_index(drop=True) for _, part in steps.groupby("side", sort=False))
