import ast
import json
import re

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.facts.grading import outcomes
from compressbench.scenarios import BUILT_IN
from tests.support.squeezing import SUMMARY, Scripted

EVERY = pytest.mark.parametrize("name", BUILT_IN)
LANGUAGES = pytest.mark.parametrize("language", ["en", "zh"])
CONVERSATIONS = ("long_session", "drift", "pending_work", "standing_rule")

DIGESTS = {
    "large_read": ["6920c608ddf7", "074a47119bb3"],
    "multi_file": ["9e8b72630c61", "0c6025d9a643"],
    "long_session": ["3da4756eedba", "ef375b884870"],
    "standing_rule": ["d8a1a8054b03", "c4fec62cada2"],
    "pending_work": ["30ec5f9a26da", "83bcdca16735"],
    "corrected_value": ["129e9d4f1d90", "51cdae66dd43"],
    "long_log": ["5f913dd2eca2", "b5a9eef0fd1c"],
    "large_json": ["e354eaf0af68", "f4112511b010"],
    "many_facts": ["c3a0ff214376", "1f8bde600511"],
    "drift": ["373637a43138", "3aebae1e6e61"],
}


@EVERY
def test_a_seed_gives_the_same_bytes_everywhere(name):
    found = [BUILT_IN[name](language=language).case(1).fingerprint[:12] for language in ("en", "zh")]
    assert found == DIGESTS[name]


@EVERY
@LANGUAGES
def test_the_baseline_knows_everything_and_a_reducer_loses_something(name, language):
    reducer = cb.SlidingWindow(tokens=3000) if name in CONVERSATIONS else cb.HeadTailPruner()
    report = cb.compare(BUILT_IN[name](language=language), reducer, repetitions=2, progress=False)
    coverage = report.runs.groupby("side").fact_coverage.mean()
    assert set(report.runs.status) == {"completed"}
    assert coverage["off"] == 1
    assert coverage["on"] < 1


@EVERY
@LANGUAGES
def test_nothing_can_be_answered_without_the_files_or_history(name, language):
    scenario = BUILT_IN[name](language=language, size=12_000)
    case, other = scenario.case(0), scenario.case(1)
    question = f"{case.system}\n{case.prompts[-1]}"
    assert not case.evidence_in(question)
    assert not any(fact.found_in(question) for fact in case.facts)
    assert not any(
        case.evidence_in(question + "".join(other.files.values())) >= set(f.evidence) for f in case.facts
    )
    assert not set(case.files.values()) & set(other.files.values())


@pytest.mark.parametrize("name", ["pending_work", "corrected_value", "long_log", "large_json", "many_facts"])
def test_repeating_everything_that_was_read_is_not_an_answer(name):
    case = BUILT_IN[name](size=8000).case(0)
    everything = "\n".join([*case.prompts, *case.files.values()])
    candidates = re.findall(r"\b[A-Za-z]+-\d{4,}", everything)
    assert set(outcomes(case.facts, "\n".join(candidates))) <= {"wrong", "unclear"}


@LANGUAGES
@pytest.mark.parametrize("size", [1500, 90_000])
def test_large_read_has_one_value_at_its_head_middle_and_tail(language, size):
    for seed in range(10):
        case = cb.scenarios.large_read(language=language, size=size).case(seed)
        [(path, text)] = case.files.items()
        head, middle, tail = (text.index(fact.value) / len(text) for fact in case.facts)
        assert path in case.prompts[0]
        assert abs(len(text.encode()) - size) < 200
        assert re.findall(r"[A-Z]+-\d+", text) == [fact.value for fact in case.facts]
        assert head < 0.15 < 0.35 < middle < 0.75 < 0.95 < tail


