import json
import random
from base64 import b64decode
from pathlib import Path

import pytest
import zstandard

import compressbench as cb
from compressbench.errors import FileError
from compressbench.logs.find import find_logs
from compressbench.session.edits import unpaired
from tests.logs.lines import inputs, read, seen, texts, write

DATA = Path(__file__).parent / "data" / "traces"
CONVERSATIONS = {
    "genai.otlp.jsonl": 1,
    "genai-details.otlp.jsonl": 1,
    "genai-events.otlp.jsonl": 1,
    "genai-events.console.json": 1,
    "langfuse.otlp.jsonl": 3,
    "langsmith.jsonl": 4,
    "litellm.jsonl": 3,
    "openinference.otlp.jsonl": 4,
    "pydantic-ai.otlp.jsonl": 1,
    "traceloop.otlp.jsonl": 3,
    "traceloop-old.otlp.jsonl": 2,
    "traceloop-old.console.json": 2,
}


def unpacked(file):
    return zstandard.ZstdDecompressor().stream_reader(file.read_bytes()).read()


def lines_of(name):
    return list(map(json.loads, unpacked(DATA / f"{name}.zst").splitlines()))


def sessions(folder, records):
    return list(cb.read_sessions(write(folder / "trace.jsonl", records)))


def summary(path):
    found = sorted(cb.read_sessions(path), key=lambda session: session.calls[0].time)
    return [(session.log, session.threads) for session in found]


def said(*words):
    """Messages whose roles take turns."""
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(words)]


def span(id, request=None, reply="ok", tokens=100, *, trace="t", parent=None, name="chat", at=None, **more):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens, **more}
    if request:
        attributes["gen_ai.input.messages"] = json.dumps(request)
        attributes["gen_ai.output.messages"] = json.dumps([{"role": "assistant", "content": reply}])
    start = 1_790_000_000 + (10 * id if at is None else at)
    times = {"start_time": start * 10**9, "end_time": (start + 5) * 10**9}
    ids = {"trace_id": trace, "span_id": f"s{id}", "parent_span_id": parent and f"s{parent}"}
    return {"name": name, "attributes": attributes, **ids, **times}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_real_instrumentations_give_what_the_server_saw(name):
    found = list(cb.read_sessions(DATA / f"{name}.zst"))
    assert len(found) == CONVERSATIONS[name]
    for session in found:
        assert inputs(session) == [1000, 1200, 1400]
        if not name.startswith("genai"):  # that package records neither cached tokens nor tools
            assert [call.usage.cache_read_tokens for call in session.calls[1:]] == [900, 1100]
            assert [tool.name for tool in session.tools] == ["read"]
        assert all(call.usage.output_tokens == 20 and call.time and call.model for call in session.calls)
        assert "".join(message.role[0] for message in session.history) == "suatata"
        assert session.history[0].text == "You read files."
        assert session.history[3].text.startswith("Line of file")
        assert list(json.loads(session.history[2].tool_calls[0].arguments)) == ["path"]
        assert session.id
        assert not (session.threads)
        assert not (session.checkpoints)
        assert not (session.notes)
        assert not (unpaired(session.messages))


@pytest.mark.parametrize("name", ["litellm.jsonl", "openinference.otlp.jsonl", "langsmith.jsonl"])
def test_the_order_of_records_a_file_for_each_and_a_copy_change_nothing(tmp_path, name):
    lines = lines_of(name)
    expected = summary(DATA / f"{name}.zst")
    assert summary(write(tmp_path / "array.json", [lines])) == expected
    random.Random(0).shuffle(lines)
    for number, line in enumerate(lines):
        write(tmp_path / "each" / f"day{number % 3}" / f"{number}.json", [line])
    assert summary(tmp_path / "each") == expected
    assert summary(tmp_path) == expected


def test_events_in_a_file_of_their_own_join_their_spans(tmp_path):
    events, *spans = lines_of("genai-events.otlp.jsonl")
    write(tmp_path / "logs.json", [events])
    write(tmp_path / "spans.json", spans)
    assert summary(tmp_path) == summary(DATA / "genai-events.otlp.jsonl.zst")


