import asyncio
import tomllib
from pathlib import Path

import httpx
import pytest

import compressbench as cb
from compressbench.facts import grading
from compressbench.facts.grading import needs_restating, outcomes
from compressbench.facts.restating import restating_messages
from compressbench.models.base import Request
from tests.support.llama import llama_server
from tests.support.server import ModelServer, call

FILE = "# secret heading\nport = 5432\n"
SCENARIO = cb.Scenario(name="db", task="Which port?", files={"db.ini": FILE}, facts=[cb.Fact("port", 5432)])
PRICES = cb.Prices(input=1e6, output=0)  # a dollar a token


def is_restating(body):
    return "Restate" in body["messages"][0]["content"]


def answering(answer, restated="port: 5432"):
    def reply(body):
        if is_restating(body):
            return restated
        return answer if body["messages"][-1]["role"] == "tool" else call("read", path="db.ini")

    return reply


def compare(server, **options):
    return cb.compare(SCENARIO, cb.LineReducer(), model=server.model(), **options)


def test_prose_is_restated_once_from_the_question_and_the_answer_alone_and_on_no_sides_bill():
    with ModelServer(answering("<think>hidden</think>It listens on 5432.")) as server:
        prose = compare(server, prices=PRICES)
        asked = [str(request) for request in server.requests if is_restating(request)]
    with ModelServer(answering("port: 5432")) as server:
        form = compare(server, prices=PRICES)
        assert not any(is_restating(request) for request in server.requests)
    assert len(asked) == 2
    assert all("Which port?" in text and "It listens on 5432." in text for text in asked)
    assert not any(word in text for text in asked for word in ("secret heading", "hidden", "db.ini"))
    assert list(prose.facts.outcome) == ["correct"] * 2
    assert prose.runs[["turns", "input_tokens", "cost"]].equals(form.runs[["turns", "input_tokens", "cost"]])
    assert (prose.runs.judge_cost > 0).all()


def test_a_prose_answer_is_read_once(monkeypatch):
    read = []
    monkeypatch.setattr(grading, "form_values", lambda names, answer: read.append(answer) or {})
    with ModelServer(answering("The server waits on 5432.")) as server:
        assert list(compare(server).facts.outcome) == ["correct"] * 2
    assert read == ["The server waits on 5432."]


def test_a_restatement_is_stored_and_scoring_again_calls_no_model(tmp_path):
    with ModelServer(answering("Der Port ist nicht 5432.", "port: unknown")) as server:
        first = compare(server, store=tmp_path / "store")
        sent = len(server.requests)
        again = compare(server, store=tmp_path / "store")
        assert len(server.requests) == sent
    saved = cb.load(first.save(tmp_path / "report.json"))
    assert saved.sections[0].runs[0].restated == {1: "port: unknown"}
    for report in (first, again, saved.rescore(SCENARIO), saved.rescore([cb.Fact("port", 5432)])):
        assert list(report.facts.outcome) == ["unclear"] * 2


def test_a_corrected_fact_is_read_from_the_saved_restatement():
    with ModelServer(answering("It is 6432, where 5432 once was.", "port: 6432")) as server:
        report = compare(server)
    assert list(report.facts.outcome) == ["wrong"] * 2
    assert list(report.rescore([cb.Fact("port", 6432)]).facts.outcome) == ["correct"] * 2


def test_a_run_from_before_restating_keeps_its_grades_when_scored_again():
    with ModelServer(answering("It listens on 5432.")) as server:
        report = compare(server)
    for run in report.sections[0].runs:
        run.restated, run.unpasted = {}, {1: "it listens on 5432."}
    assert list(report.rescore(SCENARIO).facts.outcome) == ["correct"] * 2


def test_a_restatement_counts_toward_max_cost():
    with ModelServer(answering("port: 5432")) as server:
        cap = 2 * compare(server, prices=PRICES).runs.cost.sum()
        assert set(compare(server, prices=PRICES, max_cost=cap).runs.status) == {"completed"}
    with ModelServer(answering("It listens on 5432. " + "So it goes. " * 3000)) as server:
        capped = compare(server, prices=PRICES, max_cost=cap)
        assert not any(map(is_restating, server.requests))
    assert capped.runs.error[0] == "max_cost was reached"


def test_the_answer_of_a_users_own_agent_is_restated():
    def agent(case, endpoint):
        body = {"model": endpoint.model, "messages": [{"role": "user", "content": case.prompts[0]}]}
        headers = {"authorization": f"Bearer {endpoint.api_key}"}
        httpx.post(f"{endpoint.base_url}/chat/completions", json=body, headers=headers, trust_env=False)
        return "It listens on 5432."

    with ModelServer(answering("")) as server:
        report = compare(server, agent=agent)
    assert list(report.facts.outcome) == ["correct"] * 2
    assert list(report.runs.turns) == [1, 1]


@pytest.mark.extras
def test_an_answer_in_deepseek_harness_is_restated():
    with ModelServer(lambda body: "port: 5432" if is_restating(body) else "It listens on 5432.") as server:
        report = cb.compare(SCENARIO, cb.dsh.Compaction(), model=cb.dsh.Harness(server.model()))
    assert list(report.facts.outcome) == ["correct"] * 2
    assert list(report.runs.turns) == [1, 1]


def test_a_plan_counts_a_restating_call_where_the_form_is_not_asked_for():
    free = cb.Scenario(
        name="db", task="Which port?", files={"db.ini": FILE}, facts=SCENARIO.case().facts, answer_form=False
    )
    plans = [cb.plan(one, cb.LineReducer(), model="deepseek:deepseek-flash") for one in (SCENARIO, free)]
    assert plans[1].calls == plans[0].calls + 2


def credit(model, facts, answer, question, files):
    restated = ""
    if needs_restating(facts, answer, question, files):
        request = Request(restating_messages(question, [fact.name for fact in facts], answer))
        restated = asyncio.run(model.complete(request)).message.text
    return "".join("01"[one == "correct"] for one in outcomes(facts, answer, question, files, restated))


def grade_granite(model, every=1):
    """Of Granite's labelled answers: how many there are, how many are graded right, and the wrong credits."""
    cases = tomllib.loads(Path(__file__).with_name("granite.toml").read_text(encoding="utf-8"))["cases"]
    graded = []
    for case in cases[::every]:
        facts = [cb.Fact(*fact) for fact in case["facts"].items()]
        for label, answer in case["answers"]:
            graded.append((label, credit(model, facts, answer, case["question"], [case["file"]])))
    right = sum(label == given for label, given in graded)
    wrong_credit = sum(a < b for label, given in graded for a, b in zip(label, given, strict=True))
    return len(graded), right, wrong_credit


@pytest.mark.local_model
def test_granite_restates_a_fifth_of_its_own_answers_as_well_as_when_they_were_measured():
    with llama_server(temperature=0) as model:
        for denial in ("It is false that the port is 5432.", "Der Port ist nicht 5432."):
            assert credit(model, SCENARIO.case().facts, denial, "Which port?", []) == "0"
        answers, right, wrong_credit = grade_granite(model, every=5)
    # Measured: 41 and 0. Another processor may round a near tie the other way.
    assert answers == 48
    assert right >= 39
    assert wrong_credit <= 1
