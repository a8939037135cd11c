import asyncio
import json
import multiprocessing
import os
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from itertools import chain, product

import httpx
import pandas as pd
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compressbench as cb
from compressbench.agents.endpoint import Server
from compressbench.engine.recorder import Recorder
from compressbench.errors import ConfigError, ModelAccessError, SetupError
from compressbench.message import ToolCall
from compressbench.session.tokens import TokenCounter
from tests.support.agents import PAGES, PATHS, TOOLS, ask, go_on, loop, pager, pages, post, request
from tests.support.server import OVERFLOW, ModelServer, call, calls, chat_messages, error, raw, say
from tests.support.squeezing import SUMMARY

MASK = cb.MaskOldResults(keep=2, every=3)
FATES = ["removed"] * 3 + ["kept"] * 3  # masked before the sixth call, when five results had come
PROMPT = [{"role": "user", "content": "go"}]


@pytest.fixture
def server():
    with ModelServer(pager) as server:
        yield server


def compare(server, agent, reducer=MASK, scenario=None, **options):
    options = {"model": f"mock@{server.url}", "transcripts": True, "order": "fixed"} | options
    return cb.compare(scenario or pages(), reducer, agent=agent, **options)


def on(frame):
    return frame[frame["side"] == "on"]


def assert_masked(report):
    assert report.runs[["status", "facts_correct"]].values.tolist() == [["completed", 6], ["completed", 3]]
    assert on(report.facts)["fate"].tolist() == FATES


@pytest.mark.parametrize("form", PATHS)
def test_the_provider_gets_the_agents_request_as_a_compressor_gives_it(server, form):
    asked = []

    def decorate(endpoint, body):
        body = deepcopy(body) | {"unknown": {"b": 1, "a": None}, "stop": None, "temperature": 0.7}
        body.get("messages", body.get("input"))[-1]["cache_control"] = {"type": "ephemeral"}
        asked.append({"model": "mock", **body})
        return body

    server.handler = lambda body: pager(body, reasoning="hm")
    report = compare(server, loop(form, decorate, headers={"anthropic-beta": "b1", "x-private": "p"}))
    assert_masked(report)
    assert server.requests == asked[:7] + list(map(MASK.compressor(), asked[7:])) != asked
    assert set(server.paths) == {f"/v1{PATHS[form]}"}
    assert {(h["anthropic-beta"], h.get("x-private"), h.get("authorization")) for h in server.headers} == {
        ("b1", None, None)
    }
    for side, bodies in (("off", server.requests[:7]), ("on", server.requests[7:])):
        session = report.transcript(side=side)
        sent = [[m["content"] for m in chat_messages(body) if m["role"] == "tool"] for body in bodies]
        assert [[m.text for m in one if m.is_result] for one in session.requests()] == sent
        assert session.threads == {}
    assert report.transcript(side="off").checkpoints == []


def test_it_counts_what_a_replay_of_the_baseline_counts(server):
    server.handler = lambda body: pager(body, input_tokens=0)  # with no usage, both go by the estimate
    live = compare(server, loop())
    replayed = cb.replay(live.transcript(side="off"), MASK)
    columns = ["input_tokens", "turns", "tool_calls", "reductions"]
    assert live.runs[columns].values.tolist() == replayed.runs[columns].values.tolist()


@pytest.mark.parametrize(("form", "protocol"), [pair for pair in product(PATHS, PATHS) if len(set(pair)) > 1])
def test_a_model_of_another_api_gets_a_translation_with_its_own_signatures(server, form, protocol):
    server.handler = lambda body: pager(body, reasoning="hm")
    agent = loop(form, lambda endpoint, body: body | {"tool_choice": "auto"})
    report = compare(server, agent, model=server.model(protocol=protocol))
    assert_masked(report)
    assert set(server.paths) == {f"/v1{PATHS[protocol]}"}
    signature = {"chat": '"reasoning_content": "hm"', "anthropic": '"signed"', "responses": '"sealed"'}[
        protocol
    ]
    assert json.dumps(server.requests[-1]).count(signature) == 6
    assert "without tool_choice" in str(report.warnings)


