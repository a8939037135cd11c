"""What an agent's message may have taken from its context: distinctive values, and quoted passages."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple

from compressbench.facts.matching import UNSPACED
from compressbench.facts.word_index import WORD, keeping
from compressbench.message import Message
from compressbench.wire.content import json_value

_LONGEST_VALUE = 300
_TOKENS = keeping(WORD | set("./-@:") | set(map(chr, range(128, 256))))

_COMMON = {
    name: frozenset(listed.split())
    for name, listed in tomllib.loads(files(__package__).joinpath("common.toml").read_text("utf-8")).items()
}
_KNOWN_PATH = re.compile(r"/(?:usr/(?:local/)?)?s?bin(?:/[\w.]+)?|/dev/\w+|/usr/(?:local/)?\w+")
_KNOWN_CALL = re.compile(r"to(?:Be|Have|Contain|Match|Throw|Equal|Strict)\w*|u?(?:int|float)\d+")
_ENDING = re.compile(r"(?:\w[\w.-]*|\.[\w.-]+)\.([A-Za-z][A-Za-z\d]{0,11}|7z)")
_EMAIL = re.compile(r"[\w.-]+@[\w-]+(?:\.[\w-]+)*\.[^\W\d]{2,}")
_NETWORK = re.compile(
    r"\d{1,3}(?:\.\d{1,3}){3}|(?=.*(?:::|(?::.*){5}))(?=.*\d)[\da-f]{1,4}(?::[\da-f]{0,4}){2,7}",
    re.IGNORECASE,
)
_DOTTED_NUMBER = re.compile(r"v?\d+(?:\.\d+){2,}(?:-[\w.]+)?|(?=.{5})\d+\.\d+")
_KINDS = re.compile(
    # Years and round numbers are as likely made up as looked up.
    r"(?P<number>(?!(?:19|20)\d\d$|\d{1,3}0{3,}$|\d\d00$)\d{4,}(?:-\d+)*|\d{4}(?:-\d+)+)"
    r"|(?P<hash>(?i:(?=.*\d)(?=.*[a-f])[\da-f]{7,}(?:-[\da-f]{4,})*))"
    r"|(?P<identifier>(?=.{6})(?:.*[^\W_]_+[^\W_]|.*[a-z][A-Z]|(?=.*[^\W\d_]).*\d\d).*)"
)
_HYPHENATED = re.compile(r"[^\W_]+(?:-[^\W_]+)+")
# Where words are not spaced, they belong to a name only if punctuation joins them to it.
_PROSE = re.compile(rf"(?<![_{UNSPACED}-])[{UNSPACED}]++(?![/_-]|\.[a-z])|(?<=[a-zA-Z\d])(?=[{UNSPACED}])")
_LEADING_PROSE = re.compile(rf"[{UNSPACED}]*(?=[{UNSPACED}])|")
_STARTS, _ENDS = re.compile(r"(?<!\w)(?<![^\W_]-)", re.ASCII), re.compile(r"(?!\w|-[^\W_])", re.ASCII)
_CODE_SPAN = re.compile(r"`[^`\n]+`")

_OLD_TEXT_KEY = re.compile(r"(?i)(?:old|original|search|target)_?(?:str|string|text|content|code|block)?")
_HUNK = re.compile(r"^(?:@@|\*\*\* Update File:).*\n((?:(?!--- )(?:[ +-].*)?(?:\n|\Z))+)", re.MULTILINE)
# Atomic groups, since a possessive repeat of a group matches wrongly before Python 3.11.5.
_SEARCH_BLOCK = re.compile(r"^[<-]{5,} SEARCH\n((?>(?:(?![<=]{5}).*\n)*))={5}", re.MULTILINE)
_FENCED = re.compile(r"^ *```.*\n((?>(?:(?! *```).*\n)*)) *```", re.MULTILINE)

_NAME_KEY = re.compile(r"(?i)(?<!file)(?<!file_)name$|title|label|slug|branch|^id$")
_NEW_FILE_KEYS = ("content", "file_text")
_LONGEST_NAMING = 120
# What stands before a new name: a definition in code, a command that makes a file or branch, or a naming.
_NAMING = re.compile(
    r"(?:\b(?:def|class|func|function|fn|struct|enum|interface|trait|TABLE) (?:\([^()\n]*\) )?"
    r"|^\+?(?:export )?(?:type|const|var) "
    r"|(?:Add File:|mkdir(?: -p)?|touch|checkout -b|switch -c| >) [\w./-]*"
    r"|(?:\b(?:call|name) (?:it|this)(?: \w+)?|\bnamed|\bcalled|命名为|叫做) ?[`*\"']*)\Z",
    re.MULTILINE,
)


class WrittenValue(NamedTuple):
    """A value, in the `forms` that it may have been seen in, longest first.

    One that is `doubtful` may be English or a library's name, so it counts only where it is set apart.
    """

    kind: str
    forms: tuple[str, ...]
    doubtful: bool = False


class AgentText(NamedTuple):
    """An agent's message: all that it wrote, the values and passages in that, and its calls' arguments."""

    text: str
    arguments: list[tuple[str, str]]
    values: list[WrittenValue]
    passages: list[str]


def read_reply(message: Message) -> AgentText:
    arguments = _arguments(message)
    text = "\n".join([message.text, *(argument for _, argument in arguments)])
    values = values_in(text)
    if any(value.doubtful for value in values):
        commands = [argument for key, argument in arguments if "\n" not in argument and key != "description"]
        apart = "\n".join(commands + _CODE_SPAN.findall(message.text))
        values = [value for value in values if not value.doubtful or _is_named(value, apart, message.text)]
    passages = _FENCED.findall(message.text) if "```" in message.text else []
    for key, argument in [("", message.text), *arguments]:
        passages += _old_texts(key, argument)
    return AgentText(text, arguments, values, passages)


def _is_named(value: WrittenValue, apart: str, prose: str) -> bool:
    name = value.forms[-1]
    return any(name in text and f"{name}(" not in text for text in (apart, prose if "." in name else ""))


def _old_texts(key: str, text: str) -> list[str]:
    """What an edit expects to find in a file: its old text, or a patch's context and removed lines."""
    if _OLD_TEXT_KEY.fullmatch(key):
        return [text]
    if " SEARCH\n" in text:
        return _SEARCH_BLOCK.findall(text)
    hunks = _HUNK.findall(text) if "@@" in text or "*** Update File:" in text else []
    return ["\n".join(line[1:] for line in hunk.split("\n") if line[:1] != "+") for hunk in hunks]


