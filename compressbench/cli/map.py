"""`compressbench map`: a conversation's map, in the browser."""

import tempfile
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from compressbench.cli.output import say
from compressbench.errors import ConfigError


def session_map(
    log: Annotated[
        Path | None, typer.Argument(metavar="LOG", help="An agent's log or a saved session.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Show made-up data in place of a log.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Where to save it. By default, a temporary folder."),
    ] = None,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open it in the browser.")] = True,
) -> None:
    """Show what is in a conversation, and what each squeeze did to it.

    The map is one offline HTML file with a timeline, each summary beside the messages that it replaced, and
    what the model saw after each squeeze. It holds the conversation's whole text. No model is called.

    A squeeze invalidates the provider's prompt cache from its first checkpoint on; the timeline shows where.
    """
    import compressbench as cb
    from compressbench.context.demo import demo_session

    if demo == (log is not None):
        raise ConfigError("give either a LOG or --demo")
    page = cb.SessionMap(demo_session() if log is None else cb.read_session(log))
    # Only its owner can enter a folder from mkdtemp, and the page holds the whole conversation.
    file = page.save(out or Path(tempfile.mkdtemp(prefix="compressbench-")) / "map.html")
    say(f"Saved {file}")
    if browser and not webbrowser.open(file.resolve().as_uri()):
        say("No browser could be opened; open that file in one.", error=True)
