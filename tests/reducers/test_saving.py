"""Reducers as files, and the two that a saved choice often holds: `MinifyJSON` and `excluding`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.errors import ConfigError, FileError
from compressbench.reducers.names import parse_reducer
from tests.support.studies import shortened

KEY = "sk-a-made-up-key-0123456789"
MASK = cb.MaskOldResults(keep=3, arguments=True)


@pytest.mark.parametrize(
    "reducer",
    [
        cb.MinifyJSON() | cb.CacheAware(MASK.excluding("memory"), payback=0) | cb.SlidingWindow(tokens=99),
        cb.Recoverable((cb.LineReducer() | cb.Dedupe()).only("Bash", "Read")),
        cb.CacheAware(cb.HeadTailPruner(tail=0), ttl=3600, prices=cb.Prices(input=3, output=15)),
        cb.AnthropicClearToolUses() | cb.AnthropicClearToolUses(exclude_tools=["memory"]),
        cb.Compact(at=9000, summarizer="anthropic:claude-haiku-4-5"),
        cb.Squeeze(summarizer=cb.OpenAIChat("m", base_url="http://127.0.0.1:1/v1", extra_body={"type": 1})),
        cb.LangChainTrim() | cb.Headroom() | cb.LLMLingua() | cb.Control(),
    ],
    ids=repr,
)
def test_a_saved_reducer_loads_as_it_was_and_the_shell_takes_it(reducer, tmp_path):
    path = reducer.save(tmp_path / "a+b.json")
    assert cb.load_reducer(path) == parse_reducer(str(path)) == reducer


def test_a_file_can_be_part_of_a_spec(tmp_path):
    assert parse_reducer(
        f"dedupe+cache-aware:{MASK.save(tmp_path / 'r.json')}"
    ) == cb.Dedupe() | cb.CacheAware(MASK)


def test_no_key_is_saved(tmp_path):
    def compact(**settings):
        return cb.Compact(at=9000, summarizer=cb.OpenAIChat("m", **{"base_url": "http://h/v1"} | settings))

    assert KEY not in compact(api_key=KEY).save(tmp_path / "r.json").read_text()
    for settings in ({"headers": {"x-api-key": KEY}}, {"base_url": f"http://me:{KEY}@h/v1"}):
        with pytest.raises(ConfigError, match="has a key"):
            compact(**settings).save(tmp_path / "other.json")
    assert not (tmp_path / "other.json").exists()


def test_code_is_not_saved(tmp_path):
    class Own(cb.MaskOldResults):
        pass

    for reducer in (cb.Reducer.from_text(str.upper), MASK | Own()):
        with pytest.raises(ConfigError, match="no code"):
            reducer.save(tmp_path / "r.json")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"type": "os.system"}, "no built-in reducer"),
        ({"type": "TextFunction", "function": "print"}, "no built-in reducer"),
        ({"type": "MaskOldResults", "keep": -1}, "keep must be"),
        ({"type": "MaskOldResults", "kept": 1}, "kept"),
        ({"type": "Chain", "parts": ["mask"]}, "parts must be"),
        ({"type": "Prices", "input": 1, "output": 1}, "holds no reducer"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(saved, message, tmp_path):
    (path := tmp_path / "r.json").write_text(
        json.dumps({"schema": "compressbench/reducer@1", "reducer": saved})
    )
    with pytest.raises(FileError, match=message):
        cb.load_reducer(path)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(values), st.booleans())
def test_minify_takes_only_the_layout(value, ascii):
    text = json.dumps(value, indent=2, ensure_ascii=ascii)
    assert shortened(cb.MinifyJSON(), text) == json.dumps(value, separators=(",", ":"), ensure_ascii=ascii)


def test_minify_keeps_spellings_and_repeated_keys_and_leaves_other_text_alone():
    assert (
        shortened(cb.MinifyJSON(), '{"a": 1.10, "a": 1e999, "b": " x "}') == '{"a":1.10,"a":1e999,"b":" x "}'
    )
    for text in (
        "[1, 2] and more",
        '{"a": 1}\n{"a": 2}',
        "[INFO] a  b",
        " 12 ",
        '["\ud800", 1]',
        "[ " * 9999,
    ):
        assert shortened(cb.MinifyJSON(), text) == text