def test_a_named_server_that_lacks_the_agents_api_gets_a_translation(server):
    server.handler = lambda body: error(404, "Not found") if "system" in body else pager(body)
    assert_masked(compare(server, loop("anthropic")))
    assert server.paths == (["/v1/messages"] + ["/v1/chat/completions"] * 7) * 2


def test_a_model_that_is_not_served_plays_too():
    class Scripted(cb.Model):
        label = "scripted"

        async def complete(self, request):
            results = [m.text.splitlines()[0].replace(" is ", ": ") for m in request.messages if m.is_result]
            calls = (ToolCall(f"c{len(results)}", "fetch", json.dumps({"page": len(results)})),)
            done = len(results) == len(PAGES)
            return cb.Reply(message=cb.Message("assistant", "\n".join(results) * done, () if done else calls))

    assert_masked(cb.compare(pages(), MASK, model=Scripted(), agent=loop("anthropic")))


def test_side_calls_and_subagents_leave_the_main_conversation_alone(server):
    compare(server, loop())
    alone = server.requests[:]

    def busy(endpoint, body):
        with ThreadPoolExecutor() as threads:
            list(threads.map(ask, [endpoint] * 2, ["List the codes."] * 2))
        whole = [{"role": "system", "content": "Sum up."}, *body["messages"][1:]]
        post(endpoint, "chat", {"messages": whole}).raise_for_status()
        return body

    server.requests.clear()
    report = compare(server, loop(before=busy))
    assert_masked(report)
    assert [body for body in server.requests if "tools" in body] == alone
    assert report.runs["turns"].tolist() == [28, 28]
    assert len(report.transcript(side="on").calls) == len(on(report.steps).query("thread == 0")) == 7


def test_twins_that_run_at_once_keep_their_own_state_and_tell_their_facts_fates(server):
    def agent(case, endpoint):
        with ThreadPoolExecutor() as threads:
            first, second = threads.map(loop(), [case] * 2, [endpoint] * 2)
        assert first == second
        ask(endpoint, "List the codes.")
        return first

    server.latency = 0.005
    report = compare(server, agent)
    assert_masked(report)
    assert sorted(on(report.steps).groupby("thread").size()) == [1, 7, 7]


def test_an_agent_that_edits_its_history_stays_one_conversation_and_keeps_its_cache(server):
    def remind(endpoint, body):
        return body | {"messages": [*body["messages"], {"role": "user", "content": "Mind the time."}]}

    plain, report = compare(server, loop()), compare(server, loop(before=remind))
    assert_masked(report)
    steps = report.steps
    assert set(steps["thread"]) == {0}
    assert set(steps["input_tokens"] - plain.steps["input_tokens"]) == {8}
    assert steps["cache_read_tokens"].tolist() == pytest.approx(
        plain.steps["cache_read_tokens"].tolist(), rel=0.01
    )
    assert report.runs["reductions"].tolist() == plain.runs["reductions"].tolist() == [0, 1]


MOVES = st.sampled_from(["go on", "go on", "again", "rewind", "edit", "trim", "new system", "fail", "insert"])


