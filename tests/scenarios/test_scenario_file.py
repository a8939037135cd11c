import json
import shutil
from pathlib import Path

import pytest

import compressbench as cb

EXAMPLES = Path(__file__).parents[2] / "fixtures" / "scenarios"
TASK = 'task = "Which one?"\n'
FACT = '[[facts]]\nname = "x"\nvalue = 5\n'


def load(folder, text):
    (folder / "scenario.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cb.Scenario.from_file(folder / "scenario.toml")


@pytest.mark.parametrize("name", ["runbook", "交接"])
def test_the_examples_run(name):
    report = cb.compare(cb.Scenario.from_file(EXAMPLES / name), cb.LineReducer(), progress=False)
    assert list(report.runs.fact_coverage) == [1, 1]


def test_a_package_of_the_standard_library_runs_from_a_scenario_file(tmp_path):
    scenario = load(
        tmp_path,
        f"""
        task = "Which exception does a bad document raise, and which helper writes a list?"
        folder = '{Path(json.__file__).parent}'
        facts = [
            {{ name = "exception", value = "JSONDecodeError", evidence = "class JSONDecodeError" }},
            {{ name = "helper", value = "_iterencode_list", evidence = "def _iterencode_list" }},
        ]
        """,
    )
    report = cb.compare(scenario, cb.HeadTailPruner(), progress=False)
    assert list(report.runs.status) == ["completed", "completed"]
    assert list(report.facts.fate) == ["kept", "kept", "kept", "removed"]
    assert not scenario.case(0).unreadable


def test_files_saved_on_windows_give_the_same_case(tmp_path):
    copy = shutil.copytree(EXAMPLES / "runbook", tmp_path / "我的 runbook")
    for file in filter(Path.is_file, copy.rglob("*")):
        file.write_text(file.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    assert cb.Scenario.from_file(copy).case(0) == cb.Scenario.from_file(EXAMPLES / "runbook").case(0)


@pytest.mark.parametrize("typed", ["5432", "3.10", "-0.50", "1e3", "2025-03-01"])
def test_a_value_without_quotes_keeps_its_spelling(tmp_path, typed):
    text = f'{TASK}files.a = "{typed}"\n[[facts]]\nname = "x"\nvalue = {typed}'
    assert load(tmp_path, text).case(0).facts[0].value == typed


def test_every_setting_is_read_and_the_answers_are_not_shown_to_the_model(tmp_path):
    for name in ("a.txt", ".b", "c.lock"):
        (tmp_path / name).write_text("5", encoding="utf-8")
    top = 'name = "n"\nsystem = "s"\nfolder = "."\nhidden = true\nexclude = "*.lock"\nplant = 2\n'
    tables = '[budget]\nturns = 9\nseconds = 1.5\n[tool_names]\nread = "fetch"\n'
    scenario = load(tmp_path, TASK + top + FACT + tables)
    case = scenario.case(0)
    assert (scenario.name, scenario.varies, scenario.budget) == ("n", True, cb.Budget(turns=9, seconds=1.5))
    assert (list(case.files), len(case.facts)) == ([".b", "a.txt"], 3)
    assert (case.system, case.tool_names["read"]) == ("s", "fetch")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('taks = "x"', "unknown key 'taks'; did you mean 'task'"),
        (TASK + FACT + "alias = []", "unknown key 'alias' in fact 1; did you mean 'aliases'"),
        (FACT + TASK, "'task' in fact 1; move it above the first table"),
        (TASK + FACT + "[budget]\nturn = 3", "did you mean 'turns'"),
        (TASK + FACT + "[budget]\nturns = 0", "turns must be a whole number"),
        (TASK + FACT + '[files]\na.txt = "5"', 'in quotes: "a.txt"'),
        (TASK + FACT, "in no file or prompt"),
        (TASK + '[facts]\nname = "x"', "facts must be a list"),
        (TASK + "[[facts]]\nvalue = 5", "fact 1 has no name"),
        (TASK + 'folder = "nowhere"\n' + FACT, "nowhere is not a folder"),
        (TASK + 'folder = "docs\\new"\n' + FACT, "Windows path"),
        (TASK, "nothing to score"),
        (FACT, "task is missing"),
        ("task = “curly”", "not valid TOML.*line 1"),
        pytest.param("task = " + "[" * 5000, "nested too deeply", id="nested"),
        ('task = "端口"'.encode("gbk"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(cb.CompressbenchError, match=f"scenario.toml.*{message}"):
        load(tmp_path, text)
