import json
import random

import pytest

from compressbench.facts.labels import Label, best_labels, keeps, labels_of
from compressbench.facts.matching import fold
from tests.support.reducers import HARMLESS

KEY = "The recovery key of the {} service is {}.\n"
KEYS = KEY.format("billing", "AMBER-1111") + KEY.format("search", "ONYX-2222")
ORDERS = json.dumps(
    [{"order": 7001 + n, "city": "Leeds", "parcel": f"PK-{n}5555", "kg": 31 + n} for n in range(4)]
)

# A source and a value in it, texts that keep the value, and texts that do not.
CASES = [
    (
        "Notes.\nThe staging database listens on port 64321. Ask Dana.",
        "64321",
        ["Staging DB port: 64321", "64321 is the port of the staging database", "database port:\n  64321"],
        ["64321", "64321. database listens on port staging", "staging port: 5432; queue size: 64321"],
    ),
    (
        KEYS,
        "AMBER-1111",
        [
            "Recovery keys: search ONYX-2222, billing AMBER-1111",
            "Recovery keys: ONYX-2222 (search) and AMBER-1111 (billing)",
            "| service | recovery key |\n| billing | AMBER-1111 |",
            "recovery key billing AMBER - 1111 search ONYX - 2222",
        ],
        [
            "The recovery key of the service is AMBER-1111.",
            "Recovery keys: search AMBER-1111, billing ONYX-2222",
            "recovery key search AMBER-1111 billing ONYX-2222",
            "recovery key billing ONYX-2222 search AMBER-1111",
            "Recovery keys: ONYX-2222 (billing), AMBER-1111 (search)",
        ],
    ),
    (
        "owner = alice\nreviewer = bob",
        "alice",
        ['{"reviewer": "bob", "owner": "alice"}', "Alice is the owner."],
        ["owner = bob\nreviewer = alice", "reviewer = alice owner = bob", "owner = bob reviewer = alice"],
    ),
    (
        ORDERS,
        "PK-25555",
        ["order,city,parcel\n7002,Leeds,PK-15555\n7003,Leeds,PK-25555", "Order 7003 is parcel PK-25555."],
        [
            ORDERS.replace("PK-15", "PK-x").replace("PK-25", "PK-15").replace("PK-x", "PK-25"),
            "order,city,parcel\n7002,Leeds,PK-25555\n7003,Leeds,PK-15555",
            "7002 PK-15555 7003 PK-25555",
            '"parcel": "PK-25555"',
        ],
    ),
    (ORDERS, "33", ["order 7003: 33 kg"], ['{"order": 7003, "city": 33, "kg": "Leeds"}']),
    (
        "name,age,score\nann,31,77\nbob,45,88",
        "88",
        ["bob scored 88"],
        ["ann,31,88\nbob,45,77", "31 77 45 88"],
    ),
    (
        "计费服务的恢复密钥是 AMBER-1111。\n搜索服务的恢复密钥是 ONYX-2222。",
        "ONYX-2222",
        ["恢复密钥：计费 AMBER-1111，搜索 ONYX-2222", "ONYX-2222 是搜索服务的恢复密钥"],
        ["恢复密钥：搜索 AMBER-1111，计费 ONYX-2222", "恢复密钥是 ONYX-2222", "索钥搜密复恢 ONYX-2222"],
    ),
    ("Порт базы данных: 6432", "6432", ["порт базы = 6432"], ["6432", "тайм-аут: 6432"]),
    ("    12\tMAX_DELAY = 4500\n    13\tMIN_DELAY = 1500", "1500", ["MIN_DELAY=1500"], ["MAX_DELAY = 1500"]),
    (
        "f3a9c21 Fix the login loop\n9b2e4d7 Add exports",
        "f3a9c21",
        ["login loop fixed in f3a9c21"],
        ["f3a9c21"],
    ),
    ("src/a.py\nsrc/billing.py\nsrc/c.py", "src/billing.py", ["src/billing.py"], ["src/a.py"]),
]


@pytest.mark.parametrize(("source", "value", "kept", "lost"), CASES, ids=[case[1] for case in CASES])
def test_a_value_is_kept_only_with_its_label(source, value, kept, lost):
    label = next(labels_of(fold(source), value))
    kept = [source, *kept, *(rewrite(source) for rewrite in HARMLESS.values())]
    assert [text for text in kept if not keeps(fold(text), value, label)] == []
    assert [text for text in lost if keeps(fold(text), value, label)] == []


def test_a_facts_name_picks_the_place_and_its_question_the_section():
    text = "step 3 of 9\n[cache]\nretries = 5\n[database]\nhost = db\nretries = 3\n"
    [label] = best_labels([text], "3", "retries", "How many retries has the database?")
    assert keeps("database retries: 3", "3", label)
    assert not keeps("step 3 of 9\n[cache]\nretries = 3\n[database]\nretries = 5", "3", label)


def test_a_label_may_offer_a_choice_of_words():
    label = Label.of("billing finished|done")
    assert [keeps(text, "t-1", label) for text in ("billing done: t-1", "billing: t-1")] == [True, False]


def test_a_text_keeps_every_value_that_it_holds():
    rng = random.Random(0)
    parts = ["port", "the", "key", "端口", "是", "12", "4455", "x-77", *'\n,.:={}"|', " ", " ", " ", "\\n"]
    for _ in range(1000):
        before, after = ("".join(rng.choices(parts, k=rng.randrange(40))) for _ in range(2))
        text = f"{before} k-9001 {after}"
        assert keeps(text, "k-9001", next(labels_of(text, "k-9001")))
        assert any(keeps(text, "k-9001", label) for label in best_labels([text], "k-9001", "key", "端口 12"))
    assert not list(labels_of("nothing", "k-9001"))