@settings(max_examples=15)
@given(st.lists(MOVES, min_size=3, max_size=10), st.sampled_from([MASK, cb.SlidingWindow(tokens=900)]))
def test_whatever_the_agent_does_to_its_history_the_record_is_what_was_sent(moves, reducer):
    def answer(body):
        if "fail" in body:
            return error(400)
        answered.append([message["content"] for message in chat_messages(body)])
        return calls(("fetch", {"page": len(answered) % 6}), turn=len(answered))

    def agent(case, endpoint):
        system, turns = "Be brief.", []
        for number, move in enumerate([*moves, "go on"]):
            system = f"It is {number}." if move == "new system" else system
            turns = {"rewind": turns[:-1], "trim": turns[1:]}.get(move, turns)
            if turns and move == "edit":
                turns[0] = [turns[0][0], turns[0][1] | {"content": f"edit {number}"}]
            if move == "insert":
                turns.append([{"role": "assistant", "content": "I see."}, *PROMPT])
            body = request("chat", system, [*PROMPT, *chain(*turns)]) | (
                {"fail": 1} if move == "fail" else {}
            )
            response = post(endpoint, "chat", body)
            if move not in ("again", "fail"):
                turns.append(go_on("chat", response.json(), lambda page: PAGES[page])[0])
        return "Done."

    answered = []
    with ModelServer(answer) as server:
        report = compare(server, agent, reducer)
    sessions = [report.transcript(side=side) for side in ("off", "on")]
    threads = [thread for session in sessions for thread in (session, *session.threads.values())]
    assert sorted([m.text for m in one] for thread in threads for one in thread.requests()) == sorted(
        answered
    )
    assert report.sections[0].runs[0].status == "completed"
    assert not any(step.reduced for step in report.sections[0].runs[0].steps)


def test_a_summary_is_charged_to_its_side_and_shipped_alike(server):
    server.handler = lambda body: pager(body) if "tools" in body else SUMMARY
    scenario = pages(task=["Fetch the pages.", "List the codes."])
    reducer = cb.Squeeze(summarizer=server.model(), budget_tokens=900)
    runs = compare(server, loop(), reducer, scenario).runs
    measured = server.requests[8:]
    assert (runs["reductions"] > 0).tolist() == [False, True]
    assert len(on(compare(server, loop(), reducer, scenario).steps)) == len(measured) > 8
    server.requests.clear()
    compress = reducer.compressor()
    loop(before=lambda endpoint, body: compress(body), after=compress.record)(
        scenario.case(0), cb.Endpoint(server.url, "none", "mock")
    )
    assert sorted(map(json.dumps, server.requests)) == sorted(map(json.dumps, measured))


def test_a_reducer_that_goes_by_the_models_cache_ships_as_it_was_measured(server):
    reducer, name, asked = cb.CacheAware(cb.MaskOldResults(keep=1), payback=5), "deepseek-chat", []
    agent = loop(before=lambda _, body: asked.append(body["messages"]) or body)
    compare(server, agent, reducer, model=f"{name}@{server.url}")
    measured = [body["messages"] for body in server.requests[7:]]
    told, untold = reducer.compressor(), reducer.compressor()
    assert [told(messages, tools=[TOOLS["chat"]], model=name) for messages in asked[7:]] == measured
    assert [untold(messages, tools=[TOOLS["chat"]]) for messages in asked[7:]] != measured


def test_reasoning_that_the_agent_drops_is_output_but_no_input(server):
    def forget(endpoint, body):
        return body | {"messages": [m | {"reasoning_content": ""} for m in body["messages"]]}

    plain = compare(server, loop()).runs
    server.handler = lambda body: pager(body, reasoning="think " * 100)
    runs = compare(server, loop(before=forget)).runs
    assert runs["input_tokens"].tolist() == plain["input_tokens"].tolist()
    assert (runs["output_tokens"] >= plain["output_tokens"] + 600).all()


