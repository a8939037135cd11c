import random
import tomllib
from pathlib import Path

import pytest

from compressbench import Case, Fact
from compressbench.facts.answers import line_diff, similarity
from compressbench.facts.grading import needs_restating, outcomes

PORT = Fact("port", 5432)
ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))
KEYS = [Fact("billing", "AMBER-1111"), Fact("search", "ONYX-2222"), Fact("ledger", "SLATE-3333")]


def outcome(fact, answer, restated=""):
    return outcomes([fact], answer, restated=restated)[0]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("5432", "correct"),
        ("**5,432**.", "correct"),
        ("I read db.ini.\n\n- **Port:** `5432`", "correct"),
        ('```json\n{"port": 5432, "host": "db"}\n```', "correct"),
        ("<think>port: 80</think>port: 5432", "correct"),
        ("The port is 5433.", "wrong"),
        ("5433", "wrong"),
        ("port: 5433\n", "wrong"),
        ("The default is 5432.\nport: 5433", "wrong"),
        ("", "missing"),
        ("port: unknown", "missing"),
        ("port: ...", "missing"),
        ("<think>port: 5432</think>I could not find it.", "missing"),
        ("没有找到。", "missing"),
    ],
)
def test_the_form_a_bare_value_and_an_answer_without_the_value_need_no_restating(answer, expected):
    assert not needs_restating([PORT], answer)
    assert outcome(PORT, answer) == outcome(PORT, answer, "port: 5432") == expected


@pytest.mark.parametrize(
    "answer",
    [
        "The port is 5432.",
        "There is no doubt the port is 5432.",
        "I would say the port is 5432.",
        "端口无疑是5432。",
        "Der Port ist nicht 5432.",
        "port: 5432 (line 12)",
        "port: 80\nWait, I misread.\nport: 5432",
        "replica:\n  port: 5432",
        '{"replica": {"port": 5432}}',
    ],
)
def test_any_other_answer_is_graded_by_its_restatement(answer):
    assert needs_restating([PORT], answer)
    restatements = ["port: 5432", "port: 5432\nuser: app", "port: 80", "port: unknown", "It is 5432.", ""]
    graded = [outcome(PORT, answer, restated) for restated in restatements]
    assert graded == ["correct", "correct", "wrong", "unclear", "unclear", "unclear"]


@pytest.mark.parametrize(
    "answer",
    [
        "It is false that the port is 5432.",
        "The port is anything other than 5432.",
        "It is not 5432 but 5433.",
        "5432 or 5433",
        "port: 5432?",
        "port: 5431, 5432",
        "port: 80\nport: 5432",
        "port: 5432\nSorry, the right one is 80.",
        "可能是5432",
    ],
)
def test_a_plain_denial_or_doubt_earns_no_credit_even_if_the_restatement_drops_it(answer):
    assert outcome(PORT, answer, "port: 5432") == "unclear"


def test_a_value_described_as_the_files_describe_its_neighbour_earns_no_credit():
    fact, file = Fact("failed job", "job-204"), "finished job-203\nfailed job-204\nskipped job-205"
    answers = ["The job job-204 was skipped.", "The job job-204 failed.", "It was the job job-204."]
    graded = [outcomes([fact], one, "Which job failed?", [file], "failed job: job-204") for one in answers]
    assert graded == [["unclear"], ["correct"], ["correct"]]


def test_labels_in_another_language_earn_credit_only_where_nothing_else_is_in_doubt():
    facts = [Fact("房间", "C117"), Fact("人数", 240)]

    def graded(answer):
        return outcomes(facts, answer, "在哪个房间？有多少人？", restated="房间: C117\n人数: 240")

    assert graded("The room is C117. The hall seats 240.") == ["correct", "correct"]
    assert graded("The locker is C117, and the room is C204.") == ["unclear", "missing"]
    assert graded("The locker is C117. There are not 240 guests.") == ["unclear", "unclear"]


