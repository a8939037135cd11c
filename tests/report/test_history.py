import pytest

import compressbench as cb
from compressbench.errors import ConfigError, FileError
from tests.support.server import ModelServer
from tests.support.studies import LOGS, SHORT_LOGS, assert_same_frames, cutter, small, turn


def pairs(report):
    summary = report.summary().query("metric == 'token_savings'")
    return {(row.scenario, row.side): row.pairs for row in summary.itertuples()}


def fixed(*facts):
    return cb.Scenario(
        name="fixed", task="Which codes?", files={"a.txt": "AB-1\nCD-2\n" + "x " * 999}, facts=facts
    )


def test_new_seeds_add_up_and_one_seed_counts_once():
    three, five, other = (
        cb.compare(small(), cutter(), repetitions=n, seed=s) for n, s in [(3, 0), (5, 0), (4, 1)]
    )
    assert_same_frames(cb.combine(three, five, three), five)
    both = cb.combine([five, other])
    assert list(pairs(both).values()) == [9]
    assert both.runs["repetition"].unique().tolist() == list(range(9))


def test_a_side_is_known_by_its_reducer_and_not_its_name():
    reports = [
        cb.compare(small(), cutter(), repetitions=2),
        cb.compare(small(), cb.HeadTailPruner(threshold=999), repetitions=3),
        cb.compare(small(), [cb.Side("plain"), cb.Side("cut", cutter())], repetitions=4, seed=1),
    ]
    sides = {side: count for (_, side), count in pairs(cb.combine(reports)).items()}
    assert sides == {"LineReducer(limit=1000)": 6, "HeadTailPruner(threshold=999)": 3}


def test_unlike_settings_are_never_pooled():
    changes = [
        {},
        {"model": "ideal:refetch"},
        {"estimator": cb.CharEstimator()},
        {"budget": cb.Budget(turns=9)},
    ]
    reports = [cb.compare(small(), cutter(), seed=seed, **change) for seed, change in enumerate(changes)]
    namesake = cb.Scenario.generated(small().name, cb.scenarios.large_read(size=5000).case)
    found = pairs(cb.combine(*reports, cb.compare(namesake, cutter(), seed=9)))
    assert list(found.values()) == [1] * 5
    assert "ideal reader (refetch)" in list(found)[1][0]


def test_a_real_model_on_a_fixed_scenario_gives_a_new_pair_each_time_it_runs():
    with ModelServer() as server:
        one, two = (cb.compare(fixed(cb.Fact("a", "AB-1")), cutter(), model=server.model()) for _ in range(2))
    assert pairs(cb.combine(one, two, one)) == {("fixed", "on"): 2}


def test_a_log_counts_once():
    report = cb.replay(SHORT_LOGS, cb.LineReducer())
    assert_same_frames(cb.combine(report, cb.replay(SHORT_LOGS, cb.LineReducer())), report)


def test_a_folder_gives_its_reports_and_stores_with_each_run_once(tmp_path):
    with pytest.raises(FileError, match="holds no saved report"):
        cb.load(tmp_path)
    cb.compare(small(), cutter(), repetitions=2, store=tmp_path / "store").save(
        tmp_path / "a" / "report.json"
    )
    cb.compare(small(), cutter(), repetitions=3, seed=1).save(tmp_path / "b.json")
    (tmp_path / "other.json").write_text("{}", "utf-8")
    assert list(pairs(cb.load(tmp_path)).values()) == [5]


def test_saved_answers_are_scored_again_with_no_model(tmp_path):
    with ModelServer(lambda _: "first: AB-1\nsecond: see dee two") as server:
        wrong = fixed(cb.Fact("first", "CD-2"), cb.Fact("second", "CD-2"))
        saved = cb.compare(wrong, cutter(), model=server.model()).save(tmp_path / "r.json")
    report, first = cb.load(saved), cb.Fact("first", "AB-1")
    right = fixed(first, cb.Fact("second", "CD-2", aliases=["see dee two"]))
    coverage = [r.runs["fact_coverage"][0] for r in (report, report.rescore([first]), report.rescore(right))]
    assert coverage == [0, 0.5, 1]
    assert len(pairs(cb.combine(report, report.rescore(right)))) == 2


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("sales: 48\nshops: 7", ["correct", "correct"]),
        ("There are 7 shops.\n\nsales: 48", ["correct", "unclear"]),
        ("sales: 48 million", ["correct", "missing"]),
    ],
)
def test_listed_facts_are_scored_as_the_run_with_its_files_would(answer, expected, tmp_path):
    facts, files = [cb.Fact("sales", 48), cb.Fact("shops", 7)], {"a.txt": "In millions\nsales: 48\nshops: 7"}
    scenario = cb.Scenario(name="sales", task="What were the sales?", files=files, facts=facts[:1])
    with ModelServer(lambda _: answer) as server:
        report = cb.load(cb.compare(scenario, cutter(), model=server.model()).save(tmp_path / "r.json"))
    assert report.facts["outcome"].tolist() == expected[:1] * 2
    assert report.rescore(facts).facts["outcome"].tolist() == expected * 2


@pytest.mark.parametrize("name", cb.scenarios.BUILT_IN)
def test_scoring_again_with_the_same_facts_changes_nothing(name):
    scenario = cb.scenarios.BUILT_IN[name]()
    report = cb.compare(scenario, cb.SlidingWindow(tokens=2000) | cutter(), repetitions=2)
    assert_same_frames(report.rescore(scenario), report)


def test_one_value_cannot_correct_a_fact_that_each_seed_draws_anew():
    report = cb.compare(small(), cutter(), repetitions=2)
    with pytest.raises(ConfigError, match="pass the corrected Scenario"):
        report.rescore([cb.Fact(report.facts["fact"][0], "X-1")])


def test_a_session_is_known_by_its_content_and_its_longest_version_counts(tmp_path):
    lines = (LOGS / "slow-stock-query.jsonl").read_text("utf-8").split("\n")
    (tmp_path / "stub.jsonl").write_text("\n".join(lines[:9]), "utf-8")
    stub, whole = (cb.replay(log, cutter()) for log in (tmp_path, LOGS / "slow-stock-query.jsonl"))
    assert_same_frames(cb.combine(stub, whole, stub), whole)


def test_rollouts_of_one_task_stay_apart():
    def rollout(size):
        return cb.Session.from_messages(
            [cb.Message("user", "go"), *turn("x " * size), cb.Message("assistant")]
        )

    report = cb.replay([rollout(900), rollout(900), rollout(2000)], cutter())
    assert_same_frames(cb.combine(report, report), report)


def test_a_users_reducer_is_pooled_only_by_its_version():
    def studies(limits, version):
        reducers = [cb.Reducer.from_text(lambda text, n=n: text[:n], version=version) for n in limits]
        return [
            cb.compare(small(), reducer, repetitions=2, seed=seed) for seed, reducer in enumerate(reducers)
        ]

    assert list(pairs(cb.combine(studies([500, 80_000], None))).values()) == [2, 2]
    assert list(pairs(cb.combine(studies([500, 500], "v1"))).values()) == [4]


def test_a_users_reducer_that_was_resumed_counts_once():
    cut = cb.Reducer.from_text(lambda text: text[:500])
    three, five = (cb.compare(small(), cut, repetitions=n) for n in (3, 5))
    assert_same_frames(cb.combine(three, five, five), five)
