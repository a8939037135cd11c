"""The `compressbench` command: a file per subcommand, each a thin front end over the public names."""

import atexit
import gc
import sys

import typer

from compressbench.cli.output import say
from compressbench.cli.sessions import session_map, squeeze, status
from compressbench.cli.studies import profile, replay, report, run, tune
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
app.command()(report)
app.command()(status)
app.command()(squeeze)
app.command("map")(session_map)


def main() -> None:
    # JupyterLab installs this checker of web addresses, which Altair then loads for a second and never uses.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # A command mostly builds objects that last, so the usual collections cost a sixth of its time in vain.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except CompressbenchError as error:
        say(f"error: {error}", error=True)
        raise SystemExit(1) from None
