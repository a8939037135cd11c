import json
import re
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.message import Usage
from compressbench.profiling import as_logs
from compressbench.session.events import Call
from compressbench.tuning import search
from compressbench.tuning.tasks import by_task, halves, survey
from tests.logs.lines import reply, user, write
from tests.support.drawn import texts
from tests.support.recorded import TEXT, Log
from tests.support.server import ModelServer
from tests.support.studies import LOGS

COLD = cb.CacheAware(cb.MaskOldResults(keep=2), payback=0)
ALWAYS, CUT = cb.MaskOldResults(keep=4), cb.LineReducer(limit=300)


def log(number, *, looks_back=False, format="compressbench", reads=12, **options):
    """It uses each value straight away or, if it `looks_back`, the early ones only after a long pause."""
    made = Log(**options)
    made.now = number * 1e5
    keys = [f"COBALT-{number + 10}{turn:02}" for turn in range(reads + number)]
    for turn, key in enumerate(keys):
        says = f"Using {keys[0 if looks_back and turn < 9 else turn - 9 if looks_back else turn - 1]}."
        made.turn(
            f"{TEXT}\nthe key is {key}\n{TEXT}",
            3000,
            says=says * bool(turn),
            pause=400 if turn == reads - 4 else 5,
        )
    made.session.name, made.session.format = f"log {number}", format
    return made.session


def logs(number=8, **options):
    return [log(n, **options) for n in range(number)]


def names(report):
    return set(report.runs["log"])


def words(tuning):
    return " ".join(tuning.advice.split())


def tasks_of(work):
    tasks = by_task(survey(as_logs(work)[0], [], {}))
    return sorted(sorted(log.source.name for log in task) for task in tasks)


def test_it_takes_the_safe_saving_over_a_lossy_one_and_quotes_what_a_replay_of_all_sessions_gives():
    tuning = cb.tune(logs(), [ALWAYS, CUT, COLD])
    assert tuning.best.reducer is COLD
    assert len(names(tuning.report)) == 8
    assert tuning.report.best() == tuning.best.name
    trials = tuning.trials.set_index("side")
    assert trials.loc["LineReducer(limit=300)", "cost_savings"] > trials.loc[tuning.best.name, "cost_savings"]
    assert (trials["stage"].eq("chosen").sum(), trials.loc[tuning.best.name, "keep"]) == (1, 2)
    assert set(tuning.objections["side"]) == set(trials.index) - {tuning.best.name}
    off, on = cb.replay(logs(), COLD).runs.groupby("side")["cost_with_rereads"].sum()
    assert f"saves {1 - on / off:.0%} of the bill" in tuning.advice


def test_the_answer_does_not_hang_on_the_seed():
    assert len({cb.tune(logs(), [CUT, COLD], seed=seed).advice for seed in range(3)}) == 1


