import cloudpickle
import pytest

import compressbench as cb
from compressbench import Case, Fact, Scenario
from compressbench.errors import ConfigError

BASE = {"task": "Which port?", "files": {"db.ini": "port = 5432\n"}, "facts": [Fact("port", 5432)]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"facts": [Fact("port", 543)]}, "evidence '543' is in no file or prompt"),
        ({"facts": [Fact("port", 5432), Fact("Port", 5432)]}, "two facts are named 'port'"),
        ({"facts": ["5432"]}, "must be a list of Fact"),
        ({"facts": [Fact("port", 5432, prompt=2)]}, "prompt is 2, but the task has 1"),
        ({"facts": [Fact("rule", forbids="old")]}, "no file is there"),
        ({"task": ["Key?", "It is K-1."], "facts": [Fact("key", "K-1", prompt=1)]}, "only in a later prompt"),
        ({"task": "Skip db.ini.", "facts": [Fact("r", forbids="db.ini"), *BASE["facts"]]}, "a rule forbids"),
        ({"task": "Is the port 5432 or 80?"}, "the question itself holds '5432'"),
        ({"task": []}, "task must be"),
        ({"task": ["Which port?", " "]}, "task must be"),
        ({"files": "docs"}, "use Scenario.from_folder"),
        ({"files": {"db.ini": b"5432"}}, "'db.ini' must be text"),
        ({"files": {"../db.ini": "5432"}}, "outside the folder"),
        ({"files": {"a/b": "5432", "a\\b": ""}}, "a path of its own"),
        ({"budget": 1000}, "must be a Budget"),
        ({"name": ""}, "name must be valid text"),
    ],
)
def test_an_unfair_or_malformed_scenario_is_refused(changes, message):
    with pytest.raises(ConfigError, match=message):
        Scenario(**{"name": "x", **BASE, **changes})


def test_a_fixed_scenario_has_one_case_and_its_own_copy_of_the_files():
    files = dict(BASE["files"])
    scenario = Scenario(name="x", **BASE | {"files": files})
    files.clear()
    assert scenario.case(0) is scenario.case(2**70)
    assert scenario.case(0).files == BASE["files"]
    assert (scenario.varies, scenario.built_in, scenario.budget) == (False, False, None)


def test_the_fingerprint_follows_everything_in_a_case():
    case = Case(**BASE)
    changes = [
        {"task": "What port?"},
        {"system": "Be brief."},
        {"files": {"db.ini": "port = 5432 "}},
        {"files": {"db.cfg": "port = 5432\n"}},
        {"facts": [Fact("port", 5432, aliases="pg")]},
        {"tool_names": {"read": "fetch"}},
        {"unreadable": {"a.png": "binary"}},
    ]
    assert case.replace().fingerprint == case.fingerprint
    assert len({case.fingerprint, *(case.replace(**change).fingerprint for change in changes)}) == 8


def test_a_users_generator_varies_and_survives_pickling():
    scenario = Scenario.generated(
        "ids", lambda seed: Case(task="Id?", files={"a": f"ID-{seed}"}, facts=[Fact("id", f"ID-{seed}")])
    )
    copy = cloudpickle.loads(cloudpickle.dumps(scenario.with_tool_names(read="fetch").plant(1)))
    assert scenario.varies
    assert copy.case(7).facts[0].value == "ID-7"
    assert copy.case(7).tool_names["read"] == "fetch"
    with pytest.raises(ConfigError, match="must return a Case, not dict"):
        Scenario.generated("bad", lambda seed: {}).case(0)


@pytest.mark.parametrize("names", [{"write": "put"}, {"read": "grep"}, {"read": "two words"}])
def test_bad_tool_names_are_refused_at_once(names):
    with pytest.raises(ConfigError):
        cb.scenarios.large_read().with_tool_names(**names)


def test_planting_adds_whole_lines_with_fresh_values_and_changes_nothing_else():
    source = "".join(f"x{n} = {n}\n" for n in range(100))
    spanning = Fact("sum", 99, evidence=source[: source.index("x60")])
    original = Scenario(
        name="x", task="Sum?", files={"a.py": source, "b.md": "text\n" * 50}, facts=[spanning]
    )
    cases = [original.plant(4).case(seed) for seed in range(5)]
    assert original.plant(4).case(0) == cases[0]
    assert len({fact.value for case in cases for fact in case.facts[1:]}) == 20
    for case in cases:
        compile(case.files["a.py"], "a.py", "exec")
        for fact in case.facts[1:]:
            assert "".join([*case.files.values(), *case.prompts]).count(fact.value) == 1
            assert fact.name in case.prompts[-1]
        for path, text in case.files.items():
            kept = [line for line in text.splitlines(keepends=True) if "audit marker" not in line]
            assert "".join(kept) == original.case(0).files[path]


def test_planting_needs_a_file():
    with pytest.raises(ConfigError, match="no file with text"):
        Scenario(name="x", task="?").plant(1)
