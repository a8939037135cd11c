import errno
import json
import os
import random
import re
import subprocess
import sys
import threading

import pandas as pd
import pytest

import compressbench as cb
from compressbench.errors import FileError
from tests.support.server import ModelServer, error, reading_agent
from tests.support.studies import assert_same_frames, cutter, small

STUDY = """
import sys
import compressbench as cb
cb.compare(cb.scenarios.large_read(size=4000), cb.LineReducer(limit=1000), model=sys.argv[1], repetitions=12,
           store=sys.argv[2], concurrency=3)
"""


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def study(server, store, **changes):
    """The report, and how many calls it took."""
    before = len(server.requests)
    arguments = {"scenarios": small(), "sides": cutter(), "model": f"mock@{server.url}", "repetitions": 2}
    return cb.compare(**arguments | changes, store=store), len(server.requests) - before


def start(server, store):
    return subprocess.Popen([sys.executable, "-c", STUDY, f"mock@{server.url}", store])


def test_the_same_call_costs_nothing_and_more_repetitions_only_the_new_pairs(server, tmp_path):
    first, calls = study(server, tmp_path)
    again, none = study(server, tmp_path, concurrency=1)
    assert none == 0
    assert again.runs.equals(first.runs)
    more, added = study(server, tmp_path, repetitions=5)
    assert added == calls // 2 * 3
    assert_same_frames(more, study(server, None, repetitions=5)[0])
    assert_same_frames(more, cb.load(tmp_path))
    assert len(study(server, tmp_path, repetitions=1)[0].runs) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"scenarios": cb.scenarios.large_read(size=4001)},
        {"seed": 1},
        {"order": "fixed"},
        {"isolate_cache": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_cases_or_requests_are_paid_for_and_then_resume(server, tmp_path, change):
    calls = [study(server, tmp_path, **changes)[1] for changes in ({}, change, change)]
    assert calls == [12, 12, 0]


@pytest.mark.parametrize(
    "change",
    [{"estimator": cb.CharEstimator()}, {"budget": cb.Budget(turns=9)}, {"transcripts": True}],
    ids=lambda change: next(iter(change)),
)
def test_a_change_that_sends_the_same_requests_is_free_and_takes_effect(server, tmp_path, change):
    study(server, tmp_path)
    resumed, calls = study(server, tmp_path, **change)
    fresh = study(server, None, **change)[0]
    assert calls == 0
    assert_same_frames(resumed, fresh)
    assert bool(resumed.sections[0].runs[0].transcript) == ("transcripts" in change)


def test_another_model_is_paid_for(server, tmp_path):
    assert [study(server, tmp_path, model=server.model(max_tokens=n))[1] for n in (99, 99, 98)] == [12, 0, 12]


class FromFrame(cb.Reducer):
    def __init__(self, table):
        self.table = table

    def reduce(self, context):
        return [m.with_text(m.text[: self.table["limit"][0]]) if m.is_result else m for m in context.messages]


class Subclass(cb.LineReducer):
    def shorten(self, text, context):
        return text[: int(os.environ["LIMIT"])]


@pytest.mark.parametrize("model", [None, "served"])
@pytest.mark.parametrize("kind", ["frame", "variable", "subclass", "wrapped"])
def test_a_limit_that_no_inspection_could_see_gives_new_runs(server, tmp_path, monkeypatch, kind, model):
    def reducer(limit):
        monkeypatch.setenv("LIMIT", str(limit))
        cut = cb.Reducer.from_text(lambda text: text[: int(os.environ["LIMIT"])])
        kinds = {"frame": FromFrame(pd.DataFrame({"limit": [limit]})), "subclass": Subclass()}
        return {**kinds, "variable": cut, "wrapped": cb.Recoverable(cut) | cb.Control()}[kind]

    options = {} if model else {"model": None}
    for limit in (500, 80_000, 500):
        stored, calls = study(server, tmp_path, sides=reducer(limit), **options)
        assert_same_frames(stored, study(server, None, sides=reducer(limit), **options)[0])
    assert calls == 0
    assert len(cb.load(tmp_path).verdicts) == 2


def test_a_reducer_that_changes_during_a_study_leaves_nothing_for_a_fresh_one(server, tmp_path):
    changing = FromFrame({"limit": [500]})
    study(
        server,
        tmp_path,
        sides=changing,
        progress=lambda state: changing.table["limit"].insert(0, 500 + state.done),
    )
    later = study(server, tmp_path, sides=FromFrame({"limit": [502]}))[0]
    assert_same_frames(later, study(server, None, sides=FromFrame({"limit": [502]}))[0])


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("isolate_cache", [False, True])
def test_only_an_added_side_is_paid_for_and_the_report_says_that_it_ran_later(
    server, tmp_path, own, isolate_cache
):
    first = cb.Reducer.from_text(lambda text: text[:900], name="first") if own else cutter()
    added = cb.HeadTailPruner(threshold=900)
    steps = [first, [first, added], [first, added], [added]]
    results = [study(server, tmp_path, sides=sides, isolate_cache=isolate_cache) for sides in steps]
    assert [calls for _, calls in results] == [12, 6, 0, 0]
    for report, _ in results[1:]:
        (late,) = (warning for warning in report.warnings if "ran later" in warning)
        assert late.startswith("HeadTailPruner(threshold=900)")
    assert results[1][0].runs.query("side.str.startswith('Head')")["position"].tolist() == [2, 2]
    history = cb.load(tmp_path)
    assert (len(history.runs), history.pairs["complete"].sum()) == (6, 4)


def test_the_sides_of_an_a_a_study_never_share_a_reply(server, tmp_path):
    server.handler = lambda body: f"answer {len(server.requests)}"
    sides = [cb.Side("a"), cb.Side("b"), cb.Side("c")]
    first, _ = study(server, tmp_path, sides=sides[:2])
    again, calls = study(server, tmp_path, sides=sides, estimator=cb.CharEstimator())
    assert (calls, again.runs["answer"].nunique()) == (2, 6)
    assert again.runs.query("side != 'c'")["answer"].tolist() == first.runs["answer"].tolist()


def test_a_declared_version_spares_a_slow_reducer_until_it_changes(server, tmp_path):
    seen = []

    def times_called(version):
        seen.clear()
        study(
            server, tmp_path, sides=cb.Reducer.from_text(lambda t: seen.append(t) or t[:900], version=version)
        )
        return len(seen)

    assert [times_called(version) for version in (1, 1, 2, None, None)] == [4, 0, 4, 4, 4]
    assert len(server.requests) == 12


def test_a_new_release_or_a_moved_class_keeps_one_history(server, tmp_path, monkeypatch):
    study(server, tmp_path)[0].save(tmp_path / "before.json")
    monkeypatch.setattr("compressbench.engine.store.__version__", "9.9")
    monkeypatch.setattr(cb.LineReducer, "__module__", "compressbench.elsewhere")
    assert study(server, tmp_path)[1] == 0
    study(server, tmp_path, seed=1)
    assert cb.load(tmp_path).summary().query("metric == 'fact_loss'")["pairs"].tolist() == [4]


def test_a_changed_later_case_is_neither_reused_nor_pooled(server, tmp_path):
    plain, shifted = (cb.Scenario.generated("g", lambda seed, k=k: small().case(seed * k)) for k in (1, 2))
    assert study(server, tmp_path, scenarios=plain)[1] == 2 * study(server, tmp_path, scenarios=shifted)[1]
    assert cb.load(tmp_path).verdicts["scenario"].tolist() == ["g", "g #2"]


def test_a_summary_is_paid_for_once_and_no_reply_can_be_read_from_the_store(server, tmp_path):
    class Asking(cb.Reducer):
        async def reduce(self, context):
            await context.ask(server.model("cheap"), cb.Request([cb.Message("user", "private question")]))
            return context.messages

    server.handler = lambda body: "private reply" if body["model"] == "cheap" else "none"
    assert [study(server, tmp_path, sides=Asking())[1] for _ in range(2)] == [6, 0]
    assert not [file for file in tmp_path.iterdir() if b"private " in file.read_bytes()]


def test_a_run_that_is_played_again_keeps_its_time(tmp_path):
    with ModelServer(latency=0.02) as server:
        reports = [study(server, tmp_path, sides=cb.Reducer.from_text(str.strip))[0] for _ in range(2)]
    assert reports[1].steps["seconds"].equals(reports[0].steps["seconds"])
    assert (reports[1].runs["seconds"] >= 0.06).all()


def test_a_failed_run_pays_only_for_the_call_that_failed(server, tmp_path):
    server.handler = lambda body: error(400) if "omitted" in str(body) else reading_agent(body)
    failed, _ = study(server, tmp_path)
    assert (
        failed.runs["status"].tolist()
        == cb.load(tmp_path).runs["status"].tolist()
        == ["completed", "error"] * 2
    )
    server.handler = reading_agent
    mended, calls = study(server, tmp_path)
    assert calls == 2
    assert_same_frames(mended, cb.load(tmp_path))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3, 4))])