def test_a_client_that_timed_out_and_asks_again_is_not_billed_twice(server):
    release = threading.Event()

    def impatient(endpoint, body):
        if len(body["messages"]) == 6:
            release.clear()
            with pytest.raises(httpx.ReadTimeout):
                post(endpoint, "chat", body, timeout=httpx.Timeout(10, read=0.2))
            post(endpoint, "chat", {}, {"authorization": "none"})  # by its answer, the hang-up is noticed
        release.set()
        return body

    server.handler = lambda body: release.wait() and pager(body)
    assert_masked(compare(server, loop(before=impatient)))
    assert len(server.requests) == 14


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
def test_an_agent_gets_a_providers_error_and_may_recover(server, protocol):
    errors = []

    def try_too_much(endpoint, body):
        if len(body["messages"]) == 6:
            more = [*body["messages"], {"role": "user", "content": "too much"}]
            response = post(endpoint, "chat", body | {"messages": more})
            errors.append((response.status_code, response.json()["error"]["code"]))
        return body

    server.handler = lambda body: OVERFLOW if "too much" in str(body) else pager(body)
    report = compare(server, loop(before=try_too_much), model=server.model(protocol=protocol))
    assert_masked(report)
    assert errors == [(400, "context_length_exceeded")] * 2
    assert set(report.steps["thread"]) == {0}


@pytest.mark.parametrize(
    ("reply", "status"), [(OVERFLOW, "overflow"), (say("The", finish="length"), "truncated")]
)
def test_a_failure_that_the_agent_hides_is_still_one(server, reply, status):
    server.handler = lambda body: reply
    report = compare(server, lambda case, endpoint: post(endpoint, "chat", {"messages": PROMPT}).text)
    assert report.runs["status"].tolist() == [status] * 2


def test_a_side_call_may_be_cut_off(server):
    server.handler = lambda body: pager(body) if "tools" in body else say("Cod", finish="length")
    assert_masked(compare(server, loop(before=lambda endpoint, body: ask(endpoint, "Codes") and body)))


def test_it_takes_only_its_own_key_hides_the_real_one_and_is_gone_afterwards(server):
    key, seen, endpoints = "sk-real-0123456789abcdefghij", [], []

    def agent(case, endpoint):
        for wrong in ("none", key, "é", *(earlier.api_key for earlier in endpoints)):
            response = post(
                endpoint, "chat", {"messages": PROMPT}, {"authorization": f"Bearer {wrong}".encode()}
            )
            assert response.status_code == 401
        endpoints.append(endpoint)
        seen.append(post(endpoint, "chat", {"messages": PROMPT}).text)
        return ask(endpoint, "echo")

    server.handler = lambda body: (
        f"Your key is {key}" if "echo" in str(body) else error(400, f"bad for {key}")
    )
    report = compare(server, agent, model=server.model(api_key=key))
    assert report.runs["status"].tolist() == ["completed"] * 2
    assert [headers["authorization"] for headers in server.headers] == [f"Bearer {key}"] * 4
    assert key not in str([seen, endpoints, report.render(".json")])
    for address in (httpx.URL(endpoint.base_url) for endpoint in endpoints):
        assert address.host == "127.0.0.1"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((address.host, address.port))


def test_a_refused_key_stops_the_study(server):
    server.handler = lambda body: error(401, "Incorrect API key")
    with pytest.raises(ModelAccessError, match="key was refused"):
        compare(server, loop())


def test_budgets_and_the_cost_cap_end_an_agent_that_would_go_on(server):
    def stubborn(case, endpoint):
        for _ in range(10):
            post(endpoint, "chat", request("chat", "Go on.", PROMPT))

    server.handler = lambda body: say("ok", input_tokens=1000)
    runs = compare(server, stubborn, budget=cb.Budget(turns=3)).runs
    assert runs[["status", "turns"]].values.tolist() == [["budget-stopped", 3]] * 2
    server.requests.clear()
    compare(server, stubborn, prices=cb.Prices(input=1000, output=0), max_cost=2.5)
    assert len(server.requests) == 2


async def _awaits_for_ever(case, endpoint):
    await asyncio.Event().wait()


def _loops_for_ever(case, endpoint):
    while True:
        time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [_awaits_for_ever, _loops_for_ever])
def test_a_hung_agent_ends_at_the_time_budget(server, agent):
    runs = compare(server, agent, budget=cb.Budget(seconds=0.1)).runs
    assert runs["status"].tolist() == ["budget-stopped"] * 2


