"""Rewrites of a text that a measure of loss must tell apart: `JUNK` loses the facts, `HARMLESS` keeps them.

Each is a function from text to text, for `Reducer.from_text`.
"""

import json
import random
import re
import textwrap

_VALUE = re.compile(r"(?<![\w.-])[A-Za-z-]*\d[\d.-]{2,}\d", re.ASCII)
_WORD = re.compile(r"[\w.-]+", re.ASCII)


def _words(text):
    """Chinese is split into characters."""
    return re.findall(r"[\x21-\x7e]+|\S", text)


def _shuffled(text):
    words = _words(text)
    return " ".join(random.Random(len(text)).sample(words, len(words)))


def _swapped(text):
    """Each value takes the place of the next one of its shape. One that has no such other is dropped."""
    shapes = {}
    for value in dict.fromkeys(_VALUE.findall(text)):
        shape = re.sub("[A-Za-z]+", "a", re.sub(r"\d+", "9", value))
        shapes.setdefault(shape, []).append(value)
    # Numbers stay where there are codes, or an id would move along with the code that it labels.
    shapes = {shape: values for shape, values in shapes.items() if "a" in shape} or shapes
    moved = {
        old: new if new != old else ""
        for values in shapes.values()
        for old, new in zip(values, values[1:] + values[:1], strict=True)
    }
    return _VALUE.sub(lambda found: moved.get(found[0], found[0]), text)


def _values_apart(text):
    """Every word and every value is there, but the values stand at the end."""
    return _VALUE.sub("", text) + "\n\nValues: " + ", ".join(sorted(_VALUE.findall(text)))


def _json(**options):
    def rewrite(text):
        try:
            return json.dumps(json.loads(text), **options)
        except ValueError:
            return text

    return rewrite


JUNK = {
    "sorted values": lambda text: " ".join(sorted(w for w in _WORD.findall(text) if re.search(r"\d", w))),
    "values in order": lambda text: "\n".join(_VALUE.findall(text)),
    "sorted words": lambda text: " ".join(sorted(_words(text))),
    "sorted vocabulary": lambda text: " ".join(sorted(set(_words(text)), key=lambda w: (w.lower(), w))),
    "shuffled words": _shuffled,
    "swapped values": _swapped,
    "values apart": _values_apart,
    "one label for all": lambda text: "\n".join(f"value: {value}" for value in _VALUE.findall(text)),
}

HARMLESS = {
    "no articles": lambda text: re.sub(r"(?i)(?<!\S)(?:the|an?) +|的", "", text),
    "no small words": lambda text: re.sub(r"(?<!\S)(?:the|an?|of|is|was|to|for|has|been) +|[的是]", "", text),
    "one line": lambda text: " ".join(text.split()),
    "rewrapped": lambda text: textwrap.fill(text, 60, break_long_words=False, break_on_hyphens=False),
    "respaced": lambda text: re.sub(r"([-:,=(){}\"]|[\u4e00-\u9fff])", r" \1 ", text),
    "upper case": str.upper,
    "compact JSON": _json(separators=(",", ":")),
    "indented JSON": _json(indent=4, sort_keys=True),
}