def test_a_jaeger_export(tmp_path):
    def as_jaeger(line):
        (given,) = line["resourceSpans"][0]["scopeSpans"][0]["spans"]
        start, end = (int(given[f"{edge}TimeUnixNano"]) // 1000 for edge in ("start", "end"))
        parents = [b64decode(given["parentSpanId"]).hex()] if "parentSpanId" in given else []
        return {
            "traceID": b64decode(given["traceId"]).hex(),
            "spanID": b64decode(given["spanId"]).hex(),
            "operationName": given["name"],
            "references": [{"refType": "CHILD_OF", "spanID": parent} for parent in parents],
            "startTime": start,
            "duration": end - start,
            "tags": [
                {"key": tag["key"], "value": next(iter(tag["value"].values()))}
                for tag in given.get("attributes", ())
            ],
        }

    spans = list(map(as_jaeger, lines_of("openinference.otlp.jsonl")))
    found = sessions(tmp_path, [{"data": [{"traceID": "any", "spans": spans, "processes": {}}]}])
    expected = list(cb.read_sessions(DATA / "openinference.otlp.jsonl.zst"))
    assert [(one.id, one.history, inputs(one)) for one in found] == [
        (one.id, one.history, inputs(one)) for one in expected
    ]
    assert found[0].calls[0].time == pytest.approx(expected[0].calls[0].time, abs=1e-3)


def test_a_call_in_three_nested_spans_counts_once_and_a_subagent_inside_it_counts_too(tmp_path):
    spans = [
        span(1, said("task"), tokens=100),
        span(2, tokens=100, parent=1),
        span(3, tokens=100, parent=2, **{"gen_ai.usage.cache_read.input_tokens": 60}),
        span(4, said("look it up"), tokens=30, parent=2),
        span(5, tokens=130, **{"gen_ai.operation.name": "invoke_agent"}),
        span(6, tokens=7, **{"gen_ai.operation.name": "embeddings"}),
    ]
    (session,) = sessions(tmp_path, spans)
    assert (seen(session), session.calls[0].usage.cache_read_tokens) == ([["task"]], 60)
    assert [inputs(thread) for thread in (session, *session.threads.values())] == [[100], [30]]


def test_a_total_around_calls_and_a_refused_attempt_are_no_calls(tmp_path):
    refused = span(2, tokens=None, parent=1) | {"status": {"code": 2}}
    calls = [span(3, said("a"), "b", 10, parent=1), span(4, said("a", "b", "c"), "d", 20, parent=1)]
    (session,) = sessions(tmp_path, [span(1, tokens=30), refused, *calls])
    assert (inputs(session), session.threads) == ([10, 20], {})


def test_equal_requests_side_by_side_each_count_whatever_their_reply_id(tmp_path):
    same = {"at": 0, "gen_ai.response.id": "1"}
    spans = [span(id, said("vote"), name=("sdk", "framework")[id % 2], **same) for id in range(6)]
    (session,) = sessions(tmp_path, spans)
    assert len(session.calls) + len(session.threads) == 3
    row = {"id": "1", "call_type": "completion", "prompt_tokens": 9}
    assert len(sessions(tmp_path, [row | {"startTime": 1}, row | {"startTime": 2}])) == 2


def test_interleaved_runs_of_one_task_stay_apart_across_traces(tmp_path):
    spans = []
    for step in range(3):
        for run in range(3):
            history = ["task", "same", f"r{run}", "same", f"again r{run}"][: 2 * step + 1]
            spans.append(span(len(spans), said(*history), "same", trace=f"t{len(spans)}"))
    found = sessions(tmp_path, spans)
    assert sorted(texts(one.history)[2:5:2] for one in found) == [[f"r{n}", f"again r{n}"] for n in range(3)]
    assert all(len(one.calls) == 3 and not one.checkpoints for one in found)


def test_a_conversations_id_joins_traces_and_parts_equal_ones(tmp_path):
    root = {"gen_ai.operation.name": "invoke_agent", "session.id": "a"}
    spans = [
        span(1, **root),
        span(2, said("hi"), "hello", parent=1),
        span(3, said("hi", "hello", "more"), trace="u", **{"session.id": "b"}),
        span(4, said("other"), trace="v", **{"session.id": "a"}),
    ]
    assert [(one.id, len(one.threads)) for one in sessions(tmp_path, spans)] == [("a", 1), ("b", 0)]


def test_an_edited_history_goes_on_in_its_thread_and_a_side_call_does_not(tmp_path):
    requests = [["a"], ["a", "1", "b"], ["a", "1", "b", "2", "title?"], ["a", "1", "cut", "2", "c"]]
    requests.append(["c", "3", "d"])
    replies = ["1", "2", "A title", "3", "4"]
    spans = [span(at, said(*request), replies[at]) for at, request in enumerate(requests)]
    (session,) = sessions(tmp_path, spans)
    assert seen(session) == [requests[at] for at in (0, 1, 3, 4)]
    assert texts(session.history) == ["a", "1", "b", "2", "c", "3", "d", "4"]
    assert [seen(thread) for thread in session.threads.values()] == [[requests[2]]]


@pytest.mark.parametrize("named", [{}, {"gen_ai.conversation.id": "chat"}])
def test_a_chat_that_drops_each_turns_steps_is_one_thread(tmp_path, named):
    step = [{"role": "assistant", "content": "looking"}, {"role": "tool", "content": "found"}]
    spans = [
        span(1, said("first"), "looking", trace="a", **named),
        span(2, said("first") + step, "answer", trace="a", **named),
        span(3, said("first", "answer", "second"), trace="b", **named),
    ]
    (session,) = sessions(tmp_path, spans)
    assert seen(session) == [["first"], ["first", "looking", "found"], ["first", "answer", "second"]]
    assert not session.threads


def test_equal_messages_are_sized_apart(tmp_path):
    history = ["go", "ok"] * 3
    (session,) = sessions(tmp_path, [span(n, said(*history[: 2 * n + 1])) for n in range(3)])
    assert len(set(map(id, session.nodes))) == 6


def test_where_the_server_keeps_the_history_results_join_their_call(tmp_path):
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "text"}
    first = span(1, said("task"))
    first["attributes"]["gen_ai.output.messages"] = json.dumps([call])
    (session,) = sessions(tmp_path, [first, span(2, [result])])
    assert seen(session) == [["task"], ["task", "", "text"]]