def written(message: Message) -> str:
    """A message's text and its calls' arguments, less the names and escapes of JSON."""
    if not message.tool_calls:
        return message.text
    return "\n".join([message.text, *(argument for _, argument in _arguments(message))])


def with_keys(message: Message) -> str:
    """A message's text, and a `key: value` line for each of its calls' arguments."""
    return "\n".join([message.text, *(f"{key}: {argument}" for key, argument in _arguments(message))])


def coins(reply: AgentText, name: str) -> bool:
    """Whether the agent, which wrote this name first, made it up here and did not just know or guess it."""
    for key in (key for key, argument in reply.arguments if argument.endswith(name)):
        is_new_file = "path" in key.lower() and any(other in _NEW_FILE_KEYS for other, _ in reply.arguments)
        if is_new_file or _NAME_KEY.search(key):
            return True
    end = 0
    while (start := position(name, reply.text, end)) is not None:
        earliest = max(0, start - _LONGEST_NAMING)
        line = max(earliest, reply.text.rfind("\n", earliest, start) + 1)
        if _NAMING.search(reply.text, line, start):
            return True
        end = start + len(name)
    return False


def _arguments(message: Message) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    for call in message.tool_calls:
        try:
            found += _leaves("", json_value(call.arguments))
        except RecursionError:
            found.append(("", call.arguments))
    return found


def _leaves(key: str, data: Any) -> Iterator[tuple[str, str]]:
    if isinstance(data, dict):
        for name, item in data.items():
            yield from _leaves(name, item)
    elif isinstance(data, list):
        for item in data:
            yield from _leaves(key, item)
    else:
        yield key, str(data)


def position(value: str, text: str, start: int = 0) -> int | None:
    """Where the value next stands in the text, exactly and whole."""
    while (start := text.find(value, start)) >= 0:
        if _STARTS.match(text, start) and _ENDS.match(text, start + len(value)):
            return start
        start += 1
    return None


def values_in(text: str) -> list[WrittenValue]:
    tokens = dict.fromkeys(text.encode("utf-8", "replace").translate(_TOKENS).split())
    return list(chain.from_iterable(filter(None, map(_classify, tokens))))


@lru_cache(maxsize=2**16)
def _classify(raw: bytes) -> tuple[WrittenValue, ...]:
    if len(raw) < 4 or (raw.isalpha() and (raw.islower() or raw.istitle())):
        return ()
    token = raw.decode()
    if token.isascii():
        return tuple(_values(token))
    spaced = "".join(c if c.isascii() or unicodedata.category(c)[0] in "LMN" else " " for c in token)
    return tuple(value for part in _PROSE.sub(" ", spaced).split() for value in _values(part))


