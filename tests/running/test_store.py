import errno
import json
import logging
import os
import random
import subprocess
import sys
import threading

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
        {"sides": cb.LineReducer(limit=1001)},
        {"scenarios": cb.scenarios.large_read(size=4001)},
        {"seed": 1},
        {"order": "fixed"},
        {"estimator": cb.CharEstimator()},
        {"budget": cb.Budget(turns=9)},
        {"isolate_cache": True},
        {"transcripts": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_settings_never_reuse_runs(server, tmp_path, change):
    assert study(server, tmp_path)[1] == study(server, tmp_path, **change)[1]


def test_changed_code_or_a_changed_later_case_is_never_reused(server, tmp_path):
    def reducer(limit):
        scope = {"__name__": "__main__"}
        exec(f"LIMIT = {limit}\ndef cut(text): return text[:LIMIT]\ndef mine(text): return cut(text)", scope)
        return cb.Reducer.from_text(scope["mine"])

    calls = [study(server, tmp_path, sides=reducer(limit))[1] for limit in (900, 900, 901)]
    assert calls == [calls[0], 0, calls[0]]
    plain, shifted = (cb.Scenario.generated("g", lambda seed, k=k: small().case(seed * k)) for k in (1, 2))
    assert study(server, tmp_path, scenarios=plain)[1] == 2 * study(server, tmp_path, scenarios=shifted)[1]


def test_a_failed_run_is_played_again_and_its_finished_partner_is_not(server, tmp_path):
    server.handler = lambda body: error(400) if "omitted" in str(body) else reading_agent(body)
    failed, calls = study(server, tmp_path)
    assert (
        failed.runs["status"].tolist()
        == cb.load(tmp_path).runs["status"].tolist()
        == ["completed", "error"] * 2
    )
    server.handler = reading_agent
    mended, more = study(server, tmp_path)
    assert more == calls // 2
    assert_same_frames(mended, cb.load(tmp_path))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3, 4))])
def test_a_killed_study_resumes_to_the_same_frames(server, tmp_path, seed):
    unbroken, calls = study(server, None, repetitions=12)
    moment, reached, killed = (
        calls + random.Random(seed).randrange(30, 80),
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
    stored = cb.load(tmp_path).runs
    resumed, more = study(server, tmp_path, repetitions=12)
    assert len(stored) >= (moment - calls) // 4 - 3
    assert more == calls - stored["turns"].sum()
    assert_same_frames(resumed, unbroken)


def test_a_file_torn_at_any_byte_gives_the_runs_before_the_tear(tmp_path):
    whole = cb.compare(small(), cutter(), repetitions=2, store=tmp_path / "whole")
    (file,) = (tmp_path / "whole").iterdir()
    data = file.read_bytes()
    for size in random.Random(0).sample(range(len(data)), 6):
        (torn := tmp_path / str(size)).mkdir()
        (torn / file.name).write_bytes(data[:size])
        resumed = cb.compare(small(), cutter(), repetitions=2, store=torn)
        kept = {run.id for run in resumed.sections[0].runs} & {run.id for run in whole.sections[0].runs}
        assert len(kept) == max(0, data[:size].count(b"\n") - 1)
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


def test_a_reducer_that_keeps_a_memo_resumes_until_its_setting_changes(server, tmp_path):
    memo, setting = {}, {"limit": 900}

    def cut(text):
        logging.getLogger("mine").debug("cutting")
        return memo.setdefault(text, text[: setting["limit"]])

    calls = [study(server, tmp_path, sides=cb.Reducer.from_text(cut))[1] for _ in range(2)]
    setting["limit"] = 800
    assert [*calls, study(server, tmp_path, sides=cb.Reducer.from_text(cut))[1]] == [calls[0], 0, calls[0]]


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
