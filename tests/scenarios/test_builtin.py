import ast
import json
import re

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.facts.grading import outcomes
from compressbench.facts.record import PARTS, part_of
from compressbench.scenarios import BUILT_IN, TESTED_BY
from tests.support.server import ModelServer
from tests.support.squeezing import SUMMARY, Scripted

EVERY = pytest.mark.parametrize("name", BUILT_IN)
LANGUAGES = pytest.mark.parametrize("language", ["en", "zh"])
CONVERSATIONS = ("long_session", "drift", "pending_work", "standing_rule", "own_words")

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
    "plain_words": ["64672de75aac", "1701d0c76914"],
    "drift": ["373637a43138", "3aebae1e6e61"],
    "many_reads": ["f5655b49a2f0", "f417bf30099b"],
    "own_words": ["db271e63353c", "7898daccb410"],
    "system_prompt": ["f53d1f2e8925", "562bb7b2403b"],
}


class Blank(cb.Reducer):
    """Blanks these of a part's messages, but never the prompt that is being answered."""

    def __init__(self, part, which=slice(None)):
        self.part, self._which = part, which

    def reduce(self, context):
        messages = list(context.messages)
        asked = max(at for at, message in enumerate(messages) if message.is_prompt)
        places = [at for at, message in enumerate(messages) if part_of(message) == self.part and at != asked]
        for at in places[self._which]:
            messages[at] = messages[at].with_text(".")
        return messages


@LANGUAGES
@pytest.mark.parametrize("part", PARTS)
def test_each_part_has_a_scenario_whose_facts_go_with_that_part_and_no_other(part, language):
    [scenario] = [s for s in cb.scenarios.suite(language=language) if s.name.startswith(TESTED_BY[part])]
    report = cb.compare(scenario, {one: Blank(one) for one in PARTS}, repetitions=2)
    coverage = report.runs.groupby("side").fact_coverage.mean()
    assert dict(coverage) == {"off": 1, **{one: float(one != part) for one in PARTS}}
    assert {fact.part for run in report.sections[0].runs for fact in run.facts} == {part}


@LANGUAGES
def test_many_reads_has_values_in_old_results_and_in_the_newest(language):
    sides = {"old": Blank("results", slice(-1)), "newest": Blank("results", slice(8, None))}
    sides |= {"cut": cb.HeadTailPruner(threshold=2000), "mask": cb.MaskOldResults(keep=3)}
    report = cb.compare(cb.scenarios.many_reads(language=language), sides, repetitions=2)
    coverage = report.runs.groupby("side").fact_coverage.mean()
    assert list(coverage[["old", "newest", "mask"]]) == [2 / 16, 14 / 16, 6 / 16]
    assert coverage["cut"] < 0.9


def namer(body):
    """A model that makes up its own names, and later reports those that it can still see."""
    texts = [message.get("content") or "" for message in body["messages"]]
    if made := re.search(r"for the (\w+) project", texts[-1]):
        return f"Gladly: **{made[1].upper()}X-{len(texts):04}**"
    seen = re.findall(r"(\w+)X-(\d+)", "\n".join(texts))
    return "\n".join(f"{word.lower()} code name: {word}X-{number}" for word, number in seen) or "Fine."


def test_own_words_are_the_names_that_the_model_itself_made_up():
    scenario = cb.scenarios.own_words(size=2000)
    with ModelServer(namer) as server:
        report = cb.compare(scenario, Blank("agent", slice(4)), model=server.model(), repetitions=1)
    off, on = (report.facts[report.facts.side == side] for side in ("off", "on"))
    assert off.value.str.contains("X-00").all()
    assert list(off.fate) == ["kept"] * 5
    assert list(on.fate) == ["removed"] * 2 + ["kept"] * 3
    assert list(on.outcome) == ["missing"] * 2 + ["correct"] * 3
    assert report.rescore(scenario).facts.equals(report.facts)


@EVERY
def test_a_seed_gives_the_same_bytes_everywhere(name):
    found = [BUILT_IN[name](language=language).case(1).fingerprint[:12] for language in ("en", "zh")]
    assert found == DIGESTS[name]


@EVERY
@LANGUAGES
def test_the_baseline_knows_everything_and_a_reducer_loses_something(name, language):
    reducer = cb.SlidingWindow(tokens=3000) if name in CONVERSATIONS else cb.HeadTailPruner(threshold=2000)
    if name == "system_prompt":
        reducer = Blank("system")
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
    question = case.prompts[-1] if name == "system_prompt" else f"{case.system}\n{case.prompts[-1]}"
    assert not case.evidence_in(question)
    assert not any(fact.found_in(question) for fact in case.facts)
    elsewhere = case.evidence_in(question + "".join(other.files.values()))
    assert not any(elsewhere.issuperset(case.evidence(fact)) for fact in case.facts)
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


def test_the_negation_of_plain_words_is_true():
    for seed in range(5):
        case = cb.scenarios.plain_words(size=2000).case(seed)
        text = "".join(case.files.values())
        assert re.findall(r"Do not use the spare cluster (\S+)\.", text) == [case.facts[0].value]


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
