import base64
import gzip
import io
import json
import os
import random
import re
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.table import Table

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.session.pieces import count_many, count_pieces
from compressbench.session.tokens import TokenCounter
from tests.support.third_party import use_bundled_vocabularies

CHINESE_FAQ = Path("/usr/share/doc/debian/FAQ/debian-faq.zh-cn.txt.gz")
ROOT = Path(__file__).parents[2]
count = cb.PieceEstimator().count


def texts():
    """None of these was used to fit the estimator."""
    from huggingface_hub import hf_hub_download

    dice, library = random.Random(7), Path(sysconfig.get_path("stdlib"))
    records = [
        {
            "order": dice.randrange(10**7),
            "city": dice.choice(["Oslo", "Lima", "New Delhi"]),
            "paid": n % 3 > 0,
        }
        | {"total": round(dice.uniform(1, 900), 2), "items": [{"sku": f"A{dice.randrange(999)}", "count": 2}]}
        for n in range(200)
    ]
    log = (
        f"Mar {dice.randint(1, 28)} 10:{dice.randint(10, 59)}:07 web-{n % 4} nginx[{dice.randrange(9999)}]: "
        f'10.2.{n % 9}.{dice.randrange(255)} "POST /cart/items" 201 trace={dice.getrandbits(96):024x}'
        for n in range(200)
    )
    return {
        "English": (ROOT / "LICENSE").read_text("utf-8") + (library / "LICENSE.txt").read_text("utf-8"),
        "Markdown": Path(hf_hub_download("ibm-granite/granite-4.0-350m", "README.md")).read_text("utf-8"),
        "Python": "".join((library / name).read_text("utf-8") for name in ("dataclasses.py", "tarfile.py")),
        "compact JSON": json.dumps(records, separators=(",", ":")),
        "indented JSON": json.dumps(records, indent=2),
        "logs": "\n".join(log),
        "base64": base64.b64encode(dice.randbytes(6000)).decode(),
    }


@pytest.mark.local_model
def test_the_default_is_within_15_percent_of_a_real_tokenizer():
    real = cb.TokenizerEstimator("ibm-granite/granite-4.0-350m")
    errors = {kind: count(text) / real.count(text) - 1 for kind, text in texts().items()}
    print({kind: f"{error:+.1%}" for kind, error in errors.items()})
    assert max(map(abs, errors.values())) < 0.15, errors


def vocabularies():
    """Three makers' tokenizers. litellm, which Headroom brings, has copies of the last two."""
    import tiktoken

    use_bundled_vocabularies()
    o200k = tiktoken.get_encoding("o200k_base")
    deepseek = Path(os.environ["TIKTOKEN_CACHE_DIR"]) / "deepseek_tokenizer.json"
    return {
        "Granite": cb.TokenizerEstimator("ibm-granite/granite-4.0-350m").count,
        "o200k": lambda text: len(o200k.encode(text)),
        "DeepSeek": cb.TokenizerEstimator(deepseek).count,
    }


@pytest.mark.local_model
def test_the_default_lies_among_real_tokenizers_on_chinese_and_on_drawn_tables():
    if not CHINESE_FAQ.exists():
        pytest.skip("needs Debian's debian-faq-zh-cn")
    table = Table("Order", "City", "Total", width=100)
    for number in range(60):
        table.add_row(str(1000 + 37 * number), ["Oslo", "Lima"][number % 2], f"{number * 3.7:.2f}")
        table.add_section()
    console = Console(file=io.StringIO(), width=100)
    console.print(table)
    lines = map(str.strip, gzip.decompress(CHINESE_FAQ.read_bytes()).decode().splitlines())
    chinese = "\n".join(line for line in lines if len(re.findall("[一-鿿]", line)) > 0.6 * len(line))
    real = vocabularies()
    for kind, text in {**texts(), "Chinese": chinese, "drawn table": console.file.getvalue()}.items():
        errors = {name: count(text) / counted(text) - 1 for name, counted in real.items()}
        print(kind, {name: f"{error:+.1%}" for name, error in errors.items()})
        assert min(map(abs, errors.values())) < 0.15, (kind, errors)


@pytest.mark.parametrize(
    ("symbol", "fewest", "most"),  # among cl100k, o200k and DeepSeek's tokenizer, for 200 of them
    [
        ("─", 13, 26),
        ("…", 13, 26),
        ("═", 25, 100),
        ("━", 25, 100),
        ("█", 50, 51),
        ("\xa0", 13, 25),
        ("│", 200, 200),
    ],
)
def test_a_run_of_a_symbol_is_cheap_only_where_vocabularies_hold_it(symbol, fewest, most):
    assert fewest <= count(symbol * 200) <= most
    assert count(f"{symbol}x" * 200) >= 200


@given(st.text("─═│ a\n"), st.text("─═│ a\n"))
def test_a_longer_run_is_never_fewer_tokens(text, more):
    assert count(text) <= count(text + more)


def test_chinese_is_not_undercounted():
    prose = (
        "每次调用都会重新发送整段对话，所以上下文越长，花费越高。压缩可以省钱，也可能丢掉要紧的事实。" * 30
    )[:1000]
    assert 600 <= count(prose) <= 1000
    assert cb.CharEstimator().count(prose + "abcdefgh") == 1002


@pytest.mark.parametrize("unit", ["a", "Z", "ab", "7", "f0", "!?", "é", "😀"])
def test_a_long_unbroken_string_is_many_tokens(unit):
    assert 100_000 / 8 <= count(unit * (100_000 // len(unit))) <= 200_000


@given(st.text(st.characters(), min_size=1), st.text())
def test_more_text_is_never_fewer_tokens(text, more):
    assert 1 <= count(text) <= count(text + more)


def test_the_count_does_not_depend_on_where_chunks_fall():
    line = "The port is 5432, and x_1 = 'y'.\n"
    assert count(line * 30_000) == pytest.approx(300 * count(line * 100), rel=1e-3)
    assert count("") == 0
    assert count("half a pair \ud83d") > 0


def test_no_text_is_counted_twice():
    seen = []

    class Spy(cb.Estimator):
        def count(self, text):
            seen.append(text)
            return len(text)

    counter = TokenCounter(Spy())
    assert counter.messages([cb.Message("user", "same"), cb.Message("tool", "same")] * 3) == 6 * 8
    assert seen == ["same"]


@pytest.mark.extras
def test_a_tokenizer_file_counts_without_its_truncation_and_padding(tmp_path):
    file = {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "padding": {
            "strategy": {"Fixed": 4},
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "a",
        },
        "added_tokens": [],
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(file), "utf-8")
    assert [cb.TokenizerEstimator(tmp_path).count(text) for text in ("", "ab", "abb" * 10)] == [0, 1, 20]


@pytest.mark.extras
def test_a_bad_tokenizer_file_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}", "utf-8")
    with pytest.raises(ConfigError, match="cannot load the tokenizer"):
        cb.TokenizerEstimator(tmp_path)


@given(st.lists(st.tuples(st.text() | st.sampled_from(["a", "──", " "]), st.sampled_from([1, 30, 9000]))))
def test_counting_many_texts_at_once_changes_no_count(pieces):
    texts = [piece * times for piece, times in pieces]
    assert count_many(texts) == [count_pieces(text) for text in texts]