@pytest.mark.parametrize("format", ["openinference", "langsmith", "langfuse"])
def test_where_the_server_keeps_the_history_a_prompt_joins_the_reply_that_it_names(tmp_path, format):
    def record(number, prompt, follows):
        ids = {"id": f"resp_{number}", "previous_response_id": follows}
        response, name = {**ids, "output": [{"role": "assistant", "content": "ok"}]}, str(number)
        if format == "langsmith":
            return {"id": name, "run_type": "llm", "inputs": {"input": prompt}, "outputs": response}
        if format == "langfuse":
            row = {"id": name, "traceId": name, "type": "GENERATION"}
            return row | {"input": prompt, "output": "ok", "metadata": ids}
        return span(number, said(prompt), trace=name, **{"output.value": json.dumps(response)})

    found = sessions(tmp_path, [record(1, "a", None), record(2, "b", None), record(3, "more", "resp_1")])
    assert list(map(seen, found)) == [[["a"], ["a", "ok", "more"]], [["b"]]]


def answered(id, output, *, reply_id=None, request=("task",), **more):
    counts = {"gen_ai.usage.output_tokens": output, "gen_ai.response.id": reply_id}
    return span(id, request and said(*request), trace=f"t{id}", **{"at": 0} | counts | more)


@pytest.mark.parametrize(
    ("twin", "calls"),
    [
        (answered(2, 51, reply_id="r", name="traceloop"), 1),  # it miscounts a stream's output
        (answered(2, 50, reply_id="r", name="logfire", at=5.01), 1),  # it logs a stream after its end
        (answered(2, 50, name="fuller", request=("task", "call", "result")), 1),
        (answered(2, 51, name="another vote"), 2),
        (answered(2, 50, reply_id="r", name="later", at=7), 2),
        (answered(2, 50, name="chat small", **{"gen_ai.request.model": "small"}), 2),
    ],
)
def test_unrelated_spans_are_one_call_only_if_two_instrumentations_wrote_them(tmp_path, twin, calls):
    first = answered(1, 50, reply_id="r", name="chat large", **{"gen_ai.request.model": "large"})
    assert sum(len(session.calls) for session in sessions(tmp_path, [first, twin])) == calls


LONG_WRITE = {"cache_creation": {"ephemeral_1h_input_tokens": 60}}


