import random
import re
import tomllib
from pathlib import Path

import pytest

from compressbench import Case, Fact
from compressbench.facts.answers import line_diff, similarity
from compressbench.facts.grading import outcomes

PORT = Fact("port", 5432)
ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))
KEYS = [Fact("billing", "AMBER-1111"), Fact("search", "ONYX-2222"), Fact("ledger", "SLATE-3333")]


def outcome(fact, answer, question=""):
    return outcomes([fact], answer, question)[0]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("5432", "correct"),
        ("**Port:**\n`5432`", "correct"),
        ("The port is set in db.ini.\nIt is 5432.", "correct"),
        ("port: 5432 (line 1200)", "correct"),
        ("The port is not in the README.\ndb.ini has 5432.", "correct"),
        ("It is 5432, not 5433.", "correct"),
        ("The port is 5433.", "wrong"),
        ("5433", "wrong"),
        ("port: eighty", "wrong"),
        ("It is not 5432 but 5433.", "wrong"),
        ("5432 or 5433", "unclear"),
        ("可能是5433或者5432", "unclear"),
        ("port: 5431, 5432", "unclear"),
        ("One of 5431, 5432 and 5433.", "unclear"),
        ("- 5431\n- 5432\n- 5433", "unclear"),
        ("", "missing"),
        ("port: unknown", "missing"),
        ("I could not find it in the first 1000 lines.", "missing"),
        ("没有找到。", "missing"),
    ],
)
def test_another_value_is_wrong_a_list_of_candidates_is_unclear_and_silence_is_missing(answer, expected):
    assert outcome(PORT, answer) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("AMBER-1111, ONYX-2222 and SLATE-3333", "correct correct correct"),
        ('{"billing": "AMBER-1111", "search": "ONYX-2222", "ledger": null}', "correct correct missing"),
        ("| billing | AMBER-1111 |\n| search | ONYX-9999 |", "correct wrong missing"),
        ("The billing key is AMBER-1111 and the search key is ONYX-2222.", "correct correct missing"),
        ("billing: ONYX-2222\nsearch: AMBER-1111", "wrong wrong missing"),
        ("billing: SLATE-3333", "wrong missing missing"),
        ("billing: AMBER-1111, ONYX-2222\nsearch: AMBER-1111, ONYX-2222", "unclear unclear missing"),
        ("billing, search, ledger: AMBER-1111, ONYX-2222, SLATE-3333", "correct correct correct"),
        ("AMBER-1111, then FLINT-4444, then SLATE-3333", "unclear wrong unclear"),
    ],
)
def test_a_value_counts_for_the_fact_that_it_is_given_for(answer, expected):
    assert outcomes(KEYS, answer) == expected.split()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("NEW-2", "correct"),
        ("key: NEW-2 (changed from OLD-1)", "correct"),
        ("原来是 OLD-1，现在是 NEW-2。", "correct"),
        ("I saw OLD-1 first.\nkey: NEW-2", "correct"),
        ("OLD-1", "wrong"),
        ("It changed from NEW-2 to OLD-1.", "wrong"),
        ("The file gives OLD-1. It also gives NEW-2.", "unclear"),
    ],
)
def test_a_decoy_spoils_an_answer_unless_it_is_dismissed(answer, expected):
    assert outcome(Fact("key", "NEW-2", decoys="OLD-1"), answer) == expected


def test_one_facts_value_may_be_anothers_decoy():
    facts = [Fact("done", "T-1", decoys="T-2"), Fact("open", "T-2", decoys="T-1")]
    assert outcomes(facts, "done: T-1\nopen: T-2") == ["correct", "correct"]
    assert outcomes(facts, "done: T-2\nopen: T-1") == ["wrong", "wrong"]
    assert outcomes(facts, "T-1 T-2") == ["unclear", "unclear"]


@pytest.mark.parametrize("group", ANSWERS["groups"], ids=lambda group: group["facts"][0]["name"])
def test_answers_are_graded_in_every_layout(group):
    facts = [Fact(**fact) for fact in group["facts"]]
    question = group.get("question", "")
    for letters, answer in group["answers"]:
        graded = "".join(word[0] for word in outcomes(facts, answer, question))
        assert re.fullmatch(letters.replace("C", "."), graded), answer


def test_a_pasted_file_is_no_answer_but_the_form_after_it_is():
    pasted = "\n".join([*(f"option_{n} = on" for n in range(9)), "port: 5432", *["# more"] * 9])
    assert outcome(PORT, pasted) == "unclear"
    assert outcome(PORT, f"{pasted}\n\nport: 5432") == outcome(PORT, f"It is 5432.\n{pasted}") == "correct"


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
        ("warranty", "24 months", ["24 months (2 years)"], ["24 years", "24 months, 36 months"]),
        ("rooms", "A1-2", ["a1-2"], ["A12"]),
        ("phone", "400-820-5531", ["400 820 5531", "4008205531"], ["400 820 55310"]),
        ("file", "full_chain.pem", [r"full\_chain.pem"], ["full-chain.pem"]),
        ("owner", "José & Ann", [r"Jos\u00e9 &amp; Ann", "José and Ann"], [r"\ud83d"]),
        ("min_python", "3.10", ["3.10 or newer", "at least 3.10"], ["3.10 or earlier", "3.10 or 3.11"]),
        ("max_size", "64", ["64 or less", "no more than 64"], ["at least 64"]),
        ("minutes", "140", ["exactly 140"], ["140 or more", "at least 140"]),
    ],
)
def test_a_number_is_compared_by_value_but_a_version_or_an_id_is_not(name, value, same, different):
    credited = [
        given for given in same + different if outcome(Fact(name, value), f"{name}: {given}") == "correct"
    ]
    assert credited == same


