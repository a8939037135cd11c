"""Printing that keeps users' and models' text from acting on the terminal."""

import re
import sys

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(text: str = "", *, error: bool = False) -> None:
    """Print, with escapes for control characters and for whatever the stream cannot encode."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    visible = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
