"""Every entry of harnesses/, against the real program."""

import itertools
import json
import tomllib

import pytest

import compressbench as cb
from compressbench.harnesses import claude_code, codex
from compressbench.harnesses.base import merged_settings
from compressbench.harnesses.known import HARNESSES, LEAST_SESSIONS, trigger_today, unused
from compressbench.reducers.what_if import KEPT
from tests.support.scripted import Claiming, ScriptedModel, Shell, Use, in_turn, results_of, tools_of
from tests.support.server import ModelServer, error
from tests.support.studies import spending_of

pytestmark = pytest.mark.harness

IDLE = Shell("true")
USUAL = {"claude-code": "claude-opus-5-6", "codex": "gpt-6.3-astra"}
CLAUDE_MODELS = [
    *("opus-5-6", "opus-5", "opus-4-8", "opus-4-7", "sonnet-5-6", "sonnet-5", "haiku-5-5", "fable-5-2"),
    *("opus-4-6", "sonnet-4-6"),
]
WAITING_MODELS = ["opus-4-5", "sonnet-4-5", "haiku-4-5", "opus-4-6[1m]", "sonnet-4-6[1m]", "sonnet-4-5[1m]"]
CODEX_MODELS = ["gpt-6.3-astra", "gpt-5.6-sol", "gpt-5.5", "gpt-5.4"]
WORK_TOOLS = {"Bash", "Read", "Edit", "Write", "Agent", "Skill", "ToolSearch", "exec", "wait"}
WORK_TOOLS |= {"exec_command", "write_stdin", "apply_patch", "view_image", "web_search"}


def output_of(program, *arguments):
    with ModelServer() as server:
        return program.execute([program.binary, *arguments], server.url, program.variables)


@pytest.mark.parametrize("format", HARNESSES)
def test_the_installed_version_is_the_checked_one_and_its_log_says_so(format, fresh):
    (program := fresh(format)).play("Done.")
    (session,) = cb.read_sessions(program.logs)
    assert session.program.version == HARNESSES[format].CHECKED_VERSION


def assert_compacts_at(program, size, **options):
    """Not when the context is a little smaller, and at once when it is a little larger."""
    _, bill = program.play(IDLE, Claiming(IDLE, size - 300), Claiming(IDLE, size + 100), "Done.", **options)
    assert [call.is_summary for call in bill] == [False, False, False, True, False]


@pytest.mark.parametrize(
    ("format", "model"),
    [
        *(("claude-code", f"claude-{model}") for model in CLAUDE_MODELS),
        *(("codex", model) for model in [*CODEX_MODELS, "gpt-6.2-sol"]),
    ],
)
def test_the_default_trigger(format, model, fresh):
    assert_compacts_at(fresh(format), HARNESSES[format].trigger(model), model=model)


def test_the_default_trigger_of_each_model_in_codexs_catalogue(fresh):
    (program := fresh("codex")).configure({})
    models = json.loads(output_of(program, "debug", "models", "--bundled"))["models"]
    assert len(models) > 10
    for model in models:
        assert codex.trigger(model["slug"]) == 0.9 * model["context_window"], model["slug"]


@pytest.mark.parametrize("model", [f"claude-{model}" for model in WAITING_MODELS])
def test_on_other_models_claude_code_compacts_only_when_the_api_refuses(model, fresh):
    capacity = claude_code.trigger(model)
    scripted = ScriptedModel(in_turn(IDLE, Claiming(IDLE, capacity - 30_000), IDLE, "Done."))
    refusals = [error(400, f"prompt is too long: {capacity + 1} tokens > {capacity} maximum")]
    with ModelServer(
        lambda body: refusals.pop() if scripted.calls == 3 and refusals else scripted(body)
    ) as api:
        result = fresh("claude-code").run(api.url, "Go.", model=model)
    assert [call.is_summary for call in scripted.bill] == [False, False, False, True, False]
    assert [usage["contextWindow"] for usage in result["modelUsage"].values()] == [capacity]