@pytest.mark.parametrize(
    ("name", "question", "yes", "no", "neither"),
    [
        (
            "encrypted",
            "Is the disk encrypted?",
            ["Yes, with AES.", "encrypted: true", "The disk is encrypted."],
            ["No.", "encrypted: not encrypted", "The disk is not encrypted."],
            [
                "Yes, I can help.",
                "encrypted: yes/no",
                "encrypted: no\nencrypted: yes",
                "Is the disk encrypted",
            ],
        ),
        (
            "是否加密",
            "磁盘是否加密？",
            ["是的，用的是 AES。", "是否加密：是", "磁盘已加密。"],
            ["否", "是否加密：不是", "磁盘没有加密。"],
            ["文件没写是否加密。", "这是一块磁盘。", "是否加密：未说明", "磁盘是否加密"],
        ),
    ],
)
def test_a_yes_or_no_stands_alone_or_restates_the_question(name, question, yes, no, neither):
    for value, expected in (("yes", yes), ("否", no)):
        fact = Fact(name, value)
        assert [a for a in yes + no + neither if outcome(fact, a, question=question) == "correct"] == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("port: 80\nWait, I misread.\nport: 5432", "correct"),
        ("port: 80\n80 是网页用的。\nport: 5432", "correct"),
        ("port: 5432\nWait, I misread.\nport: 80", "wrong"),
        ("port: 5432\nSorry, the right one is 80.", "wrong"),
        ("port: 80\nport: 5432", "unclear"),
        ("port: 80\nThe other file has this.\nport: 5432", "unclear"),
    ],
)
def test_the_last_line_decides_only_after_a_correction(answer, expected):
    assert outcome(PORT, answer) == expected


def test_a_short_paste_earns_no_credit_but_the_line_that_answers_does():
    file = "# Database\nport: 5432\nuser: app"
    pastes = [file, f"It says:\n```\n{file}\n```", file.replace("\n", " "), f"{file}\n# Database\nport: 5432"]
    assert [outcomes([PORT], paste, files=[file]) for paste in pastes] == [["unclear"]] * len(pastes)
    for answer in ("port: 5432", "**Port:** 5432", "port: 5432\nuser: app", f"{file}\n\nport: 5432"):
        assert outcomes([PORT], answer, files=[file]) == ["correct"]
    assert outcomes([PORT], "The port is 5432.", files=["The port is 5432."]) == ["correct"]


def test_a_paste_with_gaps_earns_no_credit():
    lines = ["a: on", "b: on", "c: on", "port: 5432", "d: on", "e: on"]
    cut = "\n".join([*lines[:2], "[cut]", lines[3], "[cut]", lines[5]])
    assert outcomes([PORT], cut, files=["\n".join(lines)]) == ["unclear"]


def test_the_files_tell_which_of_a_sentences_numbers_is_meant():
    facts, files = [Fact("rows_saved", 900)], ["rows read: 950\nrows saved: 900"]
    assert outcomes(facts, "It read 950 rows and saved 900.", files=files) == ["correct"]
    assert outcomes(facts, "It read 900 rows and saved 950.", files=files) != ["correct"]


@pytest.mark.parametrize(
    ("value", "file", "same", "different"),
    [
        ("5274.6", "单位：万元\n收入：5274.6", ["5,274.6 万元", "52,746,000"], ["5274.6亿元"]),
        ("48.2", "Sales were $48.2 million.", ["48.2 million", "USD 48.2m"], ["48.2 billion"]),
        ("48", "48 shops sold 3 million hats.", ["48 shops"], ["48 million"]),
        ("64", "Uploads stop at 64 MB.", ["64 megabytes"], ["64 GB"]),
        ("3.10", "Runs on 3.10 or later.", ["3.10 or newer"], ["3.10 or older"]),
        ("user_id", "The column user_id fills the header user-id.", ["user id"], ["user-id"]),
    ],
)
def test_the_files_tell_a_values_multiplier_its_unit_and_its_twins(value, file, same, different):
    graded = {
        given: outcomes([Fact("it", value)], f"it: {given}", files=[file]) for given in same + different
    }
    assert [given for given, found in graded.items() if found == ["correct"]] == same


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
    assert outcome(Fact("retries", 2), "1. db\n2. 2") == "correct"
    assert outcome(Fact("retries", 2), "2.") == "correct"