def test_a_word_of_the_name_is_no_denial():
    assert outcome(Fact("not found", 17), "17 pages were not found.", "not found: 17") == "correct"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("AMBER-1111, ONYX-2222 and SLATE-3333", "correct correct correct"),
        ('{"billing": "AMBER-1111", "search": "ONYX-2222", "ledger": null}', "correct correct missing"),
        ("1. billing: AMBER-1111\n2. search: ONYX-9999", "correct wrong missing"),
        ("billing: ONYX-2222\nsearch: AMBER-1111", "wrong wrong missing"),
        ("billing: AMBER-1111, ONYX-2222\nsearch: AMBER-1111, ONYX-2222", "unclear unclear missing"),
        ("ONYX-2222, AMBER-1111, SLATE-3333", "unclear unclear unclear"),
        ("AMBER-1111, then FLINT-4444, then SLATE-3333", "unclear wrong unclear"),
    ],
)
def test_a_value_counts_for_the_fact_that_it_is_given_for(answer, expected):
    assert outcomes(KEYS, answer) == expected.split()


def test_a_decoy_is_a_wrong_answer():
    assert outcome(Fact("owner", "Ada", decoys="Tom"), "It is Tom's.") == "wrong"
    assert outcome(Fact("owner", "Ada", decoys="Tom"), "Nobody is named.") == "missing"


def labelled_answers():
    """Each awkward answer: its facts, question, files and text, and a letter for each fact."""
    for group in ANSWERS["groups"]:
        facts = [Fact(**fact) for fact in group["facts"]]
        for letters, answer in group["answers"]:
            yield facts, group.get("question", ""), [], answer, letters
    for group in ANSWERS["asked"]:
        facts = [Fact(group["name"], group["value"])]
        for answer in group["right"] + group["not_right"]:
            yield facts, group["question"], [group["file"]], answer, "c" if answer in group["right"] else "u"


def misgraded(facts, question, files, answer, letters):
    """The letters of the facts whose credit differs from a careful reader's, after a faithful restatement."""
    given = [(fact, letter in "cC") for fact, letter in zip(facts, letters, strict=True)]
    restated = "\n".join(f"{fact.name}: {fact.value if credit else 'unknown'}" for fact, credit in given)
    graded = zip(outcomes(facts, answer, question, files, restated), letters, strict=True)
    return {letter for found, letter in graded if (found == "correct") != (letter in "cC")}


def test_an_answer_earns_credit_exactly_when_a_careful_reader_gives_it():
    assert [one[3] for one in labelled_answers() if misgraded(*one) - {"C"}] == []


@pytest.mark.xfail(strict=True, reason="the prose reader vetoes a right answer")
@pytest.mark.parametrize("labelled", [one for one in labelled_answers() if "C" in one[4]])
def test_an_indirect_answer_earns_credit(labelled):
    assert not misgraded(*labelled)


