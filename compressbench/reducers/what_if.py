"""What a harness's compaction keeps, writes and makes the agent read again, for `Compact` as a what-if.

The usual figures are means over 70 compactions in public Claude Code sessions.
docs/evidence/accuracy.md has the method.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from compressbench.message import Message
from compressbench.session.edits import system_length


class SummarySize(NamedTuple):
    """The tokens that a compaction leaves: those that the model `wrote`, and those the harness `put_back`."""

    wrote: int
    put_back: int

    def scaled(self, factor: float) -> "SummarySize":
        return SummarySize(round(self.wrote * factor), round(self.put_back * factor))


class Reading(NamedTuple):
    """Tokens that an agent reads again after a compaction, and the calls that it adds to do so.

    `spans` tells when: each has the last of some calls, and the shares of the tokens and of the added calls
    that fall on each of those. With none, it is as usual.
    """

    tokens: float = 0
    calls: float = 0
    spans: Sequence[tuple[float, float, float]] = ()

    @classmethod
    def over(cls, amounts: Sequence[Sequence[float]]) -> "Reading":
        """From rows of a span's last call, and the tokens and the calls that are added within that span."""
        tokens, calls = sum(row[1] for row in amounts), sum(row[2] for row in amounts)
        spans, start = [], 0.0
        for end, span_tokens, span_calls in amounts:
            length, start = end - start, end
            spans.append((end, span_tokens / (tokens or 1) / length, span_calls / (calls or 1) / length))
        return cls(tokens, calls, spans)

    def scaled(self, factor: float) -> "Reading":
        return Reading(self.tokens * factor, self.calls * factor, self.spans)


USUAL_SIZE = SummarySize(wrote=3340, put_back=8750)
USUAL_READING = Reading.over([(10, 8000, 1.2), (20, 3900, 0.7), (40, 2600, 0.7), (80, 4900, 1.8)])

_has_finer_tokens = re.compile(r"claude-(opus-4[-.][7-9]|[a-z]+-[5-9])").search


def token_scale(model: str | None) -> float:
    """The usual figures are from earlier models. From Opus 4.7 on, the same text is more tokens."""
    return 1.28 if _has_finer_tokens(model or "") else 1.0


def reading_at(call: int, total: Reading) -> Reading:
    """The part of `total` that falls on this call after a compaction, counted from 1."""
    for end, token_share, call_share in total.spans or USUAL_READING.spans:
        if call <= end:
            return Reading(total.tokens * token_share, total.calls * call_share)
    return Reading()


class Keeps(NamedTuple):
    """What outlives a compaction besides the system prompt and a prompt that has no answer yet.

    The `opening` is the text that a harness adds before the first reply, such as its list of skills. The
    `last_round` is the latest reply with its results, which the summarizer is then not sent.
    """

    opening: bool = False
    prompts: bool = False
    last_round: bool = False

    def split(self, messages: list[Message]) -> tuple[list[Message], list[Message], list[Message]]:
        """The messages that stay before the summary, those that it replaces, and those that follow it."""
        start = system_length(messages)
        stop = len(messages) - len(list(takewhile(_is_unanswered, reversed(messages))))
        if self.last_round:
            replies = (at for at in reversed(range(start, stop)) if messages[at].role == "assistant")
            stop = next(replies, stop)
        opening = len(opening_of(messages)) if self.opening else 0
        before, replaced = messages[:start], list[Message]()
        for at in range(start, stop):
            message = messages[at]
            stays = self.prompts if message.is_prompt else at < opening
            (before if stays else replaced).append(message)
        return before, replaced, messages[stop:]


KEPT = {"claude-code": Keeps(opening=True, last_round=True), "codex": Keeps(opening=True, prompts=True)}
"""By the format of the log. Tests check both on the real programs."""


def opening_of(messages: Sequence[Message]) -> list[Message]:
    """The messages before the first reply or summary."""
    return list(takewhile(lambda one: one.role != "assistant" and one.origin != "checkpoint", messages))


def _is_unanswered(message: Message) -> bool:
    return message.role != "assistant" and not message.is_result


class Rereading:
    """The rereads in one side's context, less those that its log holds only because of its own compactions.

    `tokens` can therefore be below zero.
    """

    def __init__(self) -> None:
        self.tokens = 0.0
        self._own = self._logged = Reading()
        self._since_own = self._since_logged = 0

    def compacted(self, reading: Reading) -> None:
        """The side compacted, which drops the earlier rereads and starts these."""
        self.tokens, self._own, self._since_own = 0.0, reading, 0

    def skipped(self, reading: Reading, summary_tokens: int) -> None:
        """The side left out a compaction of the log, so it is spared that summary and its rereads."""
        self.tokens -= summary_tokens
        self._logged, self._since_logged = reading, 0

    def advance(self, least: float) -> float:
        """Go on by one of the agent's calls, and give the calls that rereads add. `least` bounds `tokens`."""
        self._since_own += 1
        self._since_logged += 1
        own, logged = reading_at(self._since_own, self._own), reading_at(self._since_logged, self._logged)
        self.tokens = max(least, self.tokens + own.tokens - logged.tokens)
        return own.calls - logged.calls


@dataclass(kw_only=True)
class WhatIf:
    """What a replay and a what-if `Compact` tell each other about one thread. No other reducer reads it.

    Attributes:
        logged_size: What the thread's own compactions left, if it had any.
        logged_at: The size of the request at each of its automatic compactions.
        dropped_last_round: Whether those all dropped the latest round, as early versions of Claude Code did.
        largest: The thread's largest request, which can show that its model had a long window.
        capacity: The most that its log says a request may hold.
        unbilled: How many summaries are free, since the log's bill lacks as many that they replace.
        compactions: How many the what-if has made.
        put_back: The tokens that its latest one adds to the hidden part.
        dropped: The tokens of the log's hidden part that this side no longer sends.
    """

    logged_size: SummarySize | None = None
    logged_at: Sequence[int] = ()
    dropped_last_round: bool = False
    largest: int = 0
    capacity: int | None = None
    unbilled: int = 0
    compactions: int = 0
    put_back: int = 0
    dropped: int = 0
    rereading: Rereading = field(default_factory=Rereading)
