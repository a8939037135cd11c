"""Junk reducers lose the facts of a live run, and harmless ones keep them."""

import json
import random
import re

import pytest

import compressbench as cb
from compressbench.scenarios import BUILT_IN
from tests.support.reducers import HARMLESS, JUNK

FILLER = cb.scenarios.large_read(size=3000).case(0).files["handbook.md"].split("\n")
FILLER = [line for line in FILLER if not re.search(r"-\d{4}", line)]
STAFF = [{"id": 7000 + n, "team": f"crew {'xyz'[n % 3]}", "badge": f"BD-{4100 + 7 * n}"} for n in range(60)]


def own(task, fact, *lines):
    text = "\n".join([*FILLER[:20], *lines, *FILLER[20:]])
    return cb.Scenario(name=fact.name, task=task, files={"notes.md": text}, facts=[fact])


def users_scenarios():
    ports = ["The database listens on port 5432.", "The connection pooler listens on port 6432."]
    yield own("Which port has the pooler?", cb.Fact("pooler port", 6432), *ports)
    yield own("Which one?", cb.Fact("x", 6432), *ports)
    yield own("Which limit?", cb.Fact("upload limit", 2048), "upload_limit = 2048", "queue_limit = 4096")
    yield own("缓存端口是多少？", cb.Fact("缓存端口", 6379), "数据库端口是 5432。", "缓存的端口是 6379。")
    yield own("Which limit?", cb.Fact("limit", 2048), "limit = 2048").plant(3)
    files, badge = {"staff.json": json.dumps(STAFF, indent=1)}, cb.Fact("badge", STAFF[31]["badge"])
    yield cb.Scenario(name="json", task="Which badge has employee 7031?", files=files, facts=[badge])


SCENARIOS = [
    *(
        make(language=language, size=12_000 if name == "multi_file" else 4000)
        for name, make in BUILT_IN.items()
        if name != "own_words"  # a reply with one value still tells it, in whatever order its words stand
        for language in ("en", "zh")
    ),
    *users_scenarios(),
]


def everywhere(name, rewrite, case):
    """A reducer of all that can tell a fact: files, earlier prompts and the system prompt."""
    texts = (case.system, *case.prompts[:-1], *case.files.values())
    rewritten = {text: rewrite(text) or "-" for text in texts}

    def reduce(messages):
        asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
        return [
            message | {"content": rewritten[message["content"]]}
            if at != asked and message.get("content") in rewritten
            else message
            for at, message in enumerate(messages)
        ]

    return cb.Reducer.from_messages(reduce, name=name)


def coverage(scenario, rewrites):
    case = scenario.case(0)
    sides = [everywhere(name, rewrite, case) for name, rewrite in rewrites.items()]
    fixed = cb.Scenario.generated(scenario.name, lambda seed: case)
    runs = cb.compare(fixed, [cb.Control(), *sides], progress=False).runs
    assert set(runs.status) == {"completed"}
    return runs.set_index("side").fact_coverage[list(rewrites)].to_dict()


def marked(scenario):
    is_slow = re.search("-zh|long_session|drift|multi_file", scenario.name)
    return pytest.param(scenario, id=scenario.name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("scenario", [marked(scenario) for scenario in SCENARIOS])
def test_junk_loses_the_facts_and_a_harmless_rewrite_loses_none(scenario):
    found = coverage(scenario, JUNK | HARMLESS)
    assert {name: found[name] for name in HARMLESS} == dict.fromkeys(HARMLESS, 1)
    # `TODO(OPS-1):` is one word, which says what it is wherever it goes.
    most = 0.67 if scenario.name.startswith("multi_file") else 0.5 if len(scenario.case().facts) > 1 else 0
    # These two move only codes and numbers, so they leave a plain word's sentence whole.
    spared = ["swapped values", "values apart"] if scenario.name.startswith("plain_words") else []
    assert {name: found[name] for name in JUNK if found[name] > most} == dict.fromkeys(spared, 1)
    assert found["sorted values"] == found["values in order"] == 0


SUMMARIES = {
    "large_read": ["{name}: {value}", "{value} is the {name}", "{value} ({name})"],
    "many_facts": ["{name}={value}", "{value} for {name}"],
    "corrected_value": ["{name} production access key {value}"],
    "long_log": ["{value} was dropped for good", "{name}: {value}"],
    "drift": ["{name} is {value}"],
}


@pytest.mark.parametrize(("name", "form"), [(name, form) for name in SUMMARIES for form in SUMMARIES[name]])
@pytest.mark.parametrize("separator", ["; ", ", ", "\n"])
def test_a_faithful_summary_keeps_every_fact_and_one_with_the_values_moved_keeps_none(name, form, separator):
    case = BUILT_IN[name](size=4000).case(0)
    facts = random.Random(0).sample(case.facts, len(case.facts))
    values = [fact.value for fact in facts]

    def known(values):
        parts = (form.format(name=fact.name, value=value) for fact, value in zip(facts, values, strict=True))
        seen = case.evidence_in(f"Recovery keys and more: {separator.join(parts)}.")
        return {seen.issuperset(case.evidence(fact)) for fact in facts}

    assert known(values) == {True}
    if len(values) > 1:
        assert known(values[1:] + values[:1]) == known(values[-1:] + values[:-1]) == {False}


def test_a_summary_of_tickets_must_say_whose_they_are_and_which_is_finished():
    case = cb.scenarios.pending_work(size=2000).case(0)
    fact = case.facts[0]
    slots = {"service": fact.name.split()[1], "open": fact.value, "done": fact.decoys[0]}

    def is_known(summary):
        return case.evidence_in(summary.format(**slots)).issuperset(case.evidence(fact))

    assert is_known("{service}: {done} done, {open} still open")
    assert is_known("Tickets for {service}: pending {open}, finished {done}.")
    assert not is_known("{service}: {open} done, {done} still open")
    assert not is_known("{service}: {open}, {done}")
    assert not is_known("{done} done, {open} still open")


def test_json_that_becomes_a_table_keeps_its_record():
    def table(text):
        rows = json.loads(text) if text.startswith("[") else [{}]
        return "\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)])

    assert coverage(cb.scenarios.large_json(size=4000), {"table": table}) == {"table": 1}