@pytest.mark.parametrize(
    ("format", "model", "window"),
    [
        *(("claude-code", "claude-opus-5-6", window) for window in (50_000, *claude_code.WINDOWS, 500_000)),
        *(("claude-code", f"claude-{model}", 300_000) for model in ("opus-4-5", "opus-4-6", "opus-4-6[1m]")),
        *(("codex", "gpt-6.2-sol", window) for window in codex.WINDOWS),
        ("codex", "gpt-6.3-astra", 350_000),
    ],
)
def test_the_trigger_of_a_window(format, model, window, fresh):
    harness = HARNESSES[format]
    settings = harness.window(window).settings
    assert_compacts_at(fresh(format), harness.trigger(model, window), model=model, settings=settings)


@pytest.mark.parametrize("format", HARNESSES)
def test_what_a_compaction_keeps_and_that_its_log_shows_the_setting(format, fresh):
    harness, program, model = HARNESSES[format], fresh(format), USUAL[format]
    at = harness.trigger(model, 150_000)
    replies = Shell("echo old-$((1+1))"), IDLE, Claiming(Shell("echo new-$((1+1))"), at + 100), "Done."
    requests, _ = program.play(*replies, settings=harness.window(150_000).settings)
    after = json.dumps(requests[-1])
    assert "old-2" not in after
    assert ("new-2" in after) == KEPT[format].last_round
    assert ('"Go."' in after) == KEPT[format].prompts
    assert trigger_today(harness, spending_of(program.logs), model) == pytest.approx(at, abs=500)


@pytest.mark.parametrize("life", claude_code.cache_lives(), ids=lambda life: life.name)
def test_a_cache_life_reaches_the_main_conversation_alone(life, fresh):
    program = fresh("claude-code")
    subagent = Use("Agent", {"description": "Look", "prompt": "Look around.", "run_in_background": False})
    _, bill = program.play(subagent, "Seen.", "Done.", settings=life.settings)
    long = life.cache_ttl == 3600
    assert [call.one_hour for call in bill] == [long, False, long]
    (session,) = cb.read_sessions(program.logs)
    assert session.program.cache_ttl == life.cache_ttl


def limits():
    for format, models in (("claude-code", ["claude-opus-5-6"]), ("codex", CODEX_MODELS)):
        for model in models:
            for limit in HARNESSES[format].output_limits(model):
                yield pytest.param(format, model, limit, id=f"{model} {limit.name}")


@pytest.mark.parametrize(("format", "model", "limit"), list(limits()))
def test_an_output_limits_reducer_leaves_what_the_program_sends(format, model, limit, fresh):
    sizes = (3000, 7000, 14_000, 29_500)
    commands = [Shell(f"seq -w 1 99999 | head -c {size}; exit {code}") for size in sizes for code in (0, 1)]
    (plain := fresh(format)).play(*commands, "Done.", model=model)
    requests, _ = (limited := fresh(format)).play(*commands, "Done.", model=model, settings=limit.settings)
    sent = [len(result) for result in results_of(requests[-1])]

    def result_sizes(session):
        return [len(message.text) for message in session.messages if message.is_result]

    report = cb.replay(plain.logs, limit.reducer, transcripts="memory")
    assert result_sizes(report.transcript(side="on")) == pytest.approx(sent, rel=0.02, abs=40)
    assert result_sizes(*cb.read_sessions(limited.logs)) == pytest.approx(sent, rel=0.02, abs=40)


def add_skills(program, number, description="Tidies one made-up part of a project."):
    for at in range(number):
        (folder := program.home / f".claude/skills/tidy-{at}").mkdir(parents=True)
        (folder / "SKILL.md").write_text(
            f"---\nname: tidy-{at}\ndescription: {description}\n---\nGo.", "utf-8"
        )


def as_many_sessions(logs):
    """The one session, as if it had been run often enough for advice."""
    return [next(cb.read_sessions(logs)) for _ in range(LEAST_SESSIONS)]


