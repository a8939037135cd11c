"""Scenarios over one long file: a handbook, a log or a JSON array."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count

from compressbench.facts.fact import Fact
from compressbench.scenarios.builtin.wording import Wording, built_in, fill, handbook, labelled, scatter
from compressbench.scenarios.case import Case
from compressbench.scenarios.rng import Rng
from compressbench.scenarios.scenario import Scenario

HANDBOOK = "handbook.md"


def large_read(*, language: str = "en", size: int = 90_000) -> Scenario:
    """A handbook of `size` bytes with three values: near its head, in its middle and near its tail.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.large_read().case(seed=0).facts)
        3
    """
    return built_in("large_read", _large_read, language, size, default=90_000, minimum=1_000)


def many_facts(*, language: str = "en", size: int = 60_000) -> Scenario:
    """Twenty values, one in each twentieth of a handbook, so that one pair shows which depths survive.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.many_facts().case(seed=0).facts)
        20
    """
    return built_in("many_facts", _many_facts, language, size, default=60_000, minimum=4_000)


def corrected_value(*, language: str = "en", size: int = 40_000) -> Scenario:
    """Two values that are corrected further down a handbook, and two that stand among look-alikes.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.corrected_value().case(seed=0).facts)
        4
    """
    return built_in("corrected_value", _corrected_value, language, size, default=40_000, minimum=3_000)


def plain_words(*, language: str = "en", size: int = 20_000) -> Scenario:
    """A handbook in which the answer is a plain word, and only a "not" tells it from two others.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> cb.scenarios.plain_words().case(seed=0).facts[0].kind
        'negation'
    """
    return built_in("plain_words", _plain_words, language, size, default=20_000, minimum=1_000)


def long_log(*, language: str = "en", size: int = 60_000) -> Scenario:
    """A log in which one line decides the answer, and a few others look as alarming.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.long_log().case(seed=0).facts)
        1
    """
    return built_in("long_log", _long_log, language, size, default=60_000, minimum=2_000)


def large_json(*, language: str = "en", size: int = 60_000) -> Scenario:
    """A JSON array of orders, of which one is asked for. Nothing sets it apart from the rest.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.large_json().case(seed=0).facts)
        1
    """
    return built_in("large_json", _large_json, language, size, default=60_000, minimum=2_000)


def _large_read(rng: Rng, words: Wording, size: int) -> Case:
    text = words["large_read"]
    facts = [
        labelled(Fact(name, rng.code()), label, known=name)
        for name, label in zip(text["names"], text["labels"], strict=True)
    ]
    depths = [rng.between(0.005, 0.03), rng.between(0.42, 0.62), rng.between(0.992, 0.998)]
    lines = [text["line"].format(name=fact.name, value=fact.value) for fact in facts]
    return _case(rng, words, size, text["question"], facts, list(zip(depths, lines, strict=True)))


def _many_facts(rng: Rng, words: Wording, size: int) -> Case:
    text = words["many_facts"]
    services = rng.shuffled(words["services"])
    keys = {service: rng.code() for service in services}
    asked, unasked = services[:20], services[20:]
    depths = [(slot + rng.fraction()) / len(asked) for slot in range(len(asked))]
    depths += [rng.fraction() for _ in unasked]
    lines = [text["line"].format(service=service, value=key) for service, key in keys.items()]
    decoys = [keys[service] for service in unasked]
    facts = [
        labelled(Fact(service, keys[service], decoys=decoys), service, text["label"], known=text["line"])
        for service in sorted(asked)
    ]
    return _case(rng, words, size, text["question"], facts, list(zip(depths, lines, strict=True)))


def _corrected_value(rng: Rng, words: Wording, size: int) -> Case:
    text = words["corrected_value"]
    services = rng.shuffled(words["services"])
    facts, planted = [], []
    for service in services[:2]:
        old, new = rng.code(), rng.code()
        fact = Fact(service, new, kind="correction", decoys=old)
        facts.append(labelled(fact, service, text["label"], known=text["correction"]))
        planted.append((rng.between(0.01, 0.08), text["line"].format(service=service, value=old)))
        planted.append((rng.between(0.3, 0.95), text["correction"].format(service=service, value=new)))
    for service in services[2:4]:
        value = rng.code()
        decoys = [rng.code(value.partition("-")[0]) for _ in text["look_alikes"]]
        fact = Fact(service, value, kind="look-alike", decoys=decoys)
        facts.append(labelled(fact, f"{service} {text['label']}", known=text["line"]))
        for line, code in zip([text["line"], *text["look_alikes"]], [value, *decoys], strict=True):
            planted.append((rng.fraction(), line.format(service=service, value=code)))
    return _case(rng, words, size, text["question"], facts, planted)


def _plain_words(rng: Rng, words: Wording, size: int) -> Case:
    text = words["plain_words"]
    value, *decoys = rng.shuffled(text["values"])[:3]
    fact = Fact(text["name"], value, kind="negation", decoys=decoys)
    planted = [(rng.fraction(), text["line"].format(value=value))]
    planted += [(rng.fraction(), text["look_alike"].format(value=decoy)) for decoy in decoys]
    facts = [labelled(fact, text["negation"], text["label"], known=text["line"])]
    return _case(rng, words, size, text["question"], facts, planted)


def _case(
    rng: Rng, words: Wording, size: int, question: str, facts: list[Fact], planted: list[tuple[float, str]]
) -> Case:
    filler = handbook(rng, words, size - sum(len(line.encode()) + 1 for _, line in planted))
    task = question.format(path=HANDBOOK)
    return Case(task=task, files={HANDBOOK: scatter(filler, planted)}, facts=facts, system=words["system"])


def _long_log(rng: Rng, words: Wording, size: int) -> Case:
    text, path = words["long_log"], "worker.log"
    lines = fill([], _log_lines(rng, words), size)
    decisive = _inner(rng, len(lines))
    alarming = [at for at in rng.shuffled(range(len(lines))) if at != decisive][:3]
    batches = {at: _serial(rng, "batch") for at in (decisive, *alarming)}
    for at, batch in batches.items():
        stamp = lines[at].partition(" ")[0]
        lines[at] = f"{stamp} {text['decisive' if at == decisive else 'alarming'].format(batch=batch)}"
    fact = Fact(text["name"], batches.pop(decisive), kind="log line", decoys=batches.values())
    fact = labelled(fact, text["label"], known=text["name"], before=text["label_is_before"])
    task = text["question"].format(path=path)
    return Case(task=task, files={path: "\n".join(lines) + "\n"}, facts=[fact], system=words["system"])


def _log_lines(rng: Rng, words: Wording) -> Iterator[str]:
    moment = datetime(2025, rng.number(1, 12), rng.number(1, 28), rng.number(0, 23))
    while True:
        moment += timedelta(milliseconds=rng.number(5, 4000))
        event = rng.pick(words["long_log"]["events"]).format(
            batch=_serial(rng, "batch"), service=rng.pick(words["services"]), n=rng.number(2, 900)
        )
        yield f"{moment.isoformat(timespec='milliseconds')}Z {event}"


def _large_json(rng: Rng, words: Wording, size: int) -> Case:
    text, path = words["large_json"], "orders.json"
    lines = fill([], _orders(rng, text), size)
    at = _inner(rng, len(lines))
    before, order, after = map(json.loads, lines[at - 1 : at + 2])
    fact = Fact(
        text["name"], order["tracking"], kind="record", decoys=[before["tracking"], after["tracking"]]
    )
    fields = " ".join(f"{key} {value}" for key, value in order.items())
    fact = labelled(fact, str(order["order"]), "order tracking", known=fields, record=True)
    task = text["question"].format(path=path, order=order["order"])
    files = {path: "[\n" + ",\n".join(lines) + "\n]\n"}
    return Case(task=task, files=files, facts=[fact], system=words["system"])


def _orders(rng: Rng, text: Wording) -> Iterator[str]:
    for number in count(rng.number(100_000, 800_000)):
        order = {
            "order": number,
            **{field: rng.pick(choices) for field, choices in text["fields"].items()},
            "quantity": rng.number(1, 12),
            "total": rng.number(500, 90_000) / 100,
            "tracking": _serial(rng, "PKG"),
        }
        yield json.dumps(order, ensure_ascii=False)


def _inner(rng: Rng, length: int) -> int:
    """A position that is neither among the first nor among the last."""
    margin = max(1, length // 10)
    return rng.number(margin, length - 1 - margin)


def _serial(rng: Rng, prefix: str) -> str:
    return f"{prefix}-{rng.number(10**11, 10**12 - 1)}"