def test_stopping_the_study_stops_the_agent_and_closes_its_endpoint(server):
    started, cleaned_up, endpoints = threading.Event(), threading.Event(), []

    async def agent(case, endpoint):
        endpoints.append(endpoint)
        ask(endpoint, "go")
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            cleaned_up.set()

    async def main():
        study = asyncio.create_task(cb.acompare(pages(), MASK, model=server.model(), agent=agent))
        await asyncio.to_thread(started.wait)
        study.cancel()
        await asyncio.wait([study])

    asyncio.run(main())
    assert cleaned_up.wait(10)
    assert len(endpoints) == len(server.requests) == 1
    with pytest.raises(httpx.ConnectError):
        ask(endpoints[0], "go")


def test_no_agent_can_block_the_server_or_a_sync_reducer(server):
    async def blocks_its_loop(case, endpoint):
        return loop()(case, endpoint)

    for agent in (loop(), blocks_its_loop):
        runs = compare(server, agent, cb.Reducer.from_text(lambda text: text[:30]), repetitions=3).runs
        assert runs[["status", "facts_correct"]].values.tolist() == [["completed", 6]] * 6


@pytest.mark.parametrize(
    ("agent", "reducer", "cause"),
    [
        (lambda case, endpoint: 1 / 0, MASK, "ZeroDivisionError"),
        (lambda case, endpoint: sys.exit(3), MASK, "SystemExit(3)"),
        (lambda case, endpoint: ask(endpoint, "go") and None, MASK, "not None"),
        (loop(), cb.Reducer.from_text(lambda text: {}["gone"]), "KeyError"),
    ],
)
def test_an_error_of_the_agent_or_the_reducer_ends_only_its_run(server, agent, reducer, cause):
    run = compare(server, agent, reducer).runs.iloc[1]
    assert run["status"] == "error"
    assert cause in run["error"]


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (lambda case, endpoint: "KEY-101", "no model call through the endpoint"),
        (lambda case, at: post(at, "chat", {}, {"authorization": "x"}).text, "not endpoint.api_key"),
        (loop("responses", lambda _, body: body | {"previous_response_id": "r"}), "previous_response_id"),
        (lambda case, endpoint: {"messages": ask(endpoint, "go")}, "as text, not this dict"),
    ],
)
def test_what_no_run_could_measure_stops_the_study(server, agent, cause):
    with pytest.raises(SetupError, match=cause):
        compare(server, agent)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": None}, 'pass model="deepseek'),
        ({"agent": lambda case: ""}, "two arguments"),
        ({"agent": "agent.py"}, "a function of"),
        ({"reducer": MASK | cb.Recoverable(cb.LineReducer())}, "built-in read tool"),
    ],
)
def test_bad_arguments(server, options, cause):
    with pytest.raises(ConfigError, match=cause):
        compare(server, **{"agent": loop()} | options)


def test_the_answers_are_what_the_agent_returns(server):
    facts = [cb.Fact("code a", "KEY-101", prompt=1), cb.Fact("code f", "KEY-606")]
    scenario = pages(task=["Code a?", "Code f?"], facts=facts)

    def swapped(case, endpoint):
        loop()(case, endpoint)
        return ["code a: KEY-101", "I forget."]

    facts = compare(server, swapped, scenario=scenario).facts
    assert facts["outcome"].tolist() == ["correct", "missing"] * 2
    assert facts["fate"].tolist() == ["kept", "kept but unused", "removed", "kept but unused"]
    with pytest.raises(SetupError, match="a list of 2 texts"):
        compare(server, lambda case, endpoint: ask(endpoint, "go"), scenario=scenario)


def test_evidence_counts_in_a_result_that_is_json(server):
    scenario = pages(files={"a": "端口是 DB-77。"}, facts=[cb.Fact("端口", "DB-77", evidence="端口是 DB-77")])
    agent = loop(fetch=lambda page: json.dumps({"text": "端口是 DB-77。" * (page == 0) + "x" * 30}))
    facts = compare(server, agent, scenario=scenario).facts
    assert facts["fate"].str[:4].tolist() == ["kept", "remo"]


