"""Reports with chosen numbers, and what a chart of one really shows."""

from xml.etree import ElementTree

import compressbench as cb
from compressbench.engine.records import PartRecord, Run, Section, SideRecord, Step
from compressbench.facts.record import PARTS
from compressbench.report.charts import drawing
from compressbench.scenarios.checks import FactRecord

NASTY = [
    "</script><img src=x onerror=alert(1)>",
    "constructor",
    "__proto__",
    "a.b[0] \"'\\ $x$ {{ 7 * 7 }}",
    "\x1b[2J\x00\u202e 中文",
]


def run(side, repetition=0, *, tokens=1000, correct=4, calls=1, status="completed", answer="done"):
    """Four facts, of which the first `correct` are right."""
    steps = [
        Step(turn=n + 1, purpose="agent", model="m", main=True, input_tokens=tokens, reduced=side != "off")
        for n in range(calls)
    ]
    facts = [
        FactRecord(
            fact=f"fact {n}",
            kind="value" if n else "rule",
            value=f"V-{n}",
            outcome="correct" if n < correct else "missing",
            fate="kept" if n < correct else "removed",
            depth=n / 3,
            compactions=n,
        )
        for n in range(4 if status == "completed" else 0)
    ]
    return Run(
        side=side,
        repetition=repetition,
        seed=repetition,
        position=0,
        case=str(repetition),
        status=status,
        steps=steps,
        facts=facts,
        parts={part: PartRecord() for part in PARTS},
        answers=[answer] if facts else [],
    )


def section(sides, *, pairs=3, scenario="s", player="model", calls=1):
    """`sides` maps a name to the arguments of `run`, or to a function from a repetition to them."""
    runs = [
        run(name, n, calls=calls, **(given(n) if callable(given) else given))
        for n in range(pairs)
        for name, given in ({"off": {}} | sides).items()
    ]
    records = [SideRecord(name=name, fingerprint=name, reducer=name) for name in sides if name != "off"]
    return Section(
        scenario=scenario,
        fingerprint=scenario,
        player=player,
        model="m",
        estimator="PieceEstimator()",
        varies=True,
        order="alternate",
        sides=[SideRecord(name="off", fingerprint="off"), *records],
        created="2026-01-01T00:00:00+00:00",
        runs=runs,
    )


def report(sides, **options):
    return cb.Report([section(sides, **options)])


def texts(picture):
    """Each line of text in a chart or an SVG file."""
    svg = picture if isinstance(picture, bytes) else drawing.svg(picture)
    return [text.strip() for text in ElementTree.fromstring(svg).itertext() if text.strip()]


_BROKEN_WORDS = """root => {
  const broken = [], walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode())
    for (const word of walker.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
    }
  return broken;
}"""


def broken_words(locator):
    """The words and numbers in this part of a page that the browser split over two lines."""
    return locator.evaluate(_BROKEN_WORDS)