@pytest.mark.parametrize(
    "attributes",
    [
        {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 60},
        {"gen_ai.usage.details.ephemeral_1h_input_tokens": 60},
        {"gen_ai.usage.raw": json.dumps(LONG_WRITE)},
        {"output.value": json.dumps({"usage": LONG_WRITE})},
    ],
)
@pytest.mark.parametrize("holder", [0, 1])
def test_a_one_hour_write_is_billed_as_one_whichever_span_records_it(tmp_path, attributes, holder):
    counts = {"gen_ai.usage.cache_creation.input_tokens": 60, "gen_ai.usage.cache_read.input_tokens": 0}
    counts |= {"gen_ai.usage.output_tokens": 1, "gen_ai.response.model": "m"}
    spans = [span(1, said("task"), **counts), span(2, parent=1, **counts)]
    spans[holder]["attributes"] |= attributes
    prices = cb.Prices(input=1e6, cache_write=1.25e6, cache_write_1h=2e6, output=5e6)
    profile = cb.profile(write(tmp_path / "trace.jsonl", spans), prices=prices)
    assert profile.cost == pytest.approx(40 + 60 * 2 + 5)


def calls_on(tier):
    """One call of 100 tokens, 40 of them cached, as each tracer records its service tier."""
    named, cached = {"service_tier": tier}, {"gen_ai.usage.cache_read.input_tokens": 40}
    by_tier = {"input_tokens": 100, "input_token_details": {f"{tier}_cache_read": 40, tier: 60}}
    generation = {"id": "g", "traceId": "t", "type": "GENERATION"}
    return [
        span(1, **cached, **{"openai.response.service_tier": tier}),
        span(1, **cached, **{"output.value": json.dumps(named)}),
        span(1, **cached, **{"output.value": json.dumps({"llm_output": named})}),
        {"id": "r", "run_type": "llm", "outputs": {"usage_metadata": by_tier}},
        generation | {"usageDetails": {"input": 100, f"input_{tier}_cache_read": 40, f"input_{tier}": 60}},
        generation | {"usageDetails": {"input": 60, "input_cached_tokens": 40}, "modelParameters": named},
    ]


@pytest.mark.parametrize(
    ("tier", "record"), [(t, call) for t in ("priority", "flex") for call in calls_on(t)]
)
def test_a_service_tier_is_read_with_its_cached_tokens(tmp_path, tier, record):
    usage = read(tmp_path, [record]).calls[0].usage
    assert (usage.input_tokens, usage.cache_read_tokens) == (100, 40)
    assert (usage.fast, usage.discounted) == (tier == "priority", tier == "flex")


def test_reasoning_that_langsmith_has_only_in_geminis_total_is_output(tmp_path):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 150}
    session = read(tmp_path, [{"id": "r", "run_type": "llm", "outputs": {"usage_metadata": usage}}])
    assert session.calls[0].usage.output_tokens == 50


def test_cached_tokens_that_langsmith_has_only_in_bedrocks_total_are_input(tmp_path):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 9120}
    usage["input_token_details"] = {"cache_read": 8000, "cache_creation": 1000}
    session = read(tmp_path, [{"id": "r", "run_type": "llm", "outputs": {"usage_metadata": usage}}])
    assert (session.calls[0].usage.input_tokens, session.calls[0].usage.output_tokens) == (9100, 20)


SUMMARY = "The port is 6432, and the tests are still to be run. " * 5


def compacting(system_after="Be brief.", **options):
    """Two calls, a call that writes a summary, and three calls that go on from that."""
    start, again = ([{"role": "system", "content": text}] for text in ("Be brief.", system_after))
    resumed = f"So far: {SUMMARY}"
    return [
        span(1, start + said("a"), "b", 1000),
        span(2, start + said("a", "b", "c"), "d", 2000),
        span(3, start + said("a", "b", "c", "d", "Sum up."), SUMMARY, 2100),
        span(4, again + said(resumed), "e", 300, **options),
        span(5, again + said(resumed, "e", "long"), "f", 400, **options),
        span(6, again + said(resumed, "e", "cut", "f", "g"), "h", 450, **options),
    ]


@pytest.mark.parametrize("trace", ["t", "another"])
def test_an_agent_that_starts_again_from_its_summary_is_one_thread_with_a_compaction(tmp_path, trace):
    (session,) = sessions(tmp_path, compacting(trace=trace))
    assert not session.threads
    assert inputs(session) == [1000, 2000, 300, 400, 450]
    assert [one.by.split()[-1] for one in session.checkpoints] == ["compact", "edit"]
    assert [message.origin for message in session.messages[:3]] == [None, "checkpoint", None]
    assert cb.profile(session).calls.query("purpose == 'summary'")["input_tokens"].tolist() == [2100]


