import json
from pathlib import Path

import pandas as pd
import pytest

import compressbench as cb
from compressbench.errors import ConfigError, FileError
from tests.support.server import ModelServer
from tests.support.studies import cutter, small

DATA = Path(__file__).parent / "data"


def test_a_saved_report_reopens_to_equal_frames(tmp_path):
    with ModelServer(lambda _: "答案 </script> \ud83d \x1b[31m") as server:
        sides = [cutter(), cb.Reducer.from_messages(lambda messages: 1 / 0)]
        report = cb.compare(small(), sides, model=server.model(), repetitions=2, prices="claude-haiku-5-5")
    report = report.with_tolerance(0.2)
    again = cb.load(report.save(tmp_path / "新 folder" / "report.JSON"))
    for name in ("runs", "steps", "facts", "pairs", "verdicts"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(report, name), check_exact=True)
    assert (again.warnings, again.tolerance, again.sections) == (report.warnings, 0.2, report.sections)


def test_a_report_holds_no_file_text_unless_transcripts_are_kept(tmp_path):
    line = max(next(iter(small().case(0).files.values())).split("\n"), key=len)
    assert line.encode() not in cb.compare(small(), cutter()).render(".json")
    kept = cb.load(cb.compare(small(), cutter(), transcripts=True).save(tmp_path / "r.json"))
    assert any(line in message.text for message in kept.transcript(side="off").history)
    with pytest.raises(ConfigError, match="transcripts=True"):
        kept.shareable().transcript()


@pytest.mark.parametrize(
    ("name", "tokens", "cost"),
    [
        ("report@1.json", [1473, 1250], 0.000349925),
        ("store@1", [1473, 1250], 0.000349925),
        ("report@2.json", [2011, 1334], 0.01275675),
        ("store@2", [2011, 1334], 0.01275675),
    ],
)
def test_the_stored_sample_of_each_format_still_opens(name, tokens, cost):
    report = cb.load(DATA / name)
    assert report.runs["input_tokens"].tolist() == tokens
    assert report.runs["cost"].sum() == pytest.approx(cost)
    assert report.facts["outcome"].tolist() == ["correct"] * 4 + ["missing", "correct"]
    assert len(report.transcript().checkpoints) == 1


def test_a_replay_saved_by_an_earlier_release_still_opens():
    report = cb.load(DATA / "replay@2.json")
    assert report.runs["input_tokens"].tolist() == [718_956, 600_041]
    assert report.runs["cost"].tolist() == pytest.approx([0.3667167, 0.2772057])
    assert report.facts["outcome"].value_counts().to_dict() == {"correct": 29, "missing": 7}
    assert len(report.steps) == 44


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-9], "is not JSON"),
        (lambda text: "[1]", "is not a compressbench report"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text.replace("report@1", "report@9"), "Upgrade to open it"),
        (lambda text: text.replace('"completed"', '"done"'), r"damaged at sections\.0\.runs\.0\.status"),
        (lambda text: text.replace('"side": "on"', '"side": "x"'), "do not match its sides"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, spoil, cause):
    (tmp_path / "r.json").write_text(spoil((DATA / "report@1.json").read_text("utf-8")), "utf-8")
    with pytest.raises(FileError, match=rf"r\.json.*{cause}"):
        cb.load(tmp_path / "r.json")


def test_a_report_that_an_editor_has_saved_again_opens(tmp_path):
    data = json.loads((DATA / "report@1.json").read_text("utf-8"))
    (tmp_path / "r.json").write_text(json.dumps(data, indent=2), "utf-8-sig", newline="\r\n")
    assert cb.load(tmp_path).runs.equals(cb.load(DATA / "report@1.json").runs)


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"'\.json'"):
        cb.compare(small(), cutter()).save(tmp_path / "report.docx")