@LANGUAGES
@pytest.mark.parametrize(("size", "seed"), [(192_000, 0), (12_000, 1), (12_000, 2), (30_000, 3)])
def test_multi_files_answers_are_true_of_its_code(language, size, seed):
    case = cb.scenarios.multi_file(language=language, size=size).case(seed)
    total, highest, longest = case.facts
    versions = [re.search(r'__version__ = "(.+)"', text)[1] for text in case.files.values()]
    assert len(case.files) == 12
    assert int(total.value) == sum(text.count("TODO") for text in case.files.values())
    assert highest.value == max(versions, key=lambda version: list(map(int, version.split("."))))
    for measure in (len, lambda text: text.count("\n")):
        assert f"src/{longest.value}" == max(case.files, key=lambda path: measure(case.files[path]))
    for text in case.files.values():
        functions = [node.name for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
        assert len(set(functions)) == len(functions)
        assert not total.found_in(text)


@LANGUAGES
def test_what_decides_multi_file_lies_mid_file(language):
    report = cb.compare(cb.scenarios.multi_file(language=language), cb.LineReducer(), progress=False)
    assert list(report.runs.fact_coverage) == [1, 0]
    assert report.facts.depth.between(0.4, 0.8).all()


def test_the_decisive_log_line_and_the_record_are_true_and_unique():
    for seed in range(5):
        case = cb.scenarios.long_log(size=5000).case(seed)
        [line] = [line for line in case.files["worker.log"].splitlines() if "dropped" in line]
        assert case.facts[0].found_in(line)
        case = cb.scenarios.large_json(size=5000).case(seed)
        asked = int(re.search(r"order (\d+)", case.prompts[0])[1])
        orders = json.loads(case.files["orders.json"])
        assert [order["tracking"] for order in orders if order["order"] == asked] == [case.facts[0].value]


def test_tickets_and_corrections_are_true():
    for seed in range(5):
        case = cb.scenarios.pending_work(size=2000).case(seed)
        finished = re.findall(r"Ticket (\S+) is finished", "\n".join(case.prompts))
        assert [fact.value in finished for fact in case.facts] == [f.kind == "finished" for f in case.facts]
        case = cb.scenarios.corrected_value(size=3000).case(seed)
        for fact in case.facts:
            stated = rf"production access key of the {fact.name} service (?:is|has been changed to) (\S+)\."
            assert re.findall(stated, case.files["handbook.md"])[-1] == fact.value


def test_many_facts_covers_every_depth():
    case = cb.scenarios.many_facts().case(0)
    text = case.files["handbook.md"]
    assert {int(text.index(fact.value) / len(text) * 10) for fact in case.facts} == set(range(10))


@pytest.mark.parametrize("name", ["long_session", "drift"])
def test_early_facts_are_only_in_the_history_and_meet_five_squeezes(name):
    scenario = BUILT_IN[name]()
    case = scenario.case(0)
    assert not any(map(case.evidence_in, case.files.values()))

    def coverage(summarize):
        squeeze = cb.Squeeze(summarizer=Scripted(summarize), budget_tokens=4000)
        report = cb.compare(scenario, squeeze, progress=False)
        assert report.facts.compactions.max() >= 5
        return report.runs.fact_coverage.iloc[1]

    def quoting(pattern):
        return lambda span: "\n".join([*dict.fromkeys(re.findall(pattern, span)), SUMMARY])

    assert coverage(quoting(r"\w+ recovery key is \S+|for \w+: TASK\S+ and \S+|TASK\S+ is finished")) == 1
    assert coverage(quoting(r"[A-Z]+-\d+")) < 0.5
    assert coverage(SUMMARY) < 0.5


def test_names_tell_variants_apart():
    assert cb.scenarios.large_read().name == "large_read"
    assert cb.scenarios.large_read(language="zh", size=1500).name == "large_read-zh-1500"
    assert all(s.built_in and s.varies and s.name.endswith("-zh") for s in cb.scenarios.suite(language="zh"))


@pytest.mark.parametrize("bad", [{"language": "fr"}, {"size": 10}, {"size": 1.5}, {"size": 10**9}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        cb.scenarios.large_read(**bad)
