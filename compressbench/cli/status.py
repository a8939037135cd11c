"""`compressbench status`: how large a conversation is."""

from pathlib import Path
from typing import Annotated

import typer

from compressbench.cli.output import say


def status(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="An agent's log or a saved session.")],
    budget: Annotated[
        str | None, typer.Argument(metavar="BUDGET", help="Tokens to compare with, such as 60000 or 60k.")
    ] = None,
    summarizer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Check that this model is ready to write summaries.")
    ] = None,
) -> None:
    """Show a conversation's size, and what a squeeze still needs.

    It prints the messages and estimated tokens that the model now sees, and how far they are over or under
    BUDGET. It changes nothing and calls no model. A squeeze invalidates the provider's prompt cache, so a
    conversation that is under its budget is best left alone.
    """
    import compressbench as cb

    squeeze, session = cb.Squeeze(summarizer=summarizer), cb.read_session(log)
    say(str(squeeze.status(session, budget)))
    for note in session.notes:
        say(f"note: {note}", error=True)