def test_another_agent_that_is_handed_a_summary_has_a_thread_of_its_own(tmp_path):
    (session,) = sessions(tmp_path, compacting("You review plans."))
    assert sorted(map(inputs, [session, *session.threads.values()])) == [[300, 400, 450], [1000, 2000, 2100]]


def test_a_tool_call_that_is_recorded_in_both_forms_is_one(tmp_path):
    reply = {"role": "assistant", "function_call_name": "read", "function_call_arguments_json": "{}"}
    reply |= {"tool_calls.0.tool_call.function.name": "read", "tool_calls.0.tool_call.id": "c"}
    attributes = {f"llm.output_messages.0.message.{name}": value for name, value in reply.items()}
    session = read(tmp_path, [span(1, said("task"), **attributes)])
    assert [call.id for call in session.history[-1].tool_calls] == ["c"]


@pytest.mark.parametrize("form", ["responses", "chat", "streamed chat"])
def test_logfires_spans_for_the_agents_sdk(tmp_path, form):
    def logged(id, *words):
        events = [{"event.name": f"gen_ai.{one['role']}.message", **one} for one in said(*words)]
        *request, reply = said(*words)
        forms = {
            "responses": {"events": events},
            "chat": {"input": request, "output": [reply]},
            "streamed chat": {"input": request, "output": [{"object": "response", "output": [reply]}]},
        }
        attributes = {name: json.dumps(value) for name, value in forms[form].items()}
        return span(id, **attributes, **{"logfire.msg": "", "gen_ai.usage.output_tokens": 5})

    (session,) = sessions(tmp_path, [logged(1, "task", "one"), logged(2, "task", "one", "more", "two")])
    assert seen(session) == [["task"], ["task", "one", "more"]]
    assert session.history[-1].text == "two"


def test_a_reply_that_litellms_payload_only_prints_is_not_taken_for_a_prompt(tmp_path):
    messages = [*said("task"), "Message(content='ok', role='assistant')", *said("more")]
    row = {"id": "1", "call_type": "completion", "prompt_tokens": 9, "startTime": 1, "messages": messages}
    session = read(tmp_path, [row])
    assert (inputs(session), session.history) == ([9], [])


OTHER_ATTRIBUTES = {
    "the AI SDK": {
        "ai.prompt.messages": '[{"role": "user", "content": [{"type": "text", "text": "task"}]}]',
        "ai.response.toolCalls": '[{"toolCallId": "c", "toolName": "read", "input": "{}"}]',
    },
    "ADK": {
        "gcp.vertex.agent.llm_request": '{"contents": [{"role": "user", "parts": [{"text": "task"}]}]}',
        "gcp.vertex.agent.llm_response": json.dumps(
            {"content": {"role": "model", "parts": [{"function_call": {"id": "c", "name": "read"}}]}}
        ),
    },
    "pydantic-ai's first form": {
        "events": json.dumps(
            [
                {"event.name": "gen_ai.user.message", "content": "task", "role": "user"},
                {
                    "event.name": "gen_ai.choice",
                    "message": {"tool_calls": [{"id": "c", "function": {"name": "read"}}]},
                },
            ]
        )
    },
}


@pytest.mark.parametrize("form", [*OTHER_ATTRIBUTES, "span events"])
def test_other_places_for_the_text(tmp_path, form):
    given = span(1, **OTHER_ATTRIBUTES.get(form, {}))
    if form == "span events":
        reply = '[{"toolUse": {"toolUseId": "c", "name": "read", "input": {}}}]'
        given["events"] = [
            {"name": "gen_ai.user.message", "attributes": {"content": '[{"text": "task"}]'}},
            {"name": "gen_ai.choice", "attributes": {"message": reply}},
        ]
    prompt, reply = read(tmp_path, [given]).history
    assert (prompt.text, [(call.id, call.name) for call in reply.tool_calls]) == ("task", [("c", "read")])


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"input_tokens": 1000, "cache_read.input_tokens": 900}, 1000),
        ({"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}, 1000),
        (
            {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 5, "total_tokens": 1005},
            1000,
        ),
    ],
)
def test_cached_tokens_are_added_only_where_the_input_leaves_them_out(tmp_path, counts, expected):
    given = span(1, **{f"gen_ai.usage.{name}": count for name, count in counts.items()})
    assert inputs(read(tmp_path, [given])) == [expected]


