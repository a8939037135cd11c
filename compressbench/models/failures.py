"""What a failed attempt means: try again, slow down, end this run, or stop the study."""

import json
import math
import re
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from compressbench.message import Usage
from compressbench.session.events import NO_USAGE


class FailureKind(Enum):
    TRANSIENT = auto()
    TIMED_OUT = auto()
    RATE_LIMITED = auto()
    UNREACHABLE = auto()
    UNREADABLE = auto()  # what came back is no whole reply of this API
    AMENDED = auto()  # refused, and the request has been changed to suit
    REJECTED = auto()
    OVERFLOW = auto()
    NO_ACCESS = auto()


class Failure(Exception):
    """One failed attempt. It never leaves `models/`, and its text holds no key. `usage` is what it cost."""

    response: tuple[int, Any] | None = None

    def __init__(
        self, kind: FailureKind, text: str, retry_after: float | None = None, usage: Usage = NO_USAGE
    ) -> None:
        super().__init__(text)
        self.kind = kind
        self.retry_after = retry_after
        self.usage = usage


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Gemini words its per-minute limit as "exceeded your current quota", so only codes tell these apart.
_NO_MONEY = _any_of(
    "insufficient_quota",
    "insufficient balance",
    "credit.balance",
    "billing_(error|not_active)",
    "payment_required",
    "(spend|usage)_limit_(exceeded|reached)",
    "specified .{0,20}usage limits",
    "requests?perday",
    "tokens?perday",
    "permodelperday",
)
_BAD_KEY = _any_of(
    "(invalid|incorrect|a valid).(x-)?api.key", "api.key.(not valid|invalid|expired)", "authentication_error"
)
_UNKNOWN_MODEL = _any_of(
    "model.not.(found|exist)",
    "(unknown|invalid|not a valid) model",
    "model .{0,100}(does not exist|not found)",
    "supported (api )?model names",
)
_NO_TOOLS = _any_of("does not support tools", "enable-auto-tool-choice", "--jinja", "use /v1/responses")
_ALWAYS_THINKS = _any_of(r"thinking\.type\.\w+\W{0,3} is not supported", "reasoning is mandatory")
_ONLY_STREAMS = _any_of(
    r"stream\W{0,3} must be (set to )?true", "only supports? stream", "non-stream.{0,30} not supported"
)
_RATE_LIMIT = _any_of("rate.?limit", "too many requests", "per min", "resource_exhausted")
_OVERFLOW = _any_of(
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "prompt is too long",
    "maximum context length",
    "context length is only",
    "(exceeds?|longer than) (the )?(available |model's )?context (window|length|size|limit)",
    "input token count.{0,40}exceeds the maximum",
)
_TOO_LARGE = _any_of("request too large")
_OVER_RATE_LIMIT = re.compile(f"(?is)^(?=.*request too large)(?=.*(?:{_RATE_LIMIT.pattern}))")
_MODERATED = re.compile("moderation|flagged")
_INVALID = re.compile(r'"(code|type)": "(invalid_|\w*policy)')
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')
_LONGEST_QUOTE = 300
_EVENT_STREAM = re.compile(r"(?>(?::[^\n]*\n[\r\n]*)*)(?:data|event):")
_NO_STREAMS = "the server streams its replies, and only whole ones can be read"

_ANY_STATUS = range(1000)
_BELOW_300 = range(300)  # an error in the body of a reply that claims success
_BELOW_500 = range(500)
_NOT_ABOUT_THE_KEY = set(_ANY_STATUS) - {401, 403}


@dataclass(frozen=True)
class _FailureRule:
    """An error fits if it has one of the `statuses`, or if its body has the `words` at a status in `at`."""

    kind: FailureKind
    text: str
    statuses: Container[int] = ()
    words: re.Pattern[str] | None = None
    at: Container[int] = _ANY_STATUS

    def fits(self, status: int, body: str) -> bool:
        if status in self.statuses:
            return True
        return self.words is not None and status in self.at and self.words.search(body) is not None


