"""Printing that any terminal can take."""

import sys

from compressbench.escaping import visible


def say(text: str = "", *, error: bool = False) -> None:
    """Print, with escapes for control characters and for whatever the stream cannot encode."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