@pytest.mark.parametrize(
    "details",
    [
        {"input": 600, "input_cached_tokens": 400, "output": 15, "output_reasoning_tokens": 5},
        {"input": 500, "cache_read_input_tokens": 400, "cache_creation_input_tokens": 100, "output": 20},
        {"input": 600, "input_cache_read": 400, "input_priority": 600, "output": 20, "total": 1020},
        {"input": 1000, "input_cache_read": 400, "output": 20, "output_reasoning": 5, "total": 1020},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 400}, "completion_tokens": 20},
    ],
)
def test_langfuse_counts_each_token_once(tmp_path, details):
    row = {"id": "g", "traceId": "t", "type": "GENERATION", "usageDetails": details}
    usage = read(tmp_path, [{"data": [row], "meta": {}}]).calls[0].usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (1000, 400, 20)


def test_a_usage_that_langfuse_makes_up_for_the_span_around_a_call_is_no_call(tmp_path):
    outer = {"type": "GENERATION", "traceId": "t", "id": "1", "name": "ai.generateText"}
    inner = outer | {"id": "2", "parentObservationId": "1", "name": "ai.generateText.doGenerate"}
    inner |= {"input": said("Hi"), "output": [{"toolCallId": "c", "toolName": "look", "input": "{}"}]}
    rows = [outer | {"usageDetails": {"input": 14}}, inner | {"usageDetails": {"input": 62}}]
    (session,) = sessions(tmp_path, rows)
    assert inputs(session) == [62]
    assert session.history[-1].tool_calls[0].name == "look"


def test_the_cached_tokens_that_vercels_ai_sdk_5_leaves_out_are_counted(tmp_path):
    usage = {"input_tokens": 40, "cache_creation_input_tokens": 700, "cache_read_input_tokens": 1400}
    metadata = {"ai.response.providerMetadata": json.dumps({"anthropic": {"usage": usage}})}
    (session,) = sessions(tmp_path, [span(1, said("Hi"), tokens=40, **metadata)])
    assert (inputs(session), session.calls[0].usage.cache_write_tokens) == ([2140], 700)


def test_langsmiths_run_tree_with_a_providers_usage_and_a_thread(tmp_path):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    call = {"id": "b", "run_type": "llm", "inputs": {"messages": said("hi")}, "outputs": {"usage": usage}}
    root = {"id": "a", "run_type": "chain", "prompt_tokens": 100, "session_id": "a project"}
    session = read(tmp_path, [root | {"extra": {"metadata": {"thread_id": "chat"}}, "child_runs": [call]}])
    assert (inputs(session), session.id, session.format) == ([100], "chat", "langsmith")


def test_litellms_spend_log_leaves_out_embeddings_and_its_own_cache(tmp_path):
    row = {
        "request_id": "a",
        "call_type": "acompletion",
        "startTime": "2026-12-01 10:00:00",
        "messages": "{}",
    }
    row |= {"prompt_tokens": 50, "cache_hit": "False", "proxy_server_request": {"messages": said("hi")}}
    rows = [
        row,
        row | {"request_id": "b", "cache_hit": "True"},
        row | {"request_id": "c", "call_type": "aembedding"},
    ]
    session = read(tmp_path, rows)
    assert (inputs(session), seen(session)) == ([50], [["hi"]])


@pytest.mark.parametrize("name", ["genai-no-text", "openinference-hidden"])
def test_calls_with_no_text_are_profiled_and_not_replayed(name):
    file = DATA / f"{name}.otlp.jsonl.zst"
    profile = cb.profile(file)
    assert profile.calls["input_tokens"].tolist() == [1000, 1200, 1400]
    assert set(profile.by("source").index) == {"input that was not recorded", "output"}
    assert profile.by("definition").empty
    assert profile.misses.empty
    with pytest.raises(FileError, match="usage but no text"):
        cb.replay(file, cb.MaskOldResults(keep=1))
    with pytest.raises(FileError, match="usage but no text"):
        cb.tune(file)


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "cut sho'},
        {"gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text"}]}]'},
        {"gen_ai.input.messages": '[{"role": "user", "content": "__REDACTED__"}]'},
        {
            "gen_ai.input.messages": json.dumps(
                said("a... (litellm_truncated skipped 900 chars) ...", "b", "c")
            )
        },
        {"llm.input_messages.7.message.role": "user", "llm.input_messages.7.message.content": "the rest"},
    ],
)
def test_a_call_with_lost_text_stays_in_the_bill_and_gives_no_saving(tmp_path, attributes):
    (session,) = sessions(tmp_path, [span(1, said("task")), span(2, tokens=500_000, **attributes)])
    assert inputs(session.threads["calls with no text"]) == [500_000]
    report = cb.replay(session, cb.Compact(at=1000))
    assert report.runs["input_tokens"].tolist() == [500_100, 500_100]
    assert report.best() is None
    assert "no text" in " ".join(report.warnings)


