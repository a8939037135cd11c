"""The study of docs/evidence/real-model.md: Granite answers questions, beside what the ideal reader predicts.

    python benchmarks/real_model.py QUESTIONS.jsonl [FOLDER]

The file has the columns question, answers and context. FOLDER gets both reports, the picture and a store, so
the same command resumes.
"""

import re
import sys
from pathlib import Path

import pandas as pd

import compressbench as cb

ROWS = 60


def closest_passages(messages):
    """Keep the two passages that share the most words with the question."""
    *_, context, question = messages
    asked, passages = words(question["content"]), context["content"].split("\n\n")
    closest = sorted(passages, key=lambda passage: -len(asked & words(passage)))[:2]
    context["content"] = "\n\n".join(passage for passage in passages if passage in closest)
    return messages


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def main(questions, folder="compressbench-results/real-model"):
    rows, folder = pd.read_json(questions, lines=True), Path(folder)
    scenario = cb.Scenario.from_frame(rows, name=Path(questions).stem)
    sides = {
        "LLMLingua": cb.LLMLingua(rate=0.5),
        "first and last lines": cb.LineReducer(limit=1400),
        "closest passages": cb.Reducer.from_messages(closest_passages, version=1),
    }
    options = {"repetitions": ROWS, "store": folder / "store", "budget": cb.Budget(seconds=3600)}
    real = cb.compare(scenario, sides, model=cb.LocalModel(max_tokens=200), **options)
    real.save(folder / "granite.json")
    real.save(folder / "granite.svg")
    ideal = cb.compare(scenario, sides, **options)
    ideal.save(folder / "ideal.json")
    print(real, ideal, sep="\n\n")

    right = pd.concat({"granite": _right(real), "ideal reader": _right(ideal)}, axis="columns")
    print("\nRight answers:", right.groupby("side").sum(), sep="\n")
    print("\nGranite's, by what the ideal reader predicted:")
    print(right.groupby(["side", "ideal reader"])["granite"].agg(["sum", "count"]))
    again = real.rescore(cb.Scenario.from_frame(rows, score="f1"))
    print("\nToken F1:", again.runs.groupby("side")["fact_coverage"].mean(), sep="\n")


def _right(report):
    return report.runs.set_index(["side", "row"])["fact_coverage"]


if __name__ == "__main__":
    main(*sys.argv[1:])