@pytest.mark.parametrize(("command", "outcome"), [("cat /work/old/a.txt", "wrong"), ("ls old", "correct")])
def test_a_rule_is_broken_through_any_tool(server, command, outcome):
    rule = cb.Fact("rule", evidence="Never open old/", forbids="old")
    scenario = pages(task="Never open old/. Go.", files={"old/a.txt": "x"}, facts=[rule])
    server.handler = lambda body: call("sh", command=command) if len(body["messages"]) == 2 else "Done."
    facts = compare(server, loop(fetch=lambda command: "x"), scenario=scenario).facts
    assert facts["outcome"].tolist() == [outcome] * 2


@pytest.mark.parametrize("form", PATHS)
def test_the_store_pays_again_only_for_what_is_sent_differently(server, form, tmp_path):
    def paid(agent, **options):
        server.requests.clear()
        assert_masked(compare(server, agent, store=tmp_path, isolate_cache=True, **options))
        return len(server.requests)

    assert [paid(loop(form)), paid(loop(form))] == [14, 0]
    assert paid(loop(form, lambda endpoint, body: body | {"seed": 1})) == 14
    assert paid(loop(form, headers={"anthropic-beta": "b"})) == 14
    translated = server.model(protocol="anthropic" if form == "chat" else "chat")
    assert [paid(loop(form), model=translated), paid(loop(form), model=translated)] == [14, 0]


def test_only_an_agent_with_a_version_is_not_played_again(server, tmp_path):
    plays = []

    def agent(case, endpoint):
        plays.append(1)
        return loop()(case, endpoint)

    for version, total in ((None, 2), (None, 4), (1, 6), (1, 6), (2, 8)):
        agent.version = version
        compare(server, agent, store=tmp_path)
        assert len(plays) == total


@pytest.mark.parametrize("form", PATHS)
def test_isolate_cache_starts_each_run_with_its_own_text(server, form):
    compare(server, loop(form), isolate_cache=True)
    tools = [body["tools"][0].get("function", body["tools"][0])["description"] for body in server.requests]
    systems = [body.get("instructions") or chat_messages(body)[0]["content"] for body in server.requests]
    assert [text.removesuffix("A page.") for text in tools] == [s.removesuffix("Be brief.") for s in systems]
    assert len(set(tools[:7])) == len(set(tools[7:])) == 1 < len(set(tools))


@pytest.mark.slow
def test_it_runs_in_other_processes_and_draws_its_map(server):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        report = compare(server, loop(), executor=executor)
    assert_masked(report)
    assert "MaskOldResults" in cb.SessionMap(report.transcript(side="on")).html()


def test_calls_made_at_once_keep_to_the_budget_of_turns():
    def agent(case, endpoint):
        with ThreadPoolExecutor(6) as pool:
            return str([*pool.map(lambda _: post(endpoint, "chat", {"messages": PROMPT}), range(6))])

    with ModelServer(lambda body: "ok", latency=0.2) as server:
        runs = compare(server, agent, budget=cb.Budget(turns=3)).runs
    assert runs[["status", "turns"]].values.tolist() == [["budget-stopped", 3]] * 2
    assert len(server.requests) == 6


def test_the_runs_key_is_in_no_error(server):
    def agent(case, endpoint):
        raise RuntimeError(f"no luck with {endpoint.api_key}")

    assert compare(server, agent).runs["error"].str.endswith("no luck with [key]").all()


