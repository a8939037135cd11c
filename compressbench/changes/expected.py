"""Whether the settings that a user applied show in the later logs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from compressbench.analysis.wording import duration
from compressbench.changes.periods import MARGIN, Periods, SeenLog
from compressbench.changes.signs import CODEX_CHARACTERS
from compressbench.errors import ConfigError
from compressbench.harnesses.base import HarnessFacts
from compressbench.harnesses.known import HARNESSES
from compressbench.scrub import scrub
from compressbench.text import count, joined

Expected = Mapping[str, Mapping[str, Any]]

_WINDOWS = ("env.CLAUDE_CODE_AUTO_COMPACT_WINDOW", "autoCompactWindow", "model_auto_compact_token_limit")
_CACHE_LIFE = "env.CLAUDE_CODE_PROMPT_CACHE_TTL"
_OUTPUT_LIMITS = ("bashOutputMaxChars", "tool_output_token_limit")
_LEAST_BASH_OUTPUT = 4000


class Applied(NamedTuple):
    """One setting that was applied, and how many later sessions show that it `held` and that it `failed`.

    `failure` says what those that failed did, and `untested` why the others cannot tell.
    """

    name: str
    held: int
    failed: int
    failure: str
    untested: str

    @property
    def took_effect(self) -> bool | None:
        return not self.failed if self.held or self.failed else None

    @property
    def text(self) -> str:
        if self.took_effect is None:
            return f"The logs cannot tell whether {self.name} took effect: {self.untested}."
        if self.took_effect:
            return f"{self.name} took effect in {count(self.held, 'session')}."
        where = f"in {self.failed:,} of {count(self.held + self.failed, 'session')} that could show it"
        return f"{self.name} did not take effect {where}: {self.failure}."


def checked_expected(given: object) -> Expected:
    if not isinstance(given, Mapping) or not all(
        name in HARNESSES and isinstance(settings, Mapping) for name, settings in given.items()
    ):
        names = " or ".join(map(repr, HARNESSES))
        raise ConfigError(f"expected must map {names} to that harness's settings, as tuning.settings does")
    for settings in given.values():
        for path, value in _leaves(settings):
            if path in (*_WINDOWS, *_OUTPUT_LIMITS) and not (str(value).isdecimal() and int(value)):
                raise ConfigError(f"in expected, {path} must be a whole number above 0, not {value!r}")
    return given


def settings_changed(settings: Mapping[str, Any]) -> set[str]:
    """What these settings change. All but a window, a cache life and an output limit may hide definitions."""
    kinds = dict.fromkeys(_WINDOWS, "window") | dict.fromkeys(_OUTPUT_LIMITS, "output limit")
    kinds[_CACHE_LIFE] = "cache life"
    return {kinds.get(path, "definitions") for path, _ in _leaves(settings)}


def check_applied(settings: Mapping[str, Any], periods: Periods) -> Iterator[Applied]:
    """A settings file can hold keys, so the value of an unknown setting is never shown."""
    harness, unknown = HARNESSES[periods.format], []
    switches = _switches(harness, periods)
    for path, value in _leaves(settings):
        name = scrub(f"{path.removeprefix('env.')}={value}")
        if path in _WINDOWS:
            yield _window(name, int(value), periods)
        elif path == _CACHE_LIFE:
            yield _cache_life(name, harness, periods.after)
        elif path in _OUTPUT_LIMITS:
            yield _output_limit(name, int(value), periods)
        elif (path, str(value)) in switches:
            yield _removal(*switches[path, str(value)], periods.after)
        else:
            unknown.append(scrub(path))
    if unknown:
        yield Applied(joined(list(dict.fromkeys(unknown))), 0, 0, "", "no log shows that")


def _window(name: str, window: int, periods: Periods) -> Applied:
    held, wrong, triggers = 0, [], set()
    for log in periods.after:
        triggers.add(trigger := periods.trigger(log.signs.model, window))
        early = [one.at for one in log.signs.compactions if one.at * MARGIN**2 < trigger]
        if log.signs.largest > trigger * MARGIN:
            wrong.append(
                f"the context grew to {log.signs.largest:,} tokens, and should compact at {trigger:,}"
            )
        elif early:
            wrong.append(f"it compacted at {early[0]:,} tokens, and should at {trigger:,}")
        else:
            held += bool(log.signs.compactions)
    untested = f"no later session grew to {min(triggers, default=window):,} tokens"
    return Applied(name, held, len(wrong), wrong[-1] if wrong else "", untested)


def _cache_life(name: str, harness: HarnessFacts, later: Sequence[SeenLog]) -> Applied:
    wanted = next((life.cache_ttl for life in harness.cache_lives() if life.name == name), None)
    lives = [log.signs.cache_ttl for log in later if log.signs.cache_ttl]
    others = [life for life in lives if life != wanted]
    failure = f"the cache lasted {duration(others[-1])}" if others else ""
    return Applied(
        name, len(lives) - len(others), len(others), failure, "no later session wrote to the cache"
    )


def _output_limit(name: str, value: int, periods: Periods) -> Applied:
    limit = round(value * CODEX_CHARACTERS) if periods.format == "codex" else max(value, _LEAST_BASH_OUTPUT)
    # Output that a harness cuts by default is cut under any limit, and so shows nothing.
    longest = max((log.signs.longest_output for log in periods.before), default=0)
    signs = [log.signs for log in periods.after]
    too_long = [one.longest_output for one in signs if one.longest_output > limit * MARGIN]
    held = sum(
        one.longest_output <= limit * MARGIN and 0 < (one.cut_at or 0) <= max(longest * 1.01, limit * MARGIN)
        for one in signs
    )
    failure = f"{max(too_long, default=0):,} characters of one output were sent"
    return Applied(name, held, len(too_long), failure, "no later output was of a length that it would cut")


def _switches(harness: HarnessFacts, periods: Periods) -> dict[tuple[str, str], tuple[str, tuple[str, ...]]]:
    """By a setting's path and value: its name, and the definitions that it takes off the prefix."""
    sent = {name for log in (*periods.before, *periods.after) for name in _definitions(log)}
    return {
        (path, str(value)): (switch.adjustment.name, switch.definitions)
        for switch in harness.switches(sent)
        for path, value in _leaves(switch.adjustment.settings)
    }


def _removal(name: str, definitions: Sequence[str], later: Sequence[SeenLog]) -> Applied:
    listing = [_definitions(log) for log in later if log.profile.threads[0].offered]
    kept = [still for sent in listing if (still := sent.intersection(definitions))]
    failure = f"{min(kept[-1])} was still sent" if kept else ""
    return Applied(name, len(listing) - len(kept), len(kept), failure, "they do not list tools and skills")


def _definitions(log: SeenLog) -> set[str]:
    return {bill.definition for bill in log.profile.threads[0].definitions}


def _leaves(settings: Mapping[str, Any], table: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its path, such as `env.NAME`. A list gives each of its items."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{table}{key}.")
        else:
            yield from ((f"{table}{key}", item) for item in (value if isinstance(value, list) else [value]))