def test_a_killed_study_resumes_to_the_same_frames(server, tmp_path, seed):
    unbroken, calls = study(server, None, repetitions=12)
    moment, reached, killed = (
        calls + random.Random(seed).randrange(30, 60),
        threading.Event(),
        threading.Event(),
    )

    def agent(body):
        if len(server.requests) >= moment:
            reached.set()
            killed.wait(60)
        return reading_agent(body)

    server.handler = agent
    with start(server, tmp_path) as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    stored, made = cb.load(tmp_path).runs, len(server.requests)
    assert cb.load(tmp_path).sections[0].stopped
    resumed, more = study(server, tmp_path, repetitions=12)
    assert len(stored) >= (moment - calls) // 4 - 3
    assert 0 <= more - (2 * calls - made) <= 3  # only the calls in flight were lost
    assert_same_frames(resumed, unbroken)
    assert not cb.load(tmp_path).sections[0].stopped


def test_a_file_torn_at_any_byte_gives_the_runs_before_the_tear(tmp_path):
    whole = cb.compare(small(), cutter(), repetitions=2, store=tmp_path / "whole")
    (file,) = (tmp_path / "whole").iterdir()
    data = file.read_bytes()
    for size in random.Random(0).sample(range(len(data)), 6):
        (torn := tmp_path / str(size)).mkdir()
        (torn / file.name).write_bytes(data[:size])
        resumed = cb.compare(small(), cutter(), repetitions=2, store=torn)
        kept = {run.id for run in resumed.sections[0].runs} & {run.id for run in whole.sections[0].runs}
        assert len(kept) == min(4, max(0, data[:size].count(b"\n") - 1))
        assert_same_frames(resumed, whole)