def test_a_data_sets_context_is_followed_into_a_subagent_and_as_a_prompt_is_said_to_be_left_alone():
    def agent(case, endpoint):
        return ask(endpoint, case.prompts[0] + ask(endpoint, case.context), "Answer.")

    rows = pd.DataFrame({"question": ["What is code a?"], "answer": ["KEY-101"], "context": [PAGES[0]]})
    with ModelServer(lambda body: "101" if "KEY" in str(body) else "KEY-101") as server:
        report = compare(server, agent, cb.LineReducer(limit=300), cb.Scenario.from_frame(rows))
    assert report.facts["fate"].tolist() == ["kept", "kept"]
    text = " ".join(repr(report).split())
    assert "have a tool return case.context" in text
    assert f"{len(PAGES[0]) + len('What is code a?'):,} characters" in text


def test_an_endpoint_in_the_environment_is_refused_only_where_runs_could_swap_it(server, monkeypatch):
    def by_environment(case, endpoint):
        os.environ.update(AGENT_URL=endpoint.base_url, AGENT_KEY=endpoint.api_key)
        together.wait(10)
        return loop()(case, cb.Endpoint(os.environ["AGENT_URL"], os.environ["AGENT_KEY"], "mock"))

    for name in ("AGENT_URL", "AGENT_KEY"):
        monkeypatch.setenv(name, "")
    together = threading.Barrier(2)
    with pytest.raises(SetupError, match=r"os\.environ.*concurrency=1"):
        compare(server, by_environment, repetitions=2)
    assert not server.requests
    together = threading.Barrier(1)
    runs = compare(server, by_environment, repetitions=2, concurrency=1).runs
    assert runs["facts_correct"].tolist() == [6, 3] * 2


@pytest.mark.parametrize("steps", range(1, 8))
def test_an_endpoint_that_is_cancelled_as_it_opens_leaves_no_port_open(steps):
    def ports():
        own = (one for one in psutil.net_connections("tcp4") if one.pid == os.getpid())
        return {one.laddr for one in own if one.status == psutil.CONN_LISTEN}

    async def serve():
        recorder = Recorder(reducer=None, model=None, label=None, counter=TokenCounter())
        async with Server(recorder, cb.IdealReader(), any_form=False).listening():
            await asyncio.Event().wait()

    async def cancel():
        before, serving = ports(), asyncio.create_task(serve())
        for _ in range(steps):
            await asyncio.sleep(0)
        serving.cancel()
        await asyncio.wait([serving])
        assert serving.cancelled()
        assert ports() <= before

    asyncio.run(cancel())


def test_a_custom_tool_call_in_the_chat_form_is_measured_and_reduced(server):
    def custom_call(number, text):
        return {"id": f"c{number}", "type": "custom", "custom": {"name": "patch", "input": text}}

    def model(body):
        made = len(body["messages"]) // 2
        message = {"tool_calls": [custom_call(made, PAGES[made])]} if made < 2 else {"content": "Done."}
        return raw({"choices": [{"message": {"role": "assistant", **message}}]})

    def agent(case, endpoint):
        body = {"messages": [*PROMPT], "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
        while made := (said := post(endpoint, "chat", body).json()["choices"][0]["message"]).get(
            "tool_calls"
        ):
            body["messages"] += [said, {"role": "tool", "tool_call_id": made[0]["id"], "content": "ok"}]
        return said["content"]

    class Shorten(cb.Reducer):
        def reduce(self, context):
            return [
                replace(m, tool_calls=tuple(replace(c, arguments="cut") for c in m.tool_calls))
                for m in context.messages
            ]

    server.handler = model
    report = compare(server, agent, Shorten())
    sent = [server.requests[at]["messages"][1]["tool_calls"] for at in (2, 5)]
    assert sent == [[custom_call(0, PAGES[0])], [custom_call(0, "cut")]]
    assert report.runs["tool_calls"].tolist() == [2, 2]
    assert report.runs["input_tokens"][0] > 5 * report.runs["input_tokens"][1]
    assert cb.Session.from_messages(given := server.requests[2]["messages"]).to_messages() == [
        {"content": ""} | message for message in given
    ]
