"""Keeps users' and models' text from acting on a terminal or a page."""

import re

# What acts on a terminal, reorders the text around it, or cannot be written as XML or UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """With escapes in place of control characters. Tabs and line feeds stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