def _values(token: str) -> Iterator[WrittenValue]:
    token = token.rstrip("./-:@")
    if not 4 <= len(token) <= _LONGEST_VALUE or token.lower() in _COMMON["names"]:
        return
    if _NETWORK.fullmatch(token) or ("@" in token and _EMAIL.fullmatch(token)):
        yield _value("address", token)
    elif ":" in token or "@" in token:
        for part in re.split("[:@]", token):
            yield from _values(part)
    elif "/" in token:
        yield from _path(token)
    else:
        yield from _word(token)


def _word(token: str) -> Iterator[WrittenValue]:
    if token[0] == "-":  # an option, or a line that a patch removes
        yield from (value for value in _values(token.lstrip("-")) if value.kind != "name")
    elif "." in token:
        yield from _dotted(token)
    elif kind := _KINDS.fullmatch(token):
        if not _KNOWN_CALL.fullmatch(token):
            yield _value(str(kind.lastgroup), token)
    elif _is_hyphenated_name(token):
        yield _value("name", token, doubtful=token.count("-") == 1 and not _has_digit(token))


def _path(token: str) -> Iterator[WrittenValue]:
    parts = [part for part in token.lstrip("-").split("/") if part.strip(".")]
    if not parts or _KNOWN_PATH.fullmatch(token) or "/".join(parts).lower() in _COMMON["names"]:
        return
    host = parts[:1] if token.startswith("//") else []  # of a URL
    for part in host:
        yield from _values(part)
    kind = _path_kind(parts)
    if kind is None:
        for part in parts[len(host) :]:
            yield from _values(part)
    elif endings := _path_endings(parts):
        absolute = [token] if token[0] == "/" else []
        yield _value(kind, *absolute, *endings)


def _path_kind(parts: list[str]) -> str | None:
    """A `path`, the `name` of a branch, or None for words with a slash between them, such as `and/or`."""
    if len(parts) > 2 or _is_file(parts[-1]):
        return "path"
    is_branch = len(parts) == 2 and (parts[0] in _COMMON["branches"] or _is_hyphenated_name(parts[1]))
    return "name" if is_branch else None


def _path_endings(parts: list[str]) -> list[str]:
    """The endings that the agent may have been shown, since it joins them to a folder that it knows."""
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    name = parts[-1]
    is_distinctive = (_is_file(name) and name.lower() not in _COMMON["names"]) or _is_hyphenated_name(name)
    return endings if is_distinctive else endings[:-1]


def _is_file(name: str) -> bool:
    return _extension(name) in _COMMON["extensions"]


def _dotted(token: str) -> Iterator[WrittenValue]:
    ending, parts = _extension(token), token.split(".")
    if _DOTTED_NUMBER.fullmatch(token):
        yield _value("number", token, token.removeprefix("v"))
    elif ending in _COMMON["extensions"]:
        yield _value("path", token)
    elif ending in _COMMON["domains"] and token.islower():
        yield _value("address", token)
    elif parts[0] not in _COMMON["libraries"]:
        inner = [value for part in parts for value in _values(part)]
        if ending.islower() and len(parts[0]) > 1 and not any(value.kind != "name" for value in inner):
            inner = [_value("name", token, doubtful=not inner)]
        yield from inner


def _extension(name: str) -> str:
    found = _ENDING.fullmatch(name if name.isascii() else re.sub(r"[^\0-\x7f]", "x", name))
    return found[1] if found else ""


def _is_hyphenated_name(token: str) -> bool:
    """As against hyphenated English, such as `read-only`, `well-known` and `end-to-end`."""
    if "-" not in token or len(token) < 6 or not _HYPHENATED.fullmatch(token):
        return False
    first, *middle, last = parts = token.lower().split("-")
    if middle:
        return _COMMON["joining"].isdisjoint(parts[:-1]) and not all(map(str.isdigit, parts))
    is_english = first in _COMMON["prefixes"] or last in _COMMON["suffixes"] or last.endswith(("ed", "ing"))
    return not (is_english or first.isdigit() or token.lower() in _COMMON["names"])


def _has_digit(token: str) -> bool:
    return any(map(str.isdigit, token))


def _value(kind: str, *forms: str, doubtful: bool = False) -> WrittenValue:
    if not forms[0].isascii():  # without spaces, nothing shows where the sentence ends and the name begins
        forms = tuple(form[at:] for form in forms for at in range(len(_LEADING_PROSE.findall(form)[0]) or 1))
    return WrittenValue(kind, tuple(dict.fromkeys(forms)), doubtful)