_WHOLE_LIMIT = "the request is over the account's whole rate limit"
# The first rule that fits decides.
_RULES = (
    _FailureRule(FailureKind.NO_ACCESS, "the account is out of money or quota", {402}, _NO_MONEY),
    _FailureRule(FailureKind.REJECTED, _WHOLE_LIMIT, words=_TOO_LARGE, at={429}),
    _FailureRule(FailureKind.REJECTED, _WHOLE_LIMIT, words=_OVER_RATE_LIMIT),
    _FailureRule(FailureKind.RATE_LIMITED, "rate limited", {429}, _RATE_LIMIT, at=_BELOW_300),
    # Words alone earn only a few attempts: they may be quoted from the request.
    _FailureRule(FailureKind.TRANSIENT, "rate limited", words=_RATE_LIMIT, at=_NOT_ABOUT_THE_KEY),
    _FailureRule(FailureKind.OVERFLOW, "the request does not fit the model's window", {413}, _OVERFLOW),
    _FailureRule(
        FailureKind.REJECTED, "the provider's moderation refused the request", words=_MODERATED, at={403}
    ),
    _FailureRule(FailureKind.NO_ACCESS, "the key was refused", {401, 403, 407}, _BAD_KEY, at=_BELOW_500),
    _FailureRule(
        FailureKind.NO_ACCESS,
        "no such model, or a wrong base_url; most end in /v1",
        {404, 405},
        _UNKNOWN_MODEL,
        at=_BELOW_500,
    ),
    _FailureRule(FailureKind.NO_ACCESS, "the model cannot call tools here", words=_NO_TOOLS),
    _FailureRule(
        FailureKind.NO_ACCESS,
        "the model does not take this reasoning_effort or thinking",
        words=_ALWAYS_THINKS,
        at=_BELOW_500,
    ),
    _FailureRule(FailureKind.NO_ACCESS, _NO_STREAMS, words=_ONLY_STREAMS, at=_BELOW_500),
)


def check_reply(status: int, headers: Mapping[str, str], body: Any) -> None:
    """Raise the `Failure` that an error, a stream or a web page stands for. `body` is as for `classify`."""
    head = _first_item(body)
    if not 200 <= status < 300 or (isinstance(head, dict) and head.get("error")):
        raise classify(status, headers, body)
    if isinstance(body, str) and _EVENT_STREAM.match(body):
        raise Failure(FailureKind.NO_ACCESS, f"{_NO_STREAMS}; try extra_body={{'stream': False}}")
    if isinstance(body, str) and body.startswith("<"):
        raise Failure(FailureKind.UNREACHABLE, "its address serves a web page; an API's mostly ends in /v1")


def classify(status: int, headers: Mapping[str, str], body: Any) -> Failure:
    """Read an error reply, which may have come with status 200. `body` is parsed JSON or text, scrubbed."""
    if 300 <= status < 400:
        return Failure(
            FailureKind.NO_ACCESS, f"the address redirects (HTTP {status}); give the final address"
        )
    error = _first_item(body)
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    whole = json.dumps(fields, ensure_ascii=False)[:10_000]
    said = f"HTTP {status}"
    if error:
        quote = str(fields.get("message") or fields.get("detail") or whole)
        said += ": " + " ".join(quote.split())[:_LONGEST_QUOTE]
    if status < 300 and re.fullmatch(r"[45]\d\d", str(fields.get("code"))):
        status = int(fields["code"])

    should_retry = headers.get("x-should-retry")
    kind, text = _kind_and_text(status, whole, asks_for_retry=should_retry == "true")
    text = f"{text} ({said})"
    if kind not in (FailureKind.TRANSIENT, FailureKind.RATE_LIMITED):
        return Failure(kind, text)
    if should_retry == "false":
        return Failure(FailureKind.REJECTED, text)
    return Failure(kind, text, retry_after(headers, whole))


def _first_item(body: Any) -> Any:
    """Gemini wraps its error in a list."""
    return body[0] if isinstance(body, list) and body else body


def _kind_and_text(status: int, body: str, *, asks_for_retry: bool) -> tuple[FailureKind, str]:
    for rule in _RULES:
        if rule.fits(status, body):
            return rule.kind, rule.text
    if asks_for_retry or status in (408, 409) or status >= 500:
        return FailureKind.TRANSIENT, "the server failed"
    if status < 300 and not _INVALID.search(body):
        return FailureKind.TRANSIENT, "the server failed"
    return FailureKind.REJECTED, "the request was refused"


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """The seconds that the server asks for: as milliseconds, seconds, a date, or Gemini's `retryDelay`."""
    plain = headers.get("retry-after", "")
    waits = [(headers.get("retry-after-ms", ""), 0.001), (plain, 1.0)]
    waits += [(text, 1.0) for text in _RETRY_DELAY.findall(body)]
    for text, unit in waits:
        with suppress(ValueError):
            if 0 <= (seconds := float(text) * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if then := parsedate_tz(plain):
            now = parsedate_tz(headers.get("date", ""))  # the server's clock, in case ours is off
            return max(0.0, mktime_tz(then) - (mktime_tz(now) if now else time.time()))
    return None
