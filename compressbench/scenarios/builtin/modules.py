"""A scenario whose answers can only be had by combining twelve source files."""

from collections.abc import Iterator
from itertools import count, product
from typing import NamedTuple

from compressbench.facts.fact import Fact
from compressbench.scenarios.builtin.wording import Wording, built_in, evidence, fill, load, scatter
from compressbench.scenarios.case import Case
from compressbench.scenarios.rng import Rng
from compressbench.scenarios.scenario import Scenario

MODULES = 12
# The part of a module that neither a kept head nor a kept tail is likely to reach.
_MIDDLE = (0.58, 0.7)


class _Module(NamedTuple):
    blocks: list[str]
    planted: list[tuple[float, str]]
    tickets: list[str]

    @property
    def text(self) -> str:
        return scatter(self.blocks, self.planted)


def multi_file(*, language: str = "en", size: int = 192_000) -> Scenario:
    """Twelve modules of `size` bytes in all: count their TODOs, find the highest version and the longest.

    Args:
        language: "en" or "zh".
        size: The bytes of text to read.

    Examples:
        >>> len(cb.scenarios.multi_file().case(seed=0).facts)
        3
    """
    return built_in("multi_file", _multi_file, language, size, default=192_000, minimum=12_000)


def _multi_file(rng: Rng, words: Wording, size: int) -> Case:
    text = words["multi_file"]
    names = [f"{name}.py" for name in rng.shuffled(load("code")["modules"])[:MODULES]]
    releases = rng.shuffled(list(product(range(1, 8), range(16))))[:MODULES]
    versions = [f"{major}.{minor}.{rng.number(0, 19)}" for major, minor in releases]
    modules = [
        _module(rng, text, name, version, int(size / MODULES * rng.between(0.92, 1.02)))
        for name, version in zip(names, versions, strict=True)
    ]
    table_ends = _make_longest(rng, text, modules)

    tickets = [ticket for module in modules for ticket in module.tickets]
    total, highest = len(tickets), versions[releases.index(max(releases))]
    lower = [version for version in versions if version != highest]
    middles = [module.tickets[0] for module in modules]
    todos = {ticket: evidence(ticket, "todo") for ticket in tickets}
    table = [evidence(table_ends[0], "surcharges"), evidence(table_ends[1], "")]
    facts = [
        Fact(text[name], value, kind="aggregate", decoys=decoys).with_labels(*needed)
        for name, value, decoys, needed in (
            ("total", str(total), [str(total - 1), str(total + 1)], [*todos.values()]),
            ("highest", highest, lower, [evidence(version, "version|版本") for version in versions]),
            ("longest", names[0], names[1:], [*table, *(todos[ticket] for ticket in middles)]),
        )
    ]
    files = {f"src/{name}": module.text for name, module in zip(names, modules, strict=True)}
    return Case(task=text["question"], files=files, facts=facts, system=words["system"])


def _module(rng: Rng, text: Wording, name: str, version: str, size: int) -> _Module:
    tickets = [rng.code("OPS") for _ in range(rng.number(2, 6))]
    lines = [f'__version__ = "{version}"\n\n']
    lines += [f"# TODO({ticket}): {rng.pick(text['todos'])}" for ticket in tickets]
    header = load("code")["header"].format(doc=text["header"].format(name=name.removesuffix(".py")))
    blocks = fill([header], _functions(rng, text), size - sum(len(line.encode()) for line in lines))
    return _Module(blocks, [(rng.between(*_MIDDLE), line) for line in lines], tickets)


def _functions(rng: Rng, text: Wording) -> Iterator[str]:
    code = load("code")
    choices = rng.shuffled(list(product(code["functions"], code["nouns"])))
    for lap in count(1):
        for kind, noun in choices:
            yield code["functions"][kind].format(
                name=f"{kind}_{noun}s" + (f"_v{lap}" if lap > 1 else ""),
                noun=noun,
                field=rng.pick(code["fields"]),
                limit=rng.number(2, 18) * 50,  # never as low as the total of TODOs
                doc=text["docstrings"][kind].format(noun=text.get("nouns", {}).get(noun, noun)),
            )


def _make_longest(rng: Rng, text: Wording, modules: list[_Module]) -> list[str]:
    """Put a table mid-way in the first module, so that it is clearly the longest. Gives its outer keys."""
    texts = [module.text for module in modules]
    lines = max(source.count("\n") for source in texts) * 5 // 4 - texts[0].count("\n")
    characters = max(len(source.encode()) for source in texts) * 11 // 10 - len(texts[0])
    ends = [rng.code("ZONE"), rng.code("ZONE")]
    inner = [f"AREA-{10_000 + 7 * row}" for row in range(max(lines, characters // 24))]
    rows = [f'    "{key}": {rng.number(100, 999)},' for key in (ends[0], *inner, ends[1])]
    table = "\n".join([f"# {text['table']}", "SURCHARGES = {", *rows, "}\n\n"])
    modules[0].planted.append((rng.between(*_MIDDLE), table))
    return ends