def test_a_span_with_no_name_or_an_operation_of_its_own_is_a_call(tmp_path):
    own = {"gen_ai.operation.name": "acompletion", "gen_ai.usage.output_tokens": 3}
    assert inputs(read(tmp_path, [span(1, name="", **own)])) == [100]


def test_a_trace_with_no_call_and_a_damaged_one_say_so(tmp_path):
    with pytest.raises(FileError, match="a trace with no model call"):
        sessions(tmp_path, [span(1, **{"gen_ai.operation.name": "execute_tool"})])
    with pytest.raises(FileError, match="line 2: a token count is impossibly large"):
        sessions(tmp_path, [span(1), span(2, tokens=10**15)])
    (session,) = sessions(tmp_path, [span(1, said("a"), parent=2), span(2, tokens=None, parent=1)])
    assert inputs(session) == [100]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("run.eval", b"PK\3\4", "Inspect"),
        ("run.json", [{"version": 2, "status": "success", "eval": {"task": "t"}}], "Inspect"),
        ("rows.jsonl", [{"span_attributes": {}, "root_span_id": "r", "input": said("hi")}], "Braintrust"),
        ("export.jsonl.gz", b"\x1f\x8b\x08\0", "gzip"),
        ("export.csv", b"id,type\n1,GENERATION\n", "CSV"),
        ("opencode.db", b"SQLite format 3\0", "opencode export"),
    ],
)
def test_a_known_format_that_is_not_read_is_named(tmp_path, name, content, kind):
    with pytest.raises(FileError, match=kind):
        cb.read_session(write(tmp_path / name, content))
    assert kind.split()[0] in find_logs(tmp_path).warnings[0].replace("OpenCode", "opencode")


def otlp_values(spans, key):
    found = (tag["value"] for one in spans for tag in one.get("attributes", ()) if tag["key"] == key)
    return [int(value["intValue"]) for value in found]


def recorded_inputs(name, data):
    """Each sample's calls, picked out by what is known of that one file."""
    if name == "langsmith.jsonl":
        runs = map(json.loads, data.splitlines())
        outputs = [run["outputs"] for run in runs if run["name"] == "ChatOpenAI" and "outputs" in run]
        return [output["llm_output"]["token_usage"]["prompt_tokens"] for output in outputs]
    data = json.loads(data)
    match name:
        case "langfuse.json":
            return [row["inputUsage"] for row in data["observations"] if row["type"] == "GENERATION"]
        case "litellm-redacted.json":
            return [data["prompt_tokens"]]
        case "opencode.json":
            counts = [message["info"]["tokens"] for message in data["messages"][1:]]
            return [count["total"] - count["output"] - count["reasoning"] for count in counts]
        case "openinference-otlp.json":
            scopes = [
                scope for batch in data for held in batch["resourceSpans"] for scope in held["scopeSpans"]
            ]
            return otlp_values([one for scope in scopes for one in scope["spans"]], "llm.token_count.prompt")
        case "otel-sdk-spans.json":
            calls = [one for one in data if one["name"] == "openai.response"]
            return [one["attributes"]["gen_ai.usage.input_tokens"] for one in calls]
    scopes = [scope for batch in data["batches"] for scope in batch["instrumentationLibrarySpans"]]
    calls = [one for scope in scopes for one in scope["spans"] if one["name"] == "openai.chat"]
    return otlp_values(calls, "gen_ai.usage.input_tokens")


@pytest.mark.parametrize(
    "name",
    [
        "langfuse.json",
        "langsmith.jsonl",
        "litellm-redacted.json",
        "opencode.json",
        "openinference-otlp.json",
        "otel-sdk-spans.json",
        "otel-tempo.json",
    ],
)
def test_a_samples_calls_equal_its_recorded_usage(samples, name):
    file = samples / "traces" / f"{name}.zst"
    calls = cb.profile(file).calls
    assert sorted(calls["input_tokens"]) == sorted(recorded_inputs(name, unpacked(file)))
    assert calls["session"].nunique() == 1
    assert calls["cost"].notna().all()
