"""What a failed attempt means: try again, slow down, end this run, or stop the study."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from compressbench.message import Usage
from compressbench.session.events import NO_USAGE


class Kind(Enum):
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
        self, kind: Kind, text: str, retry_after: float | None = None, usage: Usage = NO_USAGE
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
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')
_LONGEST_QUOTE = 300
_EVENT_STREAM = re.compile(r"(?>(?::[^\n]*\n[\r\n]*)*)(?:data|event):")
_NO_STREAMS = "the server streams its replies, and only whole ones can be read"


def check_reply(status: int, headers: Mapping[str, str], body: Any) -> None:
    """Raise the `Failure` that an error, a stream or a web page stands for. `body` is as for `classify`."""
    head = body[0] if isinstance(body, list) and body else body
    if not 200 <= status < 300 or (isinstance(head, dict) and head.get("error")):
        raise classify(status, headers, body)
    if isinstance(body, str) and _EVENT_STREAM.match(body):
        raise Failure(Kind.NO_ACCESS, f"{_NO_STREAMS}; try extra_body={{'stream': False}}")
    if isinstance(body, str) and body.startswith("<"):
        raise Failure(Kind.UNREACHABLE, "its address serves a web page; an API's mostly ends in /v1")


def classify(status: int, headers: Mapping[str, str], body: Any) -> Failure:
    """Read an error reply, which may have come with status 200. `body` is parsed JSON or text, scrubbed."""
    error = body[0] if isinstance(body, list) and body else body
    error = error.get("error") or error if isinstance(error, dict) else error
    fields = error if isinstance(error, dict) else {"message": error}
    whole = json.dumps(fields, ensure_ascii=False)[:10_000]
    quote = " ".join(str(fields.get("message") or fields.get("detail") or whole).split())[:_LONGEST_QUOTE]
    said = f"HTTP {status}: {quote}" if error else f"HTTP {status}"
    if status < 300 and re.fullmatch(r"[45]\d\d", str(fields.get("code"))):
        status = int(fields["code"])

    if 300 <= status < 400:
        return Failure(Kind.NO_ACCESS, f"the address redirects (HTTP {status}); give the final address")
    if status == 402 or _NO_MONEY.search(whole):
        return Failure(Kind.NO_ACCESS, f"the account is out of money or quota ({said})")
    if status == 429 or _RATE_LIMIT.search(whole):
        if "request too large" in whole.lower():
            return Failure(Kind.REJECTED, f"the request is over the account's whole rate limit ({said})")
        if status not in (401, 403):
            # Words alone earn only a few attempts: they may be quoted from the request.
            kind = Kind.RATE_LIMITED if status == 429 or status < 300 else Kind.TRANSIENT
            return _retryable(kind, f"rate limited ({said})", headers, whole)
    if status == 413 or _OVERFLOW.search(whole):
        return Failure(Kind.OVERFLOW, f"the request does not fit the model's window ({said})")
    if status == 403 and re.search("moderation|flagged", whole):
        return Failure(Kind.REJECTED, f"the provider's moderation refused the request ({said})")
    if status in (401, 403, 407) or (status < 500 and _BAD_KEY.search(whole)):
        return Failure(Kind.NO_ACCESS, f"the key was refused ({said})")
    if status in (404, 405) or (status < 500 and _UNKNOWN_MODEL.search(whole)):
        return Failure(Kind.NO_ACCESS, f"no such model, or a wrong base_url; most end in /v1 ({said})")
    if _NO_TOOLS.search(whole):
        return Failure(Kind.NO_ACCESS, f"the model cannot call tools here ({said})")
    if status < 500 and _ALWAYS_THINKS.search(whole):
        return Failure(Kind.NO_ACCESS, f"the model does not take this reasoning_effort or thinking ({said})")
    if status < 500 and _ONLY_STREAMS.search(whole):
        return Failure(Kind.NO_ACCESS, f"{_NO_STREAMS} ({said})")
    if status < 300 and re.search(r'"(code|type)": "(invalid_|\w*policy)', whole):
        status = 400
    if status < 300 or status in (408, 409) or status >= 500 or headers.get("x-should-retry") == "true":
        return _retryable(Kind.TRANSIENT, f"the server failed ({said})", headers, whole)
    return Failure(Kind.REJECTED, f"the request was refused ({said})")


def _retryable(kind: Kind, text: str, headers: Mapping[str, str], body: str) -> Failure:
    """A failure of this kind, unless the server says not to retry."""
    if headers.get("x-should-retry") == "false":
        return Failure(Kind.REJECTED, text)
    return Failure(kind, text, retry_after(headers, body))


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """The seconds that the server asks for: as milliseconds, seconds, a date, or Gemini's `retryDelay`."""
    plain, in_body = headers.get("retry-after", ""), _RETRY_DELAY.search(body)
    for text, unit in ((headers.get("retry-after-ms", ""), 0.001), (plain, 1), (in_body and in_body[1], 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(text or "") * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if then := parsedate_tz(plain):
            now = parsedate_tz(headers.get("date", ""))  # the server's clock, in case ours is off
            return max(0.0, mktime_tz(then) - (mktime_tz(now) if now else time.time()))
    return None
