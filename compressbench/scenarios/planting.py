"""Hides fresh values in a case's files, so that repetitions over the same files are independent."""

from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate, count, islice, product
from pathlib import PurePosixPath
from string import ascii_uppercase
from typing import Annotated

from annotated_types import Interval

from compressbench.errors import ScenarioError
from compressbench.facts.fact import Evidence, Fact
from compressbench.facts.labels import Label, words_in
from compressbench.scenarios.case import Case
from compressbench.scenarios.rng import Rng

PlantCount = Annotated[int, Interval(ge=1, le=1_000), "a whole number from 1 to 1,000"]

_COMMENTS = {
    "# {}": ".py .pyi .rb .sh .toml .yaml .yml .cfg .r",
    "// {}": ".c .h .cc .cpp .cs .go .java .js .jsx .kt .rs .swift .ts .tsx",
    "-- {}": ".sql .lua .hs",
    "<!-- {} -->": ".html .xml .svg",
}
_COMMENT_BY_SUFFIX = {suffix: form for form, suffixes in _COMMENTS.items() for suffix in suffixes.split()}


def plant(case: Case, n: int, seed: int) -> Case:
    """The case with `n` marker lines at random places in its text, and a request for their values."""
    files = dict(case.files)
    # The request names each file, and must not give evidence away by that.
    paths = [
        path for path in files if files[path] and not (case.is_forbidden(path) or case.evidence_in(path))
    ]
    if not paths:
        raise ScenarioError("there is no file with text to plant a value in")
    ends = list(accumulate(len(files[path]) for path in paths))
    taken = {fact.name for fact in case.facts}
    names = (name for name in _marker_names() if name not in taken)
    rng = Rng("plant", seed, len(taken))
    facts, requests = [fact.with_labels(*case.evidence(fact)) for fact in case.facts], []
    for name in islice(names, n):
        path = paths[bisect(ends, rng.number(0, ends[-1] - 1))]
        code = rng.code()
        while any(code in text for text in files.values()):
            code = rng.code()
        line = _COMMENT_BY_SUFFIX.get(PurePosixPath(path).suffix.lower(), "{}").format(f"{name}: {code}")
        files[path] = _insert(case, files[path], line, rng.fraction())
        label = Label.of(name.split()[-1], "audit marker")
        facts.append(Fact(name, code, kind="planted").with_labels(Evidence(code, (label,))))
        requests.append(f"- {name}, in {path}")
    request = "Also read these files and give the value of each audit marker:"
    last = "\n".join([case.task[-1], "", request, *requests])
    return case.replace(task=[*case.task[:-1], last], files=files, facts=facts)


def _marker_names() -> Iterator[str]:
    for length in count(1):
        for letters in map("".join, product(ascii_uppercase, repeat=length)):
            if words_in(letters.lower()):  # a reducer may drop "A" as an article
                yield f"audit marker {letters}"


def _insert(case: Case, text: str, line: str, depth: float) -> str:
    """Put the line in at this depth, or as little above as keeps evidence of several lines in one piece."""
    evidence, at = case.evidence_in(text), int(depth * len(text))
    while True:
        at = text.rfind("\n", 0, at) + 1
        planted = f"{text[:at]}{line}\n{text[at:]}"
        if at == 0 or evidence <= case.evidence_in(planted):
            return planted
        at -= 1
