"""The `compressbench` command: a thin front end over the public names."""

import typer

from compressbench.cli.logs import before_after, profile, replay, tune
from compressbench.cli.output import say
from compressbench.cli.sessions import session_map, squeeze, status
from compressbench.cli.studies import report, run
from compressbench.errors import CompressbenchError

app = typer.Typer(
    help="Measure what context compression saves and what it costs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, such as keys
)
app.command()(run)
app.command()(profile)
app.command()(replay)
app.command()(tune)
app.command()(before_after)
app.command()(report)
app.command()(status)
app.command()(squeeze)
app.command("map")(session_map)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    try:
        app()
    except CompressbenchError as error:
        say(f"error: {error}", error=True)
        raise SystemExit(1) from None
