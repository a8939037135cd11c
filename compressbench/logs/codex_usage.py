"""Which lines of a Codex log stand for calls that this session paid for."""

import re
from collections.abc import Mapping
from typing import Any

from compressbench.logs.codex_items import usage_from_codex
from compressbench.logs.values import seconds
from compressbench.message import Usage

_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")  # UUID version 7
_COPYING_PAUSE = 1.0


class Meter:
    """Gives each call's usage once. Codex repeats its counts, and newer builds write them in two forms."""

    def __init__(self) -> None:
        self._total: Any = None
        self._last: Usage | None = None
        self._responses: set[str | None] = set()

    def from_count(self, payload: Mapping[str, Any]) -> Usage | None:
        info = payload.get("info") or {}
        total = info.get("total_token_usage")
        if self._responses or not info.get("last_token_usage") or (total and total == self._total):
            return None
        self._total, usage = total, usage_from_codex(info["last_token_usage"])
        if not usage.input_tokens:
            return None  # Codex's own estimate of the context, as after a compaction
        self._last = usage
        return usage

    def from_record(self, payload: Mapping[str, Any]) -> Usage | None:
        response = payload.get("response_id")
        if not payload.get("usage") or (response and response in self._responses):
            return None
        self._responses.add(response)
        usage, counted, self._last = usage_from_codex(payload["usage"]), self._last, None
        if counted and (counted.input_tokens, counted.output_tokens) == (
            usage.input_tokens,
            usage.output_tokens,
        ):
            return None
        return usage


class Fork:
    """Finds where the lines that a fork copied from its parent end, by the best sign that the log has."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        meta = header["payload"]
        self._id = meta.get("id") or ""
        self._first_ordinal = meta.get("subagent_history_start_ordinal")
        self._time = seconds(header.get("timestamp")) or 0.0
        self._has_turn_ids = False
        self.copying = bool(meta.get("forked_from_id") or self._first_ordinal)

    def see(self, line: Mapping[str, Any]) -> None:
        turn = line.get("payload", {}).get("turn_id") or ""
        if self._first_ordinal is not None and "ordinal" in line:
            self.copying = line["ordinal"] < self._first_ordinal
        elif _TIME_ORDERED_ID.match(turn) and _TIME_ORDERED_ID.match(self._id):
            self.copying, self._has_turn_ids = turn < self._id, True
        elif not self._has_turn_ids:  # the copy is written in one burst
            time = seconds(line.get("timestamp"))
            self.copying = time is not None and time < self._time + _COPYING_PAUSE
            self._time = max(self._time, time or 0.0)
