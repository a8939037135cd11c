"""Scenarios over machine output, where one record among many alike is the one that matters."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count

from compressbench.scenarios.builtin.prose import fill
from compressbench.scenarios.builtin.wording import Wording, ask, built_in
from compressbench.scenarios.case import Case
from compressbench.scenarios.dice import Dice
from compressbench.scenarios.fact import Fact
from compressbench.scenarios.scenario import Scenario


def long_log(*, language: str = "en", size: int = 60_000) -> Scenario:
    """A log in which one line decides the answer, and a few others look as alarming."""
    return built_in("long_log", _long_log, language, size, default=60_000, minimum=2_000)


def large_json(*, language: str = "en", size: int = 60_000) -> Scenario:
    """A JSON array of orders, of which one is asked for. Nothing sets it apart from the rest."""
    return built_in("large_json", _large_json, language, size, default=60_000, minimum=2_000)


def _long_log(dice: Dice, words: Wording, size: int) -> Case:
    text, path = words["long_log"], "worker.log"
    lines = fill([], _log_lines(dice, words), size)
    decisive = _inner(dice, len(lines))
    alarming = [at for at in dice.shuffled(range(len(lines))) if at != decisive][:3]
    batches = {at: _serial(dice, "batch") for at in (decisive, *alarming)}
    for at, batch in batches.items():
        stamp = lines[at].partition(" ")[0]
        lines[at] = f"{stamp} {text['decisive' if at == decisive else 'alarming'].format(batch=batch)}"
    fact = Fact(text["name"], batches.pop(decisive), kind="log line", decoys=batches.values())
    task = ask(words, text["question"].format(path=path), [fact])
    return Case(task=task, files={path: "\n".join(lines) + "\n"}, facts=[fact], system=words["system"])


def _log_lines(dice: Dice, words: Wording) -> Iterator[str]:
    moment = datetime(2025, dice.number(1, 12), dice.number(1, 28), dice.number(0, 23))
    while True:
        moment += timedelta(milliseconds=dice.number(5, 4000))
        event = dice.pick(words["long_log"]["events"]).format(
            batch=_serial(dice, "batch"), service=dice.pick(words["services"]), n=dice.number(2, 900)
        )
        yield f"{moment.isoformat(timespec='milliseconds')}Z {event}"


def _large_json(dice: Dice, words: Wording, size: int) -> Case:
    text, path = words["large_json"], "orders.json"
    lines = fill([], _orders(dice, text), size)
    at = _inner(dice, len(lines))
    before, order, after = map(json.loads, lines[at - 1 : at + 2])
    fact = Fact(
        text["name"], order["tracking"], kind="record", decoys=[before["tracking"], after["tracking"]]
    )
    task = ask(words, text["question"].format(path=path, order=order["order"]), [fact])
    files = {path: "[\n" + ",\n".join(lines) + "\n]\n"}
    return Case(task=task, files=files, facts=[fact], system=words["system"])


def _orders(dice: Dice, text: Wording) -> Iterator[str]:
    for number in count(dice.number(100_000, 800_000)):
        order = {
            "order": number,
            **{field: dice.pick(choices) for field, choices in text["fields"].items()},
            "quantity": dice.number(1, 12),
            "total": dice.number(500, 90_000) / 100,
            "tracking": _serial(dice, "PKG"),
        }
        yield json.dumps(order, ensure_ascii=False)


def _inner(dice: Dice, length: int) -> int:
    """A position that is neither among the first nor among the last."""
    margin = max(1, length // 10)
    return dice.number(margin, length - 1 - margin)


def _serial(dice: Dice, prefix: str) -> str:
    return f"{prefix}-{dice.number(10**11, 10**12 - 1)}"