def test_a_repeated_question_earns_no_credit():
    question = "How many of the 12 modules have tests?"
    assert outcome(Fact("tested", 12), f"{question} I cannot tell.", question=question) == "missing"
    assert outcome(Fact("tested", 12), f"{question} All 12.", question=question) == "correct"


def test_two_facts_with_one_value_are_scored_apart():
    assert outcomes([Fact("retries", 3), Fact("workers", 3)], "retries: 3") == ["correct", "missing"]


def test_the_longer_of_two_names_takes_the_label():
    facts = [PORT, Fact("admin_port", 8080)]
    assert outcomes(facts, "Admin port: 5432") == ["missing", "wrong"]
    assert outcomes(facts, "The port is 5432, with 8080 for admins.") == ["correct", "correct"]


def test_a_label_never_swallows_a_value():
    assert outcome(Fact("url", "https://a.test/x"), "Use the url https://a.test/x") == "correct"
    assert outcome(Fact("K-1", "K-1"), "K-1 is the key") == "correct"
    assert outcomes([PORT, Fact("host", "db")], "The host on 5432 is db") == ["correct", "correct"]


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


def test_a_plain_answer_is_graded_without_opening_the_files():
    for answer in (
        "AMBER-1111, ONYX-2222",
        "amber-1111\nonyx-2222",
        "search: ONYX-2222\nbilling: AMBER-1111",
    ):
        assert outcomes(KEYS[:2], answer, files=None) == ["correct", "correct"]


@pytest.mark.parametrize("group", ANSWERS["asked"], ids=lambda group: group["name"])
def test_an_answer_earns_credit_exactly_when_a_careful_reader_gives_it(group):
    fact, answers = Fact(group["name"], group["value"]), group["right"] + group["not_right"]
    graded = {answer: outcomes([fact], answer, group["question"], [group["file"]]) for answer in answers}
    assert [answer for answer in answers if graded[answer] == ["correct"]] == group["right"]


def test_a_long_answers_last_line_is_read_only_where_the_files_show_that_it_is_no_paste():
    answer = "\n".join(
        [*(f"I weighed option {letter}." for letter in "abcdefghijklmnopqrstuvwxyz"), "It is 5432."]
    )
    assert outcomes([PORT], answer, files=["port = 5432"]) == ["correct"]
    assert outcomes([PORT], answer) == ["unclear"]


def test_a_value_that_is_given_for_a_fact_of_another_type_earns_no_credit():
    facts = [Fact("total", 50), Fact("longest file", "db.py")]
    assert "correct" not in outcomes(facts, "The total is db.py. The longest file is 50.")


@pytest.mark.parametrize(("name", "value"), [("status", "enabled"), ("port", "5432"), ("owner", "Alice")])
def test_what_a_line_says_that_the_value_once_was_earns_no_credit(name, value):
    for answer in (f"{name}: gone (was {value})", f"{name}: empty, it was {value}"):
        assert outcomes([Fact(name, value)], answer, files=[f"{name} = {value}"]) == ["wrong"]


@pytest.mark.parametrize(
    ("value", "same", "other"),
    [
        ("5.1 mmol/L", "5.1 mmol/L, as measured", "somewhere between 4.5 and 5.1 mmol/L"),
        ("6:15 AM", "6:15 in the morning", "6:15 in the evening"),
        ("allkeys-lru", "allkeys-lru (well-known)", "allkeys-lru / volatile-lru"),
        ("王建", "王建医生", "王建国"),
        ("Nov 21", "November 21, 2023", "November 22, 2023"),
        ("11月21日", "11月21号", "11月2日"),
        ("May 2024", "may 2024", "May 2023"),
        ("75 mcg", "75µg", "75 mg"),
        ("6个月", "半年", "下半年"),
        ("1.249,50 EUR", "€1,249.50", "€1,249.05"),
        ("(415) 555-0172", "415.555.0172", "415-555-01729"),
        ("13800138000", "+86 138 0013 8000", "138 0013 8001"),
        ("Okafor, Ngozi", "Ngozi Okafor", "Ngozi Okonjo"),
        ("/data/pg", "/data/pg/下面", "/data/pg/old"),
    ],
)
def test_a_line_may_spell_its_value_another_way_but_not_give_a_near_one(value, same, other):
    credited = [outcome(Fact("item", value), f"item: {given}") == "correct" for given in (same, other)]
    assert credited == [True, False]


@pytest.mark.parametrize(
    ("question", "facts", "answer"),
    [
        (
            "增资后注册资本是多少？新任监事是谁？",
            {"注册资本": "1500万元", "新任监事": "夏雨辰"},
            "增资后注册资本是700万元。新任监事是夏雨辰。",
        ),
        ("How long can a nickname be?", {"max length": "48"}, "A nickname is limited to 48 characters."),
        ("For how long?", {"course length": "10 days"}, "Give it by mouth twice daily for 10 days."),
    ],
)
def test_prose_about_other_things_does_not_cost_the_last_fact_its_credit(question, facts, answer):
    assert outcomes([Fact(*fact) for fact in facts.items()], answer, question)[-1] == "correct"