def test_two_processes_share_a_store(server, tmp_path):
    with start(server, tmp_path) as one, start(server, tmp_path) as other:
        assert (one.wait(), other.wait()) == (0, 0)
    resumed, calls = study(server, tmp_path, repetitions=12)
    assert calls == 0
    assert_same_frames(resumed, study(server, None, repetitions=12)[0])
    assert_same_frames(resumed, cb.load(tmp_path))


def test_a_full_disk_stops_the_study_and_damages_nothing(server, tmp_path, monkeypatch):
    room = iter(range(3))

    def fsync(descriptor):
        if next(room, None) is None:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - 40)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    saved = study(server, None)[0].save(tmp_path / "report.json")
    before = saved.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(FileError, match="No space left") as raised:
            study(server, tmp_path / "store", repetitions=9, concurrency=1)
        with pytest.raises(FileError, match="No space left"):
            raised.value.report.save(saved)
    assert (len(raised.value.report.runs), len(cb.load(tmp_path / "store").runs)) == (4, 3)
    assert saved.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"report.json", "store"}
    assert_same_frames(
        study(server, tmp_path / "store", repetitions=9)[0], study(server, None, repetitions=9)[0]
    )


def test_a_store_that_cannot_be_written_is_refused_before_any_call(server, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="cannot write"):
        study(server, tmp_path / "file")
    assert not server.requests


def test_transcripts_in_memory_are_neither_stored_nor_saved(tmp_path):
    report = cb.compare(small(), cutter(), store=tmp_path, transcripts="memory")
    line = json.dumps(report.transcript().history[0].text).encode()
    assert line not in report.render(".json") + next(tmp_path.iterdir()).read_bytes()
    assert line in cb.compare(small(), cutter(), transcripts=True).render(".json")


def test_a_mended_error_stays_mended_in_the_history(server, tmp_path):
    case = small().case(0)
    fixed = cb.Scenario(name="fixed", task=case.prompts, files=case.files, facts=case.facts)
    server.handler = lambda body: error(400) if len(server.requests) == 1 else reading_agent(body)
    study(server, tmp_path / "store", scenarios=fixed)[0].save(tmp_path / "first.json")
    mended = study(server, tmp_path / "store", scenarios=fixed)[0]
    assert_same_frames(cb.load(tmp_path), mended)


def test_a_store_inside_the_scenarios_folder_is_not_part_of_it(server, tmp_path):
    (tmp_path / "notes.md").write_text("The code is AB-1.", "utf-8")
    for expected in (True, False):
        scenario = cb.Scenario.from_folder(tmp_path, task="Which code?", facts=[cb.Fact("code", "AB-1")])
        report, calls = study(server, tmp_path / "kept", scenarios=scenario)
        assert (bool(calls), report.sections[0].files) == (expected, ["notes.md"])
        report.save(tmp_path / "mine.json")
        report.save(tmp_path / "mine.html")
        report.save(tmp_path / "mine.svg")


def test_half_a_surrogate_pair_is_stored_and_a_damaged_reply_is_asked_for_again(server, tmp_path):
    scenario = cb.Scenario(name="odd", task="What is \ud83d?", check=lambda run: run.answer == "é \ud83d")
    server.handler = lambda body: "é \ud83d"
    results = [study(server, tmp_path, scenarios=scenario, repetitions=1) for _ in range(2)]
    assert [(report.runs["fact_coverage"].sum(), calls) for report, calls in results] == [(2, 2), (2, 0)]
    for file in tmp_path.iterdir():
        file.write_bytes(re.sub(rb'("encrypted": ?")....', rb"\1AAAA", file.read_bytes(), count=1))
    assert study(server, tmp_path, scenarios=scenario, repetitions=1)[1] == 1
