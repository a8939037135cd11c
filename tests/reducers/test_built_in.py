import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.reducers.masking import PLACEHOLDER
from compressbench.reducers.names import parse_reducer
from compressbench.session.edits import unpaired
from compressbench.session.tokens import TokenCounter
from tests.support.studies import conversations, cutter, reduced, shortened, small, turn


def test_lines_keeps_whole_lines_around_one_omission_line():
    lines = [f"line {number:05} of the file, with some filler" for number in range(2902)]
    text = "\n".join(lines)
    kept = shortened(cb.LineReducer(), text).split("\n")
    (marker,) = set(kept) - set(lines)
    head, tail = kept[: kept.index(marker)], kept[kept.index(marker) + 1 :]
    assert (head, tail) == (lines[:175], lines[-58:])
    assert 9500 < len("\n".join(kept)) < 9700
    assert marker == f"[... {len(text) - 175 * 41 - (58 * 41 - 1):,} characters omitted ...]"


@pytest.mark.parametrize("text", ["x" * 119_000, "title\n" + "x" * 119_000 + "\n"], ids=["bare", "titled"])
def test_lines_cuts_one_huge_line(text):
    assert 9500 < len(shortened(cb.LineReducer(), text)) < 9700


def test_lines_leaves_a_result_at_its_limit():
    assert shortened(cb.LineReducer(), "x" * 12_000) == "x" * 12_000


def test_head_tail_agrees_with_the_real_pruner(samples):
    def text(blocks):
        return "".join(block.get("text", "") for block in blocks)

    vectors = json.loads((samples / "dsh" / "prune-vectors.json").read_text("utf-8"))
    assert len(vectors) == 9
    for vector in vectors:
        expected = text(vector["output"] or vector["input"])
        assert shortened(cb.HeadTailPruner(), text(vector["input"])) == expected, vector["name"]


def test_head_tail_scales_with_its_threshold():
    assert len(shortened(cb.HeadTailPruner(), "x" * 8193)) == 5159
    assert len(shortened(cb.HeadTailPruner(threshold=2000), "x" * 2001)) == 1000 + 39 + 250
    assert shortened(cb.HeadTailPruner(threshold=100, head=3, tail=0), "abcdef" * 50).endswith("...]\n\n")


def test_mask_keeps_the_last_results_and_those_too_short_to_gain():
    messages = [cb.Message("user", "go"), *turn("a" * 99, "ok", "c" * 99), *turn("d" * 99)]
    texts = [message.text for message in reduced(cb.MaskOldResults(keep=1), messages) if message.is_result]
    assert texts == [PLACEHOLDER, "ok", PLACEHOLDER, "d" * 99]


def test_mask_acts_only_at_every_nth_call():
    messages = [cb.Message("user", "go"), *(m for n in range(9) for m in turn("x" * 99, name=f"t{n}"))]
    steps = cb.replay(cb.Session.from_messages(messages), cb.MaskOldResults(keep=1, every=4)).steps
    assert steps[steps["reduced"]]["turn"].tolist() == [4, 8]


@given(conversations(), st.integers(1, 900))
def test_a_window_fits_or_holds_only_what_must_stay(messages, tokens):
    kept = reduced(cb.SlidingWindow(tokens=tokens), messages)
    prompt = [message for message in messages if message.is_prompt][-1]
    assert not unpaired(kept)
    assert (kept[0], kept[1].role, kept[-1]) == (messages[0], "user", messages[-1])
    assert prompt in kept
    if TokenCounter().messages(kept) > tokens:
        assert sum(message.role in ("user", "assistant") for message in kept) <= 2
    if TokenCounter().messages(messages) <= tokens:
        assert kept == messages


def test_recoverable_lets_the_model_read_the_cut_part_back():
    reader = cb.IdealReader(refetch=True)
    report = cb.compare(small(), cb.Recoverable(cutter()), model=reader, transcripts=True)
    history = report.transcript().history
    assert "omitted/" in history[-3].tool_calls[0].arguments
    assert history[-2].text == small().case(0).files[report.sections[0].files[0]]
    assert report.facts.query("side == 'on'")["fate"].tolist() == [
        "kept",
        "removed and fetched again",
        "kept",
    ]
    assert report.runs["fact_coverage"].tolist() == [1, 1]


@pytest.mark.parametrize("inner", [cb.MaskOldResults(keep=1), cb.MaskOldResults(keep=1) | cutter()], ids=repr)
def test_recoverable_marks_each_cut_once(inner):
    messages = [cb.Message("user", "go"), *(m for n in range(5) for m in turn(f"{n}" * 999, name=f"t{n}"))]
    report = cb.replay(cb.Session.from_messages(messages), cb.Recoverable(inner), transcripts=True)
    masked = [message.text for message in report.transcript().messages if PLACEHOLDER in message.text]
    assert [text.count("omitted/") for text in masked] == [1, 1, 1]
    assert len({text.partition("omitted/")[2] for text in masked}) == 3


@given(conversations(), st.integers(1, 900))
def test_recoverable_keeps_the_pairing(messages, tokens):
    assert not unpaired(reduced(cb.Recoverable(cb.SlidingWindow(tokens=tokens)), messages))


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: cb.LineReducer(limit=0), "limit"),
        (lambda: cb.LineReducer(limit=500.5), "limit"),
        (lambda: cb.HeadTailPruner(head=8000), "threshold"),
        (lambda: cb.MaskOldResults(every=True), "every"),
        (lambda: cb.SlidingWindow(tokens="8k"), "tokens"),
    ],
)
def test_a_bad_setting_is_named(make, field):
    with pytest.raises(ConfigError, match=field):
        make()


def test_text_names_the_same_reducers():
    chain = parse_reducer("recoverable:lines:limit=3_000 + MaskOldResults:keep=2,every=5")
    assert chain == cb.Recoverable(cb.LineReducer(limit=3000)) | cb.MaskOldResults(keep=2, every=5)
    assert repr(chain) == "Recoverable(LineReducer(limit=3000)) | MaskOldResults(keep=2, every=5)"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("line", "no reducer is named 'line'"), ("mask:kep=2", "keep, every"), ("gone.py:f", "does not exist")],
)
def test_bad_text_says_what_would_do(spec, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_reducer(spec)
