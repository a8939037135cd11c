from datetime import UTC, datetime

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.pricing.cache import Cache, CacheRules, Prefix, Split, cache_rules
from compressbench.pricing.prices import Catalogue, Tariff


def test_fewer_tokens_can_be_a_higher_bill_that_pays_back_on_the_17th_call():
    tariff = Tariff(prices=cb.Prices(input=1, cache_read=0.10, cache_write=1.25, output=0), source="given")
    untouched, rewritten = tariff.cache.split(101_000, 100_000), tariff.cache.split(61_000, 0)
    assert (tariff.cost(untouched), tariff.cost(rewritten)) == pytest.approx((0.01125, 0.07625))
    assert tariff.payback(untouched, rewritten) == 17
    assert tariff.payback(untouched, rewritten, fee=0.004) == 18
    assert tariff.payback(untouched, tariff.cache.split(102_000, 0)) is None


def test_the_cache_has_a_minimum_a_granularity_and_an_expiry():
    rules = CacheRules(minimum=1024, granularity=128, expiry=300)
    assert rules.split(1000, 900) == (0, 0, 1000)
    assert rules.split(2000, 1000) == (0, 1920, 80)
    assert rules.split(2000, 1300, idle_seconds=300) == (1280, 640, 80)
    assert rules.split(2000, 1300, idle_seconds=301) == (0, 1920, 80)


@given(
    st.integers(0, 9000),
    st.integers(0, 9000),
    st.sampled_from(["claude-haiku-4-5", "gpt-5.4", "deepseek:x", "m"]),
)
def test_a_split_accounts_for_every_token(prefix, new, model):
    split = cache_rules(model).split(prefix + new, prefix)
    assert min(split) >= 0
    assert sum(split) == prefix + new
    assert split.read <= prefix


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        ("claude-sonnet-4-20250514", 1024),
        ("anthropic:claude-haiku-4-5", 4096),
        ("openrouter:anthropic/claude-opus-4.6", 4096),
        ("claude-opus-5-5", 512),
        ("claude-mythos-5-1", 512),
        ("deepseek:claude-opus-5-5", 128),
    ],
)
def test_rules_follow_the_model(model, minimum):
    assert cache_rules(model).minimum == minimum


@pytest.mark.parametrize(
    "model", ["deepseek:deepseek-flash", "anthropic:claude-haiku-5-5", "openai:gpt-6-luna"]
)
@pytest.mark.parametrize("tokens", [50_000, 100_000, 100_001, 900_000])
def test_list_prices_agree_with_their_source_in_every_tier(model, tokens):
    provider, name = model.split(":")
    usage = genai_prices.Usage(input_tokens=tokens, cache_read_tokens=40_000, output_tokens=700)
    at = datetime.now(UTC).replace(hour=2, minute=0)
    expected = genai_prices.calc_price(
        usage, name, provider_id=provider, genai_request_timestamp=at
    ).total_price
    tariff = Catalogue().tariff(model, main=True)
    assert tariff.cost(Split(40_000, 0, tokens - 40_000), 700) == pytest.approx(float(expected))
    assert genai_prices.__version__ in tariff.source


def test_a_model_on_ones_own_server_has_no_list_price():
    assert Catalogue().tariff("custom:gpt-5.4", main=True) is None
    assert Catalogue(cb.Prices(input=1, output=2)).tariff("custom:summarizer", main=False) is None


@pytest.mark.parametrize("bad", [-1, float("nan"), "3", None])
def test_a_bad_price_is_named(bad):
    with pytest.raises(ConfigError, match="input"):
        cb.Prices(input=bad, output=1)


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "anthropic.claude-sonnet-4-5"),
        ("global.anthropic.claude-opus-4-6-v1", "anthropic.claude-opus-4-6"),
        ("bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0", "anthropic.claude-haiku-4-5"),
        ("claude-opus-4-6[1m]", "claude-opus-4-6"),
        ("anthropic:claude-sonnet-4-5[1m]", "claude-sonnet-4-5"),
        ("gemini:models/gemini-2.5-pro", "gemini-2.5-pro"),
    ],
)
def test_a_model_is_found_as_logs_and_clouds_name_it(name, listed):
    assert listed in Catalogue().tariff(name, main=True).source


def test_deepseek_stores_a_shared_prefix_after_one_miss():
    cache, rules = Cache(), cache_rules("deepseek:deepseek-flash")
    reads = [
        cache.send(rules, Prefix(5000, 5), repeated, 0, None)
        for repeated in (Prefix(0, 0), *[Prefix(2000, 2)] * 2)
    ]
    assert reads == [0, 0, 2000]


@pytest.mark.parametrize(
    ("model", "reads"),
    [
        ("gemini-2.5-pro", 1),
        ("gemini-3-flash-preview", 1),
        ("gemini-3.1-pro-preview", 1),
        ("gemini-3.1-flash-lite", 0.5),
        ("gpt-5.4", 0.5),
    ],
)
def test_the_flex_tier_halves_cache_reads_only_where_the_maker_does(model, reads):
    standard, flex = (Catalogue().tariff(name, main=True) for name in (model, f"{model} (half price)"))

    for size in (1000, 300_000):
        assert flex.at(size).input == pytest.approx(standard.at(size).input / 2)
        assert flex.at(size).cache_read == pytest.approx(standard.at(size).cache_read * reads)
