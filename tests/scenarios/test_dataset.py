"""Data sets: their rows, their files and their scores."""

import json

import numpy as np
import pandas as pd
import pytest

import compressbench as cb
from compressbench.cli import main
from compressbench.errors import ConfigError, FileError, ScenarioError
from compressbench.scenarios.qa import contains, exact, f1
from tests.support.server import ModelServer

FILLER = "Nothing of note happened that day.\n" * 10
HEAD = cb.Reducer.from_text(lambda text: text[:100], name="head", version=1)


def ports(rows=8):
    """The answer is at the head of the even rows, and at the tail of the odd ones."""
    lines = [f"The server of team {n} listens on port {7000 + n}.\n" for n in range(rows)]
    return pd.DataFrame(
        {
            "question": [f"Which port has the server of team {n}?" for n in range(rows)],
            "answer": [7000 + n for n in range(rows)],
            "context": [FILLER + line if n % 2 else line + FILLER for n, line in enumerate(lines)],
            "place": ["tail" if n % 2 else "head" for n in range(rows)],
            "cost": range(rows),
        }
    )


def one_row(answer, context="Some text.", **options):
    return cb.Scenario.from_frame(
        pd.DataFrame([{"question": "Q?", "answer": answer, "context": context}]), **options
    )


@pytest.mark.parametrize("delivery", ["prompt", "tool"])
@pytest.mark.parametrize("score", ["contains", "exact", "f1"])
def test_the_ideal_reader_loses_the_rows_whose_answer_is_cut(delivery, score, tmp_path):
    report = cb.compare(cb.Scenario.from_frame(ports(), delivery=delivery, score=score), HEAD, repetitions=8)
    runs = cb.load(report.save(tmp_path / "r.json")).runs
    assert runs.groupby(["side", "place"])["fact_coverage"].mean().tolist() == [1, 1, 1, 0]
    assert runs["row_cost"].equals(runs["row"])
    assert runs["cost"].isna().all()
    assert report.facts["fate"].value_counts().to_dict() == {"kept": 12, "removed": 4}


def test_in_a_prompt_there_is_one_call_and_the_question_is_never_reduced():
    frame = ports(1).assign(question="Which port? " * 50)
    with ModelServer(lambda body: "It is 7000.") as server:
        report = cb.compare(cb.Scenario.from_frame(frame), HEAD, model=server.model())
    (_, whole, question), (_, cut, again) = (request["messages"] for request in server.requests)
    assert question == again
    assert cut["content"] == whole["content"][:100]
    assert not any(request.get("tools") for request in server.requests)
    assert report.runs["fact_coverage"].tolist() == [1, 1]


@pytest.mark.parametrize("repetitions", [50, cb.UntilSettled(max=50)])
def test_more_repetitions_or_copies_of_rows_narrow_no_interval(repetitions):
    with ModelServer(lambda body: body["messages"][1]["content"]) as server:
        scenario = cb.Scenario.from_frame(pd.concat([ports(6)] * 3))
        reports = [
            cb.compare(scenario, HEAD, model=server.model(), repetitions=repetitions, seed=seed)
            for seed in (0, 1)
        ]
    first, second = (report.runs["row"].tolist()[::2] for report in reports)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(6))
    assert len(cb.combine(reports).pairs) == 6
    assert any("left out 12 rows" in warning for warning in reports[0].warnings)


def test_an_answer_without_its_label_or_only_in_the_question_is_not_kept():
    frame = ports(2).assign(question="Is the port of the team's server 7000 or 7001?")
    digits = cb.Reducer.from_text(lambda text: " ".join(filter(str.isdigit, text.replace(".", " ").split())))
    runs = cb.compare(cb.Scenario.from_frame(frame), digits, repetitions=2).runs
    assert runs.groupby("side")["fact_coverage"].mean().tolist() == [1, 0]


@pytest.mark.parametrize("answer", ["no", False, np.False_])
def test_yes_or_no_is_known_only_from_the_whole_context(answer):
    scenario = one_row(answer, f"There is no news.\n{FILLER}The port is closed.")
    assert cb.compare(scenario, HEAD).runs["fact_coverage"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("reply", "accepted", "is_exact", "overlap"),
    [
        ("1976", "1976", 1, 1),
        ("The  Denver Broncos!", "denver broncos", 1, 1),
        ("Broncos", "Denver Broncos", 0, 2 / 3),
        ("new new york", "New York City", 0, 2 / 3),
        ("well-known", "well known", 0, 0),
        ("", "Paris", 0, 0),
        ("the", "A", 0, 0),
        ("(A)", "A", 1, 1),
    ],
)
def test_exact_and_f1(reply, accepted, is_exact, overlap):
    """The values are those of SQuAD's definition, but for the last two, where it would compare nothing."""
    assert (exact(reply, accepted), f1(reply, accepted)) == (is_exact, pytest.approx(overlap))


