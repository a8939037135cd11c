"""Write docs/reference/api.md from the docstrings, and docs/reference/shell.md from the commands' help.

Run `python docs/make_reference.py` after you change either. A test fails until you do.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import typer.main

import compressbench as cb
from compressbench.cli import app
from compressbench.shipping.compressor import Compressor

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/make_reference.py. Change the source, and run that again. -->"
WIDTH = 110

# Each chapter holds the public names that come from these parts of the package.
CHAPTERS = {
    "Studies": ("api", "planning", "tuning", "changes", "engine", "agents", "pricing", "panel"),
    "Results": ("report", "analysis"),
    "Reducers": ("reducers", "shipping"),
    "Scenarios": ("scenarios", "facts"),
    "Sessions": ("logs", "session", "message"),
    "Models": ("models",),
    "DeepSeek Harness": ("dsh",),
    "Errors": ("errors",),
}
# Classes that the library makes, so that their constructors are of no use to a reader.
RESULTS = (cb.Change, cb.Profile, cb.Tuning, Compressor)
# Members that only the library itself calls.
INTERNAL = {
    cb.Budget: "reached",
    cb.Case: (
        "asked_at evidence evidence_in is_forbidden places question_fingerprint values_asked_at with_coined"
    ),
    cb.Compact: "prefix_cut reading replaces trigger",
    cb.Fact: "as_coined_in coined with_labels",
    cb.Message: "is_pinned place",
    cb.Prices: "rates",
    cb.Scenario: "halves identity_of",
    cb.Session: "end_round held_by hold shows",
    cb.Side: "models",
    cb.dsh.Plugin: "identity install secrets",
    cb.dsh.Pruner: "config",
    Compressor: "reduce",
}
# Names that no reader needs: a second name for one class, and the type of a hook.
UNLISTED = ("errors.CompressbenchError", "hooks.OpenAIAgentsHook")

SECTION = re.compile(r"^([A-Z]\w+):\n((?:(?: {4}.*)?\n)+)", re.MULTILINE)
DOCTEST_OPTION = re.compile(r" +# doctest: .*")
ENTRY = re.compile(r"^(\S[^:\n]*): ", re.MULTILINE)


def public(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Each public class and function under the name that users write, those of submodules included."""
    own = [
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    for name in sorted(getattr(module, "__all__", own)):
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value, f"{prefix}{name}.")
        elif callable(value) and not name.startswith("_") and prefix + name not in UNLISTED:
            yield prefix + name, value


def members(owner: type) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties that a class defines."""
    for name, value in vars(owner).items():
        if name in INTERNAL.get(owner, "").split():
            continue
        if isinstance(value, classmethod | staticmethod):
            value = value.__func__
        is_member = inspect.isfunction(value) or isinstance(value, property | cached_property)
        if is_member and value.__doc__ and (name == "__call__" or not name.startswith("_")):
            yield name, value


def plain(default: Any) -> Any:
    """A default as it reads on every platform, or `...` for one that is an object."""
    if isinstance(default, Path):
        return default.as_posix()
    if default is inspect.Parameter.empty or isinstance(default, str | int | float | tuple | None):
        return default
    return ...


def signature(name: str, value: Any) -> str:
    """A call with its defaults. Annotations are left out, since each Python prints them differently."""
    if not callable(value):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty, default=plain(parameter.default))
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    call = f"{name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")
    if inspect.iscoroutinefunction(value):
        return f"await {call}"
    return call


def section(match: re.Match[str]) -> str:
    """One indented part of a docstring, such as `Args:`, as Markdown."""
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if body.startswith(">>>"):
        example = DOCTEST_OPTION.sub("", body)
        return f"```pycon\n{example}\n```\n\n"
    if title in ("Args", "Attributes", "Raises"):
        body = ENTRY.sub(r"- `\1`: ", body)
    return f"{title}:\n\n{body}\n\n"


def prose(value: Any) -> str:
    return SECTION.sub(section, inspect.cleandoc(value.__doc__ or "") + "\n").strip()


def heading(name: str, value: Any) -> str:
    """A class says that it is one, since anchors ignore case and `profile` is not `Profile`."""
    return f"class {name}" if inspect.isclass(value) else name


def link(name: str, value: Any) -> str:
    anchor = heading(name, value).lower().replace(".", "").replace(" ", "-")
    return f"[`{name}`](#{anchor})"


def entry(name: str, value: Any) -> Iterator[str]:
    yield f"### {heading(name, value)}"
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if not is_error and value not in RESULTS:
        call = textwrap.fill(signature(name, value), WIDTH, subsequent_indent="    ", break_on_hyphens=False)
        yield f"```text\n{call}\n```"
    yield prose(value)
    if inspect.isclass(value):
        for member_name, member in members(value):
            yield f"#### `{signature(f'{name}.{member_name}', member)}`"
            yield prose(member)


def api_page() -> str:
    chapter_of = {part: chapter for chapter, parts in CHAPTERS.items() for part in parts}
    chapters: dict[str, dict[str, Any]] = {chapter: {} for chapter in CHAPTERS}
    for name, value in [*public(cb, ""), ("Compressor", Compressor)]:
        part = value.__module__.split(".")[1]
        chapters[chapter_of[part]][name] = value

    contents = ["| Chapter | Names |", "|---|---|"]
    blocks = []
    for chapter, names in chapters.items():
        links = [link(name, value) for name, value in names.items()]
        contents.append(f"| {chapter} | {', '.join(links)} |")
        blocks.append(f"## {chapter}")
        for name, value in names.items():
            blocks += entry(name, value)
    opening = "These names are in `cb`, after `import compressbench as cb`. A reducer makes a `Compressor`."
    return page("Python API", opening, "\n".join(contents), *blocks)


def option_row(parameter: Any) -> str:
    names = ", ".join(f"`{name}`" for name in [*parameter.opts, *parameter.secondary_opts])
    if parameter.param_type_name == "argument":
        names = f"`{parameter.metavar or parameter.name.upper()}`"
    text = " ".join((parameter.help or "").split()).replace("|", r"\|")
    if parameter.secondary_opts and parameter.default:
        text += " On by default."
    elif parameter.default and parameter.show_default:
        text += f" Default: `{parameter.default}`."
    return f"| {names} | {text} |"


def shell_page() -> str:
    blocks = []
    for name, command in typer.main.get_command(app).commands.items():
        rows = ["| Argument | Meaning |", "|---|---|", *map(option_row, command.params)]
        blocks += [f"## compressbench {name}", inspect.cleandoc(command.help), "\n".join(rows)]
    opening = "`--help` shows the same text. [Running a study](studies.md#the-shell) has the exit statuses."
    return page("Shell commands", opening, *blocks)


def page(title: str, *blocks: str) -> str:
    return "\n\n".join([NOTICE, f"# {title}", *filter(None, blocks)]) + "\n"


def pages() -> dict[Path, str]:
    return {FOLDER / "api.md": api_page(), FOLDER / "shell.md": shell_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
