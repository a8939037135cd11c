import json

import pytest

import compressbench as cb
from compressbench.message import Message, ToolCall, Usage
from compressbench.session.edits import unpaired
from compressbench.session.events import Call
from compressbench.session.tokens import TokenCounter
from tests.support.server import OVERFLOW, ModelServer, error, say, script
from tests.support.studies import SHORT_LOGS
from tests.support.third_party import requests, turn

pytestmark = pytest.mark.extras
OPENING = [Message("system", "Be brief."), Message("user", "What is the port?")]
# Once the long results are cleared, what is left is far under any trigger here.
RESULTS = [f"result {number} " * size for number, size in enumerate([300, 300, 8, 8, 8, 300, 8])]
TURNS = [turn(number, text) for number, text in enumerate(RESULTS)]
TALK = cb.scenarios.standing_rule(size=4_000)


def real_agent(make_middleware, totals=(), providers=("openai", "openai")):
    """The texts that a real LangChain agent's model, and its summarizer, are sent over the same turns.

    `totals` are the tokens that the replies report, and `providers` the agent's and the summarizer's.
    """
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langsmith import tracing_context

    class Recording(GenericFakeChatModel):
        sent: list

        @property
        def _llm_type(self):
            return f"{providers[1]}-chat"

        def _get_ls_params(self, *_, **__):
            return {"ls_provider": providers[1]}

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *_, **__):
            self.sent.append([message.text for message in messages])
            return super()._generate(messages)

    def fetch(path: str) -> str:
        """Read a file."""
        return RESULTS[int(path.removeprefix("file-"))]

    calls = [asking.tool_calls[0] for asking, _ in TURNS]
    replies = [
        AIMessage("", tool_calls=[{"id": call.id, "name": call.name, "args": json.loads(call.arguments)}])
        for call in calls
    ]
    for reply, total in zip(replies, totals, strict=False):
        reply.usage_metadata = {"input_tokens": total - 10, "output_tokens": 10, "total_tokens": total}
        reply.response_metadata = {"model_provider": providers[0]}
    model = Recording(messages=iter([*replies, "Done."]), sent=[])
    summarizer = Recording(messages=iter(["A summary."] * 9), sent=[])
    agent = create_agent(model, [fetch], system_prompt="Be brief.", middleware=[make_middleware(summarizer)])
    with tracing_context(enabled=False):
        agent.invoke({"messages": [("user", OPENING[1].text)]})
    return model.sent, summarizer.sent


def texts(lists):
    return [[message.text for message in messages] for messages in lists]


def notes(report):
    return " ".join(report.warnings)


def test_clearing_sends_what_the_real_middleware_sends():
    from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware

    expected, _ = real_agent(
        lambda _: ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1000, keep=2)])
    )
    sent, notes = requests(cb.LangChainClearToolUses(trigger=1000, keep=2), OPENING, *TURNS)
    assert texts(sent) == expected
    assert expected[-1].count("[cleared]") == 5
    assert notes == []


def test_summarizing_sends_what_the_real_middleware_sends_to_agent_and_summarizer():
    from langchain.agents.middleware import SummarizationMiddleware

    options = {"trigger": ("tokens", 700), "keep": ("messages", 3), "trim_tokens_to_summarize": None}
    expected, prompts = real_agent(lambda model: SummarizationMiddleware(model, **options))
    with ModelServer(script("A summary.")) as server:
        reducer = cb.LangChainSummarize(summarizer=server.model(), trigger=700, keep=3)
        sent, notes = requests(reducer, OPENING, *TURNS)
    assert texts(sent) == expected
    assert [[message["content"] for message in request["messages"]] for request in server.requests] == prompts
    assert RESULTS[0] in prompts[1][0]
    assert sent[-1][1].origin == "checkpoint"
    assert notes == []


@pytest.mark.parametrize("trigger", [1500, 1700, 2000, 2400, 5000])
@pytest.mark.parametrize(
    "providers", [("openai", "openai"), ("anthropic", "anthropic"), ("openai", "deepseek")], ids="-".join
)
def test_summarizing_follows_reported_usage_as_the_real_middleware_does(providers, trigger):
    from langchain.agents.middleware import SummarizationMiddleware

    totals = [300, 1200, 1450, 1480, 5200, 900, 1600]
    options = {"trigger": ("tokens", trigger), "keep": ("messages", 3), "trim_tokens_to_summarize": None}
    expected, _ = real_agent(lambda model: SummarizationMiddleware(model, **options), totals, providers)
    calls = [
        Call(model=f"{providers[0]}:m", usage=Usage(input_tokens=total - 10, output_tokens=10))
        for total in totals
    ]
    with ModelServer(script("A summary.")) as server:
        summarizer = server.model(provider=providers[1])
        reducer = cb.LangChainSummarize(summarizer=summarizer, trigger=trigger, keep=3)
        sent, _ = requests(
            reducer, OPENING, *([call, *turn] for call, turn in zip(calls, TURNS, strict=True))
        )
    assert texts(sent) == expected


def recorded(turns, system="Be brief."):
    session = cb.Session.from_messages([Message("system", system), OPENING[1]])
    for asking, result in turns:
        size = TokenCounter().messages(session.messages)
        session.record(Call(model="gpt-4.1", usage=Usage(input_tokens=size, output_tokens=10)))
        session.append(asking)
        session.append(result)
    return session


def test_in_a_replay_the_whole_requests_size_stands_in_for_reported_usage():
    with ModelServer(script("A summary.")) as server:
        reducer = cb.LangChainSummarize(summarizer=server.model(), trigger=5000, keep=2)
        cb.replay(recorded(TURNS), reducer, progress=False)
        assert server.requests == []
        cb.replay(recorded(TURNS, system="rule " * 5000), reducer, progress=False)
    assert server.requests