@pytest.mark.parametrize(
    ("format", "model", "groups"),
    [
        ("claude-code", "claude-opus-5-6", 5),
        ("claude-code", "claude-sonnet-4-6", 5),
        ("codex", "gpt-6.3-astra", 3),
        ("codex", "gpt-5.6-sol", 2),
        ("codex", "gpt-5.5", 1),
    ],
)
def test_each_combination_of_trims_takes_off_what_it_says_and_no_tool_for_work(format, model, groups, fresh):
    def first_call(settings):
        add_skills(program := fresh(format), 2)
        requests, bill = program.play(IDLE, "Done.", model=model, settings=settings)
        return program, set(tools_of(requests[0])), bill[0].total

    program, tools, size = first_call({})
    trims = unused(HARNESSES[format], spending_of(as_many_sessions(program.logs)))
    skills = [trim for trim in trims if "skillOverrides" in trim.adjustment.settings]
    choices = [[trim] for trim in trims if trim not in skills] + ([skills] if skills else [])
    assert len(choices) == groups
    subsets = (subset for n in range(groups) for subset in itertools.combinations(choices, n + 1))
    for chosen in [*(list(itertools.chain(*subset)) for subset in subsets), *([skill] for skill in skills)]:
        _, left, smaller = first_call(merged_settings(trim.adjustment.settings for trim in chosen))
        names = {name for trim in chosen for name in trim.definitions}
        assert left == tools - names
        assert not names & WORK_TOOLS
        assert 0 < size - smaller == pytest.approx(sum(trim.size for trim in chosen), rel=0.2, abs=60), names


@pytest.mark.parametrize("format", HARNESSES)
def test_trims_save_the_dollars_that_they_say_and_are_not_advised_twice(format, fresh):
    harness, prices = HARNESSES[format], cb.Prices(input=5, cache_read=0.5, cache_write=6.25, output=25)

    def dollars(program, settings):
        model = ScriptedModel(in_turn(*(Shell(f"seq {at} 400") for at in range(12)), "Done."))
        with ModelServer(model) as server:
            program.run(server.url, "Go.", settings=settings)
        return model.dollars(prices)

    before = dollars(plain := fresh(format), {})
    history = as_many_sessions(plain.logs)
    trims = unused(harness, spending_of(history, prices))
    text = harness.settings_text(merged_settings(trim.adjustment.settings for trim in trims))
    after = dollars(trimmed := fresh(format), (tomllib if format == "codex" else json).loads(text))
    predicted = sum(trim.cost for trim in trims) / LEAST_SESSIONS
    assert 0.05 < 1 - after / before == pytest.approx(predicted / before, abs=0.03)
    assert unused(harness, spending_of([*history, *cb.read_sessions(trimmed.logs)])) == []


def test_no_skill_is_hidden_from_a_list_at_its_size_limit_since_that_saves_nothing(fresh):
    def first_call(settings):
        add_skills(program := fresh("claude-code"), 60, "Tidies things up. " * 35)
        return program, program.play(IDLE, "Done.", settings=settings)[1][0].total

    program, size = first_call({})
    _, hidden = first_call({"skillOverrides": {"tidy-0": "user-invocable-only"}})
    assert size - hidden < 20
    trims = unused(claude_code, spending_of(as_many_sessions(program.logs)))
    assert [name for trim in trims for name in trim.definitions if name.startswith("skill")] == []


def test_a_hidden_skill_can_still_be_typed_and_then_counts_as_used(fresh):
    add_skills(program := fresh("claude-code"), 1)
    (hide,) = (one for one in claude_code.switches(["skill: tidy-0"]) if "skill: tidy-0" in one.definitions)
    with ModelServer(ScriptedModel(in_turn("Done."))) as server:
        program.run(server.url, "/tidy-0", settings=hide.adjustment.settings)
    assert "skills/tidy-0" in json.dumps(server.requests[0])
    assert spending_of(program.logs).uses["skill: tidy-0"] == 1