@pytest.mark.parametrize(
    ("name", "value", "same", "different"),
    [
        ("total", "1620.40", ["1620.4", "$1,620.400"], ["1620.04", "16204"]),
        ("rate", "0.0003", ["3e-4", "3.0E-04", "3 × 10⁻⁴", "3 x 10^-4"], ["3e-3", "3e4", "3"]),
        ("rate", "1e-5", ["0.00001"], ["1", "1e5"]),
        (
            "rate",
            "3",
            ["three", "三", "3.0"],
            ["3e4", "3 x 10^4", "3k", "十三", "三四", "两到三", "thirty-three"],
        ),
        ("seats", "250", ["two hundred and fifty", "两百五", "二百五十个"], ["二百零五", "two hundred"]),
        ("size", "1300000", ["1.3M", "1.3 million", "130万", "一百三十万"], ["1.3B", "1.3"]),
        ("wait_minutes", "90", ["90 min", "90分钟"], ["90 seconds"]),
        ("wait", "45分钟", ["四十五分钟", "45 minutes"], ["45秒"]),
        ("start", "14:35", ["2:35 PM", "14点35分"], ["2:35 AM"]),
        ("python", "3.10", ["Python 3.10"], ["3.1"]),
        ("node version", "20.50", ["v20.50"], ["20.5"]),
        ("agent", "007", ["007"], ["7", "seven"]),
        ("units", "1250000", ["1 250 000", "1.250.000", "12,50,000", "1.25 mn"], ["11 250 000", "1 250"]),
        ("units", "12", ["12 [1]", "<b>12</b>", "&#49;2"], ["12 500", "minus 12"]),
        ("units", "64000", [r"$\boxed{64{,}000}$", r"\(6.4 \times 10^{4}\)"], [r"$64{,}000{,}000$"]),
        ("wait_seconds", "120", [r"$120\,\mathrm{s}$"], [r"$120\,\text{ms}$"]),
        ("min_temperature", "-18 °C", ["-18℃", "零下18摄氏度", r"$-18^{\circ}C$"], ["18 °C", "-18 °F"]),
        ("day", "March 14, 2025", ["2025-03-14", "14/03/2025", "3/14/2025", "14-Mar-2025"], ["14/04/2025"]),
        ("day", "2025-03-04", ["4 March 2025"], ["03/04/2025", "04/03/2025", "2025-04-03"]),
        ("start", "02:30", ["2.30am", "凌晨两点半"], ["02:30 PM", "下午2:30"]),
        (
            "policy",
            "round_robin",
            ["Round-Robin", "round robin", r"\texttt{round\_robin}"],
            ["round-robin-2"],
        ),
        ("ticket", "INC-204", ["INC 204", "inc_204"], ["INC-20-4", "INC 204, INC 205"]),
        ("ip", "192.168.100.200", ["192.168.100.200"], ["192168100200"]),
        ("target", "x86_64", ["x86-64"], ["x8664"]),
        ("warranty", "24 months", ["2 years"], ["24 years", "24 months, 36 months"]),
        ("rooms", "A1-2", ["a1-2"], ["A12"]),
        ("phone", "400-820-5531", ["400 820 5531", "4008205531"], ["400 820 55310"]),
        ("file", "full_chain.pem", [r"full\_chain.pem"], ["full-chain.pem"]),
        ("owner", "José & Ann", [r"Jos\u00e9 &amp; Ann", "José and Ann"], [r"\ud83d"]),
        ("min_python", "3.10", ["v3.10"], ["3.10 or earlier", "3.10 or 3.11"]),
        ("minutes", "140", ["140 minutes"], ["140 or more", "at least 140", "140?", "> 140", "140+"]),
        ("errors", "0", ["none", "zero"], ["none found yet"]),
        ("dropped batch", "batch-77188", ["77188"], ["77189"]),
    ],
)
def test_a_number_is_compared_by_value_but_a_version_or_an_id_is_not(name, value, same, different):
    credited = [
        given for given in same + different if outcome(Fact(name, value), f"{name}: {given}") == "correct"
    ]
    assert credited == same


def test_a_yes_or_no_is_a_bare_word_or_is_restated():
    fact = Fact("encrypted", "no")
    answers = ["No.", "encrypted: false", "encrypted: 否", "Yes", "encrypted: true", "encrypted: ..."]
    assert [outcome(fact, answer) for answer in answers] == [*["correct"] * 3, *["wrong"] * 2, "missing"]
    assert outcome(fact, "The disk is not encrypted.") == "unclear"
    assert outcome(fact, "The disk is not encrypted.", "encrypted: no") == "correct"
    assert outcome(fact, "I can't tell.", "encrypted: no") == "unclear"


@pytest.mark.parametrize(
    ("value", "file", "same", "different"),
    [
        ("5274.6", "单位：万元\n收入：5274.6", ["5,274.6 万元", "52,746,000"], ["5274.6亿元"]),
        ("48.2", "Sales were $48.2 million.", ["48.2 million", "USD 48.2m"], ["48.2 billion"]),
        ("48", "48 shops sold 3 million hats.", ["48 shops"], ["48 million"]),
        ("64", "Uploads stop at 64 MB.", ["64 megabytes"], ["64 GB"]),
        ("user_id", "The column user_id fills the header user-id.", ["user id"], ["user-id"]),
    ],
)
def test_the_files_tell_a_values_multiplier_its_unit_and_its_twins(value, file, same, different):
    graded = {
        given: outcomes([Fact("it", value)], f"it: {given}", files=[file]) for given in same + different
    }
    assert [given for given, found in graded.items() if found == ["correct"]] == same


@pytest.mark.parametrize("repeated", [" ", "a", "1"])
def test_a_reply_that_repeats_one_character_to_its_limit_is_graded(repeated):
    assert outcome(PORT, f"Let me see {repeated * 300_000} \nport: 5432") == "correct"
    assert outcome(PORT, f"port: {repeated * 300_000} none") != "correct"