def test_each_split_is_balanced_in_size_and_every_session_is_on_both_sides_of_some():
    splits = [{log.source.name for log in half} for half in halves(by_task(survey(logs(), [], {})))]
    assert all({int(name[-1]) // 2 for name in split} == {0, 1, 2, 3} for split in splits)
    assert (len(set.union(*splits)), set.intersection(*splits)) == (8, set())


def only_in(number):
    """COLD, in the one log whose keys have this number."""

    class OneTask(cb.Reducer):
        def reduce(self, context):
            its_own = any(f"COBALT-{number + 10}" in message.text for message in context.messages)
            old = [m.with_text("gone") if m.is_result else m for m in context.messages[:-4]]
            return (
                [*old, *context.messages[-4:]] if its_own and context.session.turns == 8 else context.messages
            )

    return OneTask()


def test_the_luckiest_of_candidates_that_each_fit_one_task_is_not_advised():
    sides = {f"fits {number}": only_in(number) for number in range(8)}
    assert cb.replay(logs(), sides).best() == "fits 7"
    tuning = cb.tune(logs(), sides)
    assert tuning.best is None
    assert set(tuning.objections["kind"]) == {"unconfirmed"}
    assert "held up on the other half in only 0 of 21 splits" in words(tuning)
    assert "reducer =" not in tuning.advice
    assert tuning.report.best() is None


def test_replay_and_tune_raise_the_same_objection_about_other_sessions():
    work = [log(n, looks_back=n == 7) for n in range(8)]
    report, tuning = cb.replay(work, COLD), cb.tune(work, [COLD], max_loss=0.1)
    assert (report.best(), tuning.best) == (None, None)
    ((kind, text),) = tuning.objections[["kind", "text"]].values
    assert kind == "other-sessions"
    assert text in words(tuning)
    assert text in " ".join(repr(report).split())


def test_past_the_tasks_that_are_searched_the_rest_confirm_the_choice_and_count(monkeypatch):
    monkeypatch.setattr(search, "_MOST_SEARCHED", 4)
    tuning = cb.tune(logs(), [CUT, COLD])
    assert (len(names(tuning.search)), len(names(tuning.report))) == (4, 8)
    assert "in 8 sessions this saved" in words(tuning)
    work = [log(n, looks_back=f"log {n}" not in names(tuning.search)) for n in range(8)]
    refused = cb.tune(work, [COLD])
    assert refused.best is None
    assert "loss" in set(refused.objections["kind"])


def test_a_session_that_was_read_twice_or_has_grown_since_does_not_confirm_itself(tmp_path):
    sessions = logs(4)
    earlier = cb.Session(sessions[3].log[:-3])
    tuning = cb.tune([earlier, *sessions, log(0), sessions[1].save(tmp_path / "saved.json")], [COLD])
    assert sorted(names(tuning.search)) == [f"log {n}" for n in range(4)]
    assert "Left out 3 sessions" in tuning.advice
    assert cb.tune([log(1) for _ in range(4)], [COLD]).advice.startswith("Too few sessions")


def test_a_log_and_those_that_resume_it_are_one_task(tmp_path):
    for family in "1234":
        lines = [user(f"u{family}", None), reply(f"a{family}", f"u{family}", tokens=int(f"{family}0"))]
        more = [user(f"v{family}", f"a{family}"), reply(f"b{family}", f"v{family}", tokens=int(f"{family}1"))]
        for end, own in enumerate([lines, lines + more]):
            id = f"{family * 8}-0000-0000-0000-00000000000{end}"
            write(tmp_path / f"{id}.jsonl", [line | {"sessionId": id} for line in own])
    assert [[name[0] for name in task] for task in tasks_of(tmp_path)] == [[n, n] for n in "1234"]


def test_repeats_of_a_recorded_task_or_of_a_first_prompt_are_one_task(tmp_path):
    def talk(prompt, answer):
        return [{"role": "user", "content": prompt}, {"role": "assistant", "content": str(answer)}]

    episodes = [{"task_id": n // 2, "traj": talk(f"Hello {n}", n)} for n in range(6)]
    (tmp_path / "episodes.json").write_text(json.dumps(episodes))
    assert list(map(len, tasks_of(tmp_path))) == [2, 2, 2]
    assert cb.tune(tmp_path, [COLD]).advice.startswith(
        "Too few sessions to hold any out: that takes 4 different"
    )
    repeats = [cb.Session.from_messages(talk(f"Fix bug {n // 2}", n)) for n in range(6)]
    assert list(map(len, tasks_of(repeats))) == [2, 2, 2]
    standing = [cb.Session.from_messages(talk("Take the next ticket", n)) for n in range(6)]
    assert list(map(len, tasks_of(standing))) == [1] * 6


def test_the_tau_bench_episodes_are_fifty_tasks(samples):
    assert list(map(len, tasks_of(samples / "formats" / "tau-bench-airline.json.zst"))) == [4] * 50


def test_the_advice_says_which_figures_are_assumed_or_overstated():
    work = [log(n, model="unlisted" if n > 1 else "claude-sonnet-4-6") for n in range(8)]
    assert "No price is known for unlisted, so the bill is judged at the usual" in words(
        cb.tune(work, [COLD])
    )
    bare = [[replace(e, usage=Usage()) if isinstance(e, Call) else e for e in one.log] for one in logs(4)]
    assert "overstated" in cb.tune(list(map(cb.Session, bare)), [COLD]).advice


def test_a_saving_whose_interval_holds_nothing_is_not_promised():
    work = [log(n, long=n > 1) for n in range(8)]
    unsure, sure = cb.tune(work[::2], [cb.Side("5 min", cache_ttl=300)]), cb.tune(logs(), [COLD])
    assert unsure.best
    assert "may well save nothing" in " ".join(unsure.advice.split())
    assert "may well" not in " ".join(sure.advice.split())


def test_the_line_for_a_function_runs_too():
    tuning = cb.tune(logs(4), [cb.Reducer.from_text(lambda text: text[2000:])], allow="untested")
    (line,) = re.findall(r"reducer = (.*)", tuning.advice)
    assert eval(line, {"tuning": tuning}) is tuning.best.reducer


def test_changing_nothing_is_an_answer():
    tuning = cb.tune(logs(), [ALWAYS, CUT])
    assert tuning.best is None
    assert words(tuning).startswith("Change nothing")


def test_going_by_tokens_never_advises_a_higher_bill_and_always_gives_the_bill():
    tuning = cb.tune(logs(), [ALWAYS, COLD], by="tokens")
    trials = tuning.trials.set_index("side")["token_savings"]
    assert trials["MaskOldResults(keep=4)"] > trials[tuning.best.name]
    assert tuning.objections[["side", "kind"]].values.tolist() == [["MaskOldResults(keep=4)", "bill-rises"]]
    assert re.search(r"of the tokens and \d+% of the bill", words(tuning))


def test_a_candidate_that_fails_on_a_session_is_not_chosen():
    def brittle(text):
        return 1 / 0 if "COBALT-1003" in text or "COBALT-1103" in text else text

    tuning = cb.tune(logs(), [cb.Reducer.from_text(brittle) | COLD], max_loss=1)
    assert tuning.trials.loc[0, "cost_savings"] > 0.1
    assert tuning.best is None
    assert "It failed in 2 sessions" in words(tuning)


def test_too_few_sessions_give_no_advice_and_no_figure():
    tuning = cb.tune(logs(3), [COLD])
    assert (tuning.best, tuning.report, len(tuning.trials)) == (None, None, 1)
    assert tuning.advice.startswith("Too few sessions")
    assert "%" not in tuning.advice


def test_the_chart_gives_a_caches_life_no_interval_for_loss_and_counts_what_it_leaves_out():
    tuning = cb.tune(LOGS, [cb.Side("5 min", cache_ttl=300), cb.LineReducer(limit=300)])
    (star,) = (row for row in tuning.chart().data.values if row["kind"] == "advised")
    assert (star["loss"], star["low"], star["high"]) == (0, None, None)
    assert "too high a loss or cost: 1 of 2 candidates." in " ".join(texts(tuning.chart()))


def test_the_page_and_the_chart_show_the_choice_and_keep_names_as_text(tmp_path):
    tuning = cb.tune(logs(), {"<script>x</script>": COLD, "cut": CUT})
    page = tuning.save(tmp_path / "tuning.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>x" not in page
    assert "COBALT" not in page
    assert "Among your candidates" in " ".join(texts(tuning.save(tmp_path / "tuning.svg").read_bytes()))
    assert len(pd.read_csv(tuning.save(tmp_path / "trials.csv"))) == 2


def test_no_name_becomes_a_formula_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    given = ["=1+1", "+x", "-x", "@x", "plain"]
    trials = pd.read_csv(cb.tune(logs(2), dict.fromkeys(given, ALWAYS)).save(tmp_path / "trials.csv"))
    assert sorted(trials["side"]) == sorted([*(f"'{name}" for name in given[:4]), "plain"])
    assert trials["cost_savings"].lt(0).all()


def test_a_grid_has_each_combination_and_names_a_bad_list():
    assert len(set(cb.grid(cb.MaskOldResults, keep=range(3), arguments=[False, True]))) == 6
    for bad in (3, [], "3"):
        with pytest.raises(ConfigError, match="values for keep"):
            cb.grid(cb.MaskOldResults, keep=bad)


def test_on_a_model_clear_losers_are_never_paid_for_and_the_choice_is_confirmed_on_new_cases():
    loses = cb.Reducer.from_text(lambda text: "nothing", name="blank")
    keeps = cb.Reducer.from_text(
        lambda text: "\n".join(re.findall(r".*[A-Z]+-\d{4}.*", text)) or text, name="grep"
    )
    with ModelServer() as server:
        tuning = cb.tune(
            cb.scenarios.large_read(size=2000), [loses, keeps], max_loss=0.3, model=server.model()
        )
    assert tuning.best.name == "grep"
    assert tuning.trials.set_index("side")["stage"].to_dict() == {"grep": "chosen", "blank": "screen"}
    assert set(tuning.search.runs["side"]) == {"off", "grep"}
    assert set(tuning.search.runs["seed"]).isdisjoint(tuning.report.runs["seed"])


def test_both_stages_together_keep_to_max_cost():
    keeps = cb.Reducer.from_text(lambda text: "\n".join(re.findall(r".*[A-Z]+-\d{4}.*", text)) or text)
    options = {"prices": cb.Prices(input=100, cache_read=100, output=100), "concurrency": 1, "max_cost": 3}
    with ModelServer() as server:
        tuning = cb.tune(cb.scenarios.large_read(size=2000), [keeps], model=server.model(), **options)
    spent = [report.steps["cost"] for report in (tuning.search, tuning.report)]
    assert 2.5 < sum(map(sum, spent)) <= 3 + 2 * max(map(max, spent))
    assert tuning.best is None  # that is too few pairs to show a loss under 5%


def test_a_data_set_is_split_by_row_and_one_case_cannot_be():
    rows = [(f"Port of {n}?", 5000 + n, f"Service {n} has port {5000 + n}.\n{TEXT}") for n in range(12)]
    data = cb.Scenario.from_frame(pd.DataFrame(rows, columns=["question", "answer", "context"]))
    tuning = cb.tune(data, [CUT], max_loss=0.9, repetitions=100)
    searched, held = set(tuning.search.runs["row"]), set(tuning.report.runs["row"])
    assert (len(searched), len(searched | held)) == (6, 12)
    with pytest.raises(ConfigError, match="one case"):
        cb.tune(
            cb.Scenario(
                name="db", task="Which port?", files={"a": "port 5432"}, facts=[cb.Fact("port", 5432)]
            )
        )


@pytest.mark.slow
def test_the_shell_prints_the_advice_and_saves_it(tmp_path):
    for session in logs(4):
        session.save(tmp_path / f"{session.name}.json")
    command = [
        "tune",
        str(tmp_path),
        "--max-loss",
        "5%",
        "-r",
        "cache-aware:mask:keep=2",
        "-o",
        tmp_path / "out",
    ]
    printed = subprocess.check_output([sys.executable, "-m", "compressbench", *command], text=True)
    assert "reducer = cb.CacheAware(cb.MaskOldResults(keep=2))" in printed
    assert {path.name for path in tmp_path.glob("out/*/*")} == {
        "report.json",
        "trials.csv",
        "tuning.html",
        "reducer.json",
        "tuning.json",
    }
    assert cb.load_reducer(next(tmp_path.glob("out/*/reducer.json"))) == cb.CacheAware(
        cb.MaskOldResults(keep=2)
    )


@pytest.mark.slow
def test_on_real_sessions_the_plan_and_the_reducer_each_lower_the_bill(samples):
    tuning = cb.tune(samples / "history" / "claude-code")
    assert tuning.settings == {"claude-code": {"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "200000"}}}
    assert tuning.steps["saving"].sum() >= 0.12
    own = tuning.trials.set_index("side").loc[tuning._advice.trials[0].side]
    assert (own["stage"], tuning.reducer is not None) == ("chosen", True)
    assert own["cost_savings"] >= 0.12
    assert own["fact_loss"] <= 0.05
