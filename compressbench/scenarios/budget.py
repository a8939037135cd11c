"""The limits of one run."""

from compressbench.settings import check_int, check_number, settings


@settings
class Budget:
    """Limits for one run. Once a running total has reached its limit, no further call starts.

    A run that finishes a little over stays `completed`. Waiting on retries does not count as `seconds`.
    """

    input_tokens: int = 60_000
    turns: int = 6
    tool_calls: int = 12
    seconds: float = 180

    def __post_init__(self) -> None:
        for name in ("input_tokens", "turns", "tool_calls"):
            check_int(name, getattr(self, name))
        check_number("seconds", self.seconds)

    def reached(self, *, input_tokens: int, turns: int, tool_calls: int, seconds: float) -> str | None:
        """The first limit that these totals have reached, in words, or None."""
        totals = {"input_tokens": input_tokens, "turns": turns, "tool_calls": tool_calls, "seconds": seconds}
        for name, total in totals.items():
            if total >= (limit := getattr(self, name)):
                return f"the budget of {name}={limit:,.10g} was reached"
        return None
