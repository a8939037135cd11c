"""The commands on one conversation: `status`, `squeeze` and `map`."""

import tempfile
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from compressbench.cli.output import say
from compressbench.errors import ConfigError, FileError
from compressbench.files import check_writable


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


_DEFAULT_TARGET = "60k"


def squeeze(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="An agent's log or a saved session.")],
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="The tokens to get under, such as 60000 or 60k.")
    ] = _DEFAULT_TARGET,
    *,
    summarizer: Annotated[
        str,
        typer.Option(
            metavar="MODEL", help="A cheap model to write summaries: PROVIDER:NAME, NAME@URL or local."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="NEW", help="Where to save the squeezed session, as JSON.")],
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="A model to pick the spans. Without it, the oldest are picked."
        ),
    ] = None,
    concurrency: Annotated[int, typer.Option(help="Summaries in flight at once.")] = 5,
    max_span_input_tokens: Annotated[int, typer.Option(help="Split spans that are larger.")] = 30_000,
    max_summary_tokens: Annotated[int, typer.Option(help="The summarizer's output limit.")] = 2_048,
    min_span_tokens: Annotated[int, typer.Option(help="Leave spans that are smaller.")] = 200,
    max_snap_steps: Annotated[int, typer.Option(help="Messages that a picked edge may move.")] = 5,
    reasoning_effort: Annotated[str | None, typer.Option(help="The summarizer's, such as low.")] = None,
) -> None:
    """Replace old parts of a conversation with summaries, and save it as NEW.

    LOG is never changed, and NEW keeps every original message. The parts are sent to the summarizer. A
    summary that is cut off, empty or no smaller is not used. If the squeeze stops early, NEW holds what
    was done. The exit status is 1 if the target was not met.

    A squeeze invalidates the provider's prompt cache: the next call pays in full from the first summary on.
    """
    import compressbench as cb

    squeezer = cb.Squeeze(
        model=model,
        summarizer=summarizer,
        concurrency=concurrency,
        max_span_input_tokens=max_span_input_tokens,
        max_summary_tokens=max_summary_tokens,
        min_span_tokens=min_span_tokens,
        max_snap_steps=max_snap_steps,
        reasoning_effort=reasoning_effort,
    )
    session = cb.read_session(log)
    _check_destination(out.expanduser(), log.expanduser())
    for note in session.notes:
        say(f"note: {note}", error=True)
    events, outcome = len(session.log), None
    try:
        outcome = squeezer.apply(session, target)
        say(str(outcome))
    finally:
        if outcome or len(session.log) > events:
            say(f"Saved {session.save(out)}")
    if not outcome.target_met:
        raise typer.Exit(1)


def _check_destination(out: Path, log: Path) -> None:
    """Find out now, before anything is paid for."""
    try:
        if out.exists() and out.samefile(log):
            raise ConfigError(f"--out must not be the log itself, {log}")
        if out.exists() and not _is_replaceable(out):
            raise FileError(f"cannot write {out}: it exists and is not a saved session; choose a new name")
        check_writable(out.parent)
    except OSError as error:
        raise FileError(f"cannot write {out}: {error.strerror}") from None


def _is_replaceable(out: Path) -> bool:
    """Only an empty file or an earlier result. Anything else may be a log, such as a subagent's."""
    from compressbench.session.session import SCHEMA

    if not out.is_file():
        return False
    with out.open("rb") as stream:
        head = stream.read(100)
    return not head or SCHEMA.encode() in head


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
    what the model saw at any call. It holds the conversation's whole text. No model is called.

    A squeeze invalidates the provider's prompt cache from its first checkpoint on; the timeline shows where.
    """
    import compressbench as cb
    from compressbench.report.demo_session import demo_session

    if demo == (log is not None):
        raise ConfigError("give either a LOG or --demo")
    page = cb.SessionMap(demo_session() if log is None else cb.read_session(log))
    # Only its owner can enter a folder from mkdtemp, and the page holds the whole conversation.
    file = page.save(out or Path(tempfile.mkdtemp(prefix="compressbench-")) / "map.html")
    say(f"Saved {file}")
    if browser and not webbrowser.open(file.resolve().as_uri()):
        say("No browser could be opened; open that file in one.", error=True)