@pytest.mark.parametrize(("main", "other"), [(TURNS, TURNS[2:4]), (TURNS[2:4], TURNS)])
def test_a_reducer_that_acts_in_one_thread_is_not_said_to_be_idle(main, other):
    session = recorded(main)
    session.threads = {"subagent": recorded(other)}
    acts, idle = (cb.LangChainClearToolUses(trigger=trigger, keep=1) for trigger in (1000, 90_000))
    assert "never passed" not in notes(cb.replay(session, acts, progress=False))
    assert "never passed" in notes(cb.replay(session, idle, progress=False))


def test_trimming_drops_whole_earlier_exchanges():
    signed = Message("assistant", "Done.", reasoning="hm", native={"anthropic": {"signature": "abc"}})
    later = [Message("user", "And the host?"), signed, Message("user", "Sure?")]
    sent, notes = requests(cb.LangChainTrim(max_tokens=200), [*OPENING, *TURNS[0], signed, *later])
    assert sent == [[OPENING[0], *later]]
    assert notes == []


@pytest.mark.parametrize("max_tokens", [1, 100, 800, 1000, 1500])
def test_trimming_keeps_the_question_the_latest_turn_and_the_pairing(max_tokens):
    sent, notes = requests(cb.LangChainTrim(max_tokens=max_tokens), OPENING, *TURNS)
    for messages, latest in zip(sent[1:], TURNS, strict=True):
        assert (messages[:2], messages[-2:], unpaired(messages)) == (OPENING, latest, [])
    assert len(sent[-1]) < 2 + 2 * len(TURNS)
    assert "would have dropped the question" in notes[0]


def test_bare_trimming_drops_the_question_and_says_so():
    sent, notes = requests(cb.LangChainTrim(max_tokens=100, keep_question=False), OPENING, TURNS[0])
    assert sent[-1] == OPENING[:1]
    assert notes == ["trim_messages dropped the question"]


def test_broken_arguments_and_images_pass_through():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    asking = Message(
        "assistant", tool_calls=(ToolCall("a", "read", '{"path": '), ToolCall("b", "read", "[]"))
    )
    results = [Message("tool", "x" * 900, tool_call_id=name, attachments=(image,)) for name in "ab"]
    sent, _ = requests(cb.LangChainClearToolUses(trigger=100, keep=1), [*OPENING, asking, *results])
    assert sent == [[*OPENING, asking, Message("tool", "[cleared]", tool_call_id="a"), results[1]]]


def test_the_defaults_fire_on_the_suites_conversations_and_explain_themselves_elsewhere():
    scenarios = [cb.scenarios.standing_rule(), cb.scenarios.large_read(size=2_000)]
    with ModelServer(script("A summary.")) as server:
        reducers = [
            cb.LangChainTrim(),
            cb.LangChainClearToolUses(),
            cb.LangChainSummarize(summarizer=server.model()),
        ]
        report = cb.compare(scenarios, reducers)
    assert report.verdicts.verdict.tolist() == ["single-run"] * 3 + ["not-applied"] * 3
    reasons = [warning for warning in report.warnings if "=8000" in warning]
    assert [reason.split(":")[0] for reason in reasons] == ["large_read-2000"] * 3


def summarized(*replies, **options):
    with ModelServer(script(*replies)) as server:
        reducer = cb.LangChainSummarize(summarizer=server.model(), trigger=1_000)
        report = cb.compare(TALK, reducer, transcripts=True, **options)
    assert "127.0.0.1" not in repr(reducer) + repr(reducer.details())
    return report, report.runs.iloc[1], server.requests


def test_summaries_are_charged_to_the_side():
    free = cb.Prices(input=0, cache_read=0, cache_write=0, output=0)
    prices = {"ideal reader": free, "mock": cb.Prices(input=0, cache_read=0, cache_write=0, output=10)}
    report, on, asked = summarized(say("A summary.", output_tokens=100), prices=prices)
    assert report.steps.purpose.eq("summary").sum() == len(asked) > 0
    assert on.cost == pytest.approx(0.001 * len(asked))
    assert on.other_input_tokens > 500 * len(asked)


@pytest.mark.parametrize(
    ("reply", "kept", "note"),
    [
        (say("The port is 54", finish="length"), "The port is 54", "cut off"),
        (say("", reasoning="Hm"), "", "empty"),
    ],
)
def test_a_bad_summary_is_used_as_langchain_would_and_noted(reply, kept, note):
    report, on, _ = summarized(reply)
    assert on.status == "completed"
    assert report.transcript().messages[1].text.endswith(f"to date:\n\n{kept}")
    assert f"A summary was {note}" in notes(report)


def test_an_overflow_gets_langchains_one_shorter_try():
    report, on, asked = summarized(OVERFLOW, "A summary.")
    assert on.status == "completed"
    assert "middle of conversation omitted" in asked[1]["messages"][0]["content"]
    assert "cut out its middle" in notes(report)


@pytest.mark.parametrize(("reply", "status", "calls"), [(OVERFLOW, "overflow", 2), (error(400), "error", 1)])
def test_a_failed_summary_ends_the_run(reply, status, calls):
    _, on, asked = summarized(reply)
    assert (on.status, len(asked)) == (status, calls)


def test_real_logs_replay():
    report = cb.replay(
        SHORT_LOGS,
        [cb.LangChainTrim(max_tokens=3000), cb.LangChainClearToolUses(trigger=3000)],
    )
    assert report.runs.status.eq("completed").all()
    assert report.summary().query("metric == 'token_savings'").estimate.gt(0).all()