def test_any_text_gets_an_outcome():
    rng = random.Random(0)
    parts = [
        "port",
        "5432",
        "80",
        "not",
        "a",
        "(",
        ")",
        "<think>",
        "</think>",
        "|",
        ":",
        "端口",
        "\\",
        *" \n,.*",
    ]
    for _ in range(500):
        facts = [
            Fact(rng.choice(["port", "*", "(a)", "a|b", "-"]), rng.choice(["5432", "*", "no", "$1"])),
            *KEYS[:1],
        ]
        found = outcomes(facts, "".join(rng.choices(parts, k=rng.randrange(40))))
        assert found[1] != "correct"


def test_a_prompt_asks_for_the_form_unless_told_not_to_or_a_name_would_give_the_value_away():
    case = Case(task=["Hello.", "Which port?"], files={"a": "port = 5432"}, facts=[PORT], system="Be brief.")
    assert case.prompts[0] == "Hello."
    assert case.prompts[1].startswith("Which port?\n")
    assert case.prompts[1].endswith("\nport: ...")
    assert case.replace(system="Be kind.").prompts == case.prompts
    assert case.replace(answer_form=False).prompts == case.task
    assert case.replace(facts=[Fact("port 5432", 5432)]).prompts == case.task
    assert "请" in case.replace(task="端口是多少？").prompts[0]


def test_list_numbers_earn_no_credit():
    assert outcome(Fact("retries", 2), "1. The host: db\n2. I saw nothing else") == "missing"
    assert outcome(Fact("retries", 2), "2.") == "correct"


def test_two_facts_with_one_value_are_scored_apart():
    assert outcomes([Fact("retries", 3), Fact("workers", 3)], "retries: 3") == ["correct", "missing"]


def test_a_line_is_for_the_fact_whose_whole_name_it_has():
    assert outcomes([PORT, Fact("admin_port", 8080)], "Admin port: 5432") == ["unclear", "wrong"]


def test_similarity_ignores_layout_but_not_meaning():
    assert similarity("1. **Port**: 5432\n2. Host: db", "- port: ５４３２, host: db") == 1
    assert similarity("", "") == 1
    assert similarity("abc", "xyz") == similarity("a", "") == 0
    assert similarity("night", "nacht") == 0.25
    assert similarity("offset -5", "offset 5") < 1
    assert similarity("1.5", "15") < 1


def test_line_diff_shows_only_lines_that_say_something_else():
    assert line_diff("- host: db\n- port: 5432\n\n- user: app", "User: app\n**Host:** db\nport: 5433") == [
        ("same", "User: app"),
        ("same", "**Host:** db"),
        ("removed", "- port: 5432"),
        ("added", "port: 5433"),
    ]
    assert line_diff("one two\nthree", "one\ntwo three") == [("same", "one"), ("same", "two three")]


@pytest.mark.parametrize(
    ("value", "same", "other"),
    [
        ("5.1 mmol/L", "5.1 mmol / L", "somewhere between 4.5 and 5.1 mmol/L"),
        ("6:15 AM", "6:15 in the morning", "6:15 in the evening"),
        ("allkeys-lru", "AllKeys LRU", "allkeys-lru / volatile-lru"),
        ("王建", "**王建**", "王建国"),
        ("Nov 21", "November 21, 2023", "November 22, 2023"),
        ("11月21日", "11月21号", "11月2日"),
        ("May 2024", "may 2024", "May 2023"),
        ("75 mcg", "75µg", "75 mg"),
        ("6个月", "半年", "下半年"),
        ("1.249,50 EUR", "€1,249.50", "€1,249.05"),
        ("(415) 555-0172", "415.555.0172", "415-555-01729"),
        ("13800138000", "+86 138 0013 8000", "138 0013 8001"),
        ("Okafor, Ngozi", "Ngozi Okafor", "Ngozi Okonjo"),
        ("/data/pg", "/data/pg/", "/data/pg/old"),
    ],
)
def test_a_line_may_spell_its_value_another_way_but_not_give_a_near_one(value, same, other):
    credited = [outcome(Fact("item", value), f"item: {given}") == "correct" for given in (same, other)]
    assert credited == [True, False]