@pytest.mark.parametrize(
    ("accepted", "right", "wrong"),
    [
        ("no", ["No.", "**No**, it is not.", "Answer: no"], ["I do not know.", "No idea", "Yes. No doubt."]),
        ("A", ["A", "(A) Paris"], ["A city", "B, a city"]),
        ("5", ["It is 5."], ["25", "-5", "5.1"]),
        ("The Beatles.", ["by Beatles", "the beatles"], ["Beatlemania"]),
        ("北京", ["首都是北京。"], ["南京"]),
    ],
)
def test_contains(accepted, right, wrong):
    assert [reply for reply in [*right, *wrong] if contains(reply, accepted)] == right


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        *((text, (text,)) for text in ("NA", "None", "007", "3.10", "1e5", "[1, 2)", "[citation needed]")),
        *((text, ("a b", "c")) for text in ('["a b", "c"]', "['a b', 'c']", "['a b' 'c']")),
        ("{'text': ['a b', 'c'], 'answer_start': [1, 2]}", ("a b", "c")),
        ("[1962, 1963]", ("1962", "1963")),
        ("TRUE", ("yes", "TRUE")),
    ],
)
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_cell_is_read_as_it_was_written(cell, answers, separator, tmp_path):
    frame = pd.DataFrame(
        [{"Question ": "Q?", "Answers": cell, "context": "a,\nb", "year": "2020", "id": "01"}]
    )
    frame.to_csv(
        file := tmp_path / "q.csv", sep=separator, encoding="utf-8-sig", lineterminator="\r\n", index=False
    )
    case = cb.Scenario.from_file(file).case()
    assert (case.answers, case.context, case.data) == (answers, "a,\nb", {"row": 2, "year": 2020, "id": "01"})


@pytest.mark.parametrize(
    ("name", "text", "error", "message"),
    [
        (
            "q.csv",
            "question,answer,context\nQ,A,C\n  \nQ2,,C\n",
            ScenarioError,
            "q.csv: row 4: 'answer' is empty",
        ),
        ("q.csv", "question,answer,context\nQ,A,C,D\n", FileError, "line 2"),
        ("q.csv", "question,context\nQ,C\n", ScenarioError, "named 'answer'; its columns are 'question'"),
        ("q.csv", "question,answer,context\n", ScenarioError, "no rows"),
        ("q.jsonl", '{"question": "Q"}\n\n{"question\n', FileError, "line 3"),
    ],
)
def test_a_bad_row_is_named(name, text, error, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(error, match=message):
        cb.Scenario.from_file(tmp_path / name)


def test_saved_answers_are_scored_by_another_metric_but_not_against_other_rows():
    with ModelServer(lambda body: "port 7000") as server:
        report = cb.compare(cb.Scenario.from_frame(ports(2)), HEAD, model=server.model(), repetitions=2)
    again = report.rescore(cb.Scenario.from_frame(ports(2), score="f1"))
    assert again.runs.groupby("row")["fact_coverage"].mean().tolist() == pytest.approx([2 / 3, 0])
    with pytest.raises(ConfigError, match="other questions"):
        report.rescore(cb.Scenario.from_frame(ports(2)[::-1]))


def test_a_check_sees_the_row_and_needs_no_answer():
    def check(result):
        return result.case.data["place"] == result.answer

    scenario = cb.Scenario.from_frame(ports(2).drop(columns="answer"), answer=None, score=check)
    with ModelServer(lambda body: "head") as server:
        runs = cb.compare(scenario, HEAD, model=server.model(), repetitions=2).runs
    assert runs.groupby("place")["fact_coverage"].mean().tolist() == [1, 0]


def test_the_shell_takes_a_data_set(tmp_path, monkeypatch):
    (file := tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, ports().to_dict("records"))))
    monkeypatch.setattr("sys.argv", ["compressbench", "run", "-s", str(file), "-n", "8", "-o", str(tmp_path)])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert set(cb.load(next(tmp_path.glob("*/report.json"))).runs["row"]) == set(range(1, 9))


def test_a_context_under_the_limit_is_not_blamed_on_a_missing_tool():
    rows = pd.DataFrame({"question": ["Which port?"], "answer": [5432], "context": ["The port is 5432."]})
    text = " ".join(repr(cb.compare(cb.Scenario.from_frame(rows), cb.LineReducer())).split())
    assert "the row's context was its only text to shorten" in text
    assert "no run had a tool result" not in text


def test_the_halves_of_a_data_set_keep_its_renamed_tools():
    renamed = cb.Scenario.from_frame(ports(), delivery="tool").with_tool_names(read="fetch")
    halves = renamed.halves()
    assert [half.case(0).tool_names["read"] for half in halves] == ["fetch", "fetch"]
    assert len({half.case(seed).task for half in halves for seed in range(4)}) == 8


def test_chinese_is_scored_by_character_and_without_its_punctuation():
    assert exact("北京。", "北京") == exact("《红楼梦》", "红楼梦") == 1
    assert (exact("北京市", "北京"), f1("北京市", "北京")) == (0, pytest.approx(0.8))


@pytest.mark.parametrize("seed", range(3))
def test_a_plan_allows_for_rows_of_very_different_sizes(seed):
    frame = ports(20)
    frame.loc[[3, 11], "context"] += FILLER * 200
    scenario, options = cb.Scenario.from_frame(frame), {"repetitions": 20, "seed": seed}
    sent = cb.compare(scenario, HEAD, **options).runs["input_tokens"].sum()
    assert cb.plan(scenario, HEAD, **options).input_tokens == pytest.approx(sent, rel=0.1)
