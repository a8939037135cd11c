import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressbench.models.failures import FailureKind, classify, retry_after

GEMINI_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "34s"}]
    return [
        {"error": {"code": 429, "message": GEMINI_QUOTA, "status": "RESOURCE_EXHAUSTED", "details": details}}
    ]


CASES = {
    FailureKind.NO_ACCESS: [
        (401, "Incorrect API key provided"),
        (400, "API key not valid. Please pass a valid API key."),
        (403, "Your key lacks permission"),
        (402, "Insufficient Balance"),
        (200, {"code": 402, "message": "Add credits"}),
        (429, {"type": "insufficient_quota", "message": GEMINI_QUOTA}),
        (429, {"code": "project_spend_limit_exceeded"}),
        (429, {"code": "organization_usage_limit_exceeded"}),
        (429, {"code": "credit_balance_exhausted"}),
        (429, {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (400, "Your credit balance is too low to access the Anthropic API."),
        (400, "You have reached your specified API usage limits."),
        (429, gemini_limit("GenerateRequestsPerDayPerProjectPerModel-FreeTier")[0]["error"]),
        (404, "model 'x' not found"),
        (400, "Model Not Exist"),
        (400, "x/y is not a valid model ID"),
        (400, "registry/library/gemma does not support tools"),
        (400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead."),
        (307, ""),
    ],
    FailureKind.OVERFLOW: [
        (400, {"code": "context_length_exceeded"}),
        (400, "Your input exceeds the context window of this model."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (413, "Request exceeds the maximum size"),
        (400, "This model's maximum context length is 4096 tokens."),
        (400, "the model's context length is only 4096 tokens"),
        (500, {"type": "exceed_context_size_error"}),
        (400, "the prompt is longer than the context length"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed"),
        (200, {"code": 400, "metadata": {"error_type": "context_length_exceeded"}}),
    ],
    FailureKind.RATE_LIMITED: [
        (429, "Slow down"),
        (429, "Rate limit: this exceeds the context limit of tokens per minute"),
        (429, gemini_limit("GenerateRequestsPerMinutePerProjectPerModel")[0]["error"]),
        (200, {"code": 429, "message": "Upstream is busy"}),
        (200, {"code": "rate_limit_exceeded"}),
    ],
    FailureKind.TRANSIENT: [
        *((status, "Try later") for status in (408, 409, 500, 502, 503, 529)),
        (200, {"type": "overloaded_error"}),
        (400, "Rate limit hit; the maximum context length is lower for now"),
    ],
    FailureKind.REJECTED: [
        (400, "The reasoning_content must be passed back"),
        (422, "Invalid parameters"),
        (403, "This model requires moderation, and your input was flagged"),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000"),
    ],
}


@pytest.mark.parametrize(
    ("kind", "status", "error"), [(kind, *case) for kind in CASES for case in CASES[kind]]
)
def test_each_error_has_its_meaning_in_every_envelope(kind, status, error):
    fields = {"message": error} if isinstance(error, str) else error
    for body in ({"error": error}, {"error": fields}, [{"error": fields}], fields):
        assert classify(status, {}, body).kind is kind


def test_the_server_has_the_last_word_on_retrying():
    assert classify(500, {"x-should-retry": "false"}, "").kind is FailureKind.REJECTED
    assert classify(400, {"x-should-retry": "true"}, "").kind is FailureKind.TRANSIENT


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "0.25"}, 0.25),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 30),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *(({"retry-after": text}, None) for text in ("", "soon", "-1", "nan", "inf")),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


def test_retry_after_as_a_date_to_come_or_in_geminis_body():
    assert retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) == pytest.approx(
        3600, abs=60
    )
    assert classify(429, {}, gemini_limit("PerMinute")).retry_after == 34


JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["error", "message", "code"]), inner),
    max_leaves=6,
)


@given(st.integers(200, 599), st.text(), JSON)
def test_any_reply_gets_a_short_one_line_reason(status, hint, body):
    text = str(classify(status, {"retry-after": hint}, body))
    assert f"HTTP {status}" in text
    assert len(text) < 400
    assert "\n" not in text
