"""The manual's recipe, as printed, with the real programs in their sandbox and a scripted model."""

import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.scripted import ScriptedModel, Shell, results_of
from tests.support.server import VALUE, ModelServer
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.harness


def read_then_quote(body):
    if not (results := results_of(body)):
        return Shell("find . -type f -exec cat {} +")
    found = re.findall(rf"The ([a-z ]+) is ({VALUE.pattern})\.", results[0])
    return "\n".join(f"{name}: {value}" for name, value in found) or "I found nothing."


def test_the_recipe_compares_two_settings_of_each_program(fresh, monkeypatch):
    programs = {"claude": fresh("claude-code"), "codex": fresh("codex")}

    def in_sandbox(command, *, cwd, env, **_):
        program = programs[command[0]]
        added = {name: value for name, value in env.items() if os.environ.get(name) != value}
        url = added.get("ANTHROPIC_BASE_URL") or next(a for a in command if "base_url" in a).split('"')[1]
        if "CODEX_HOME" in added:
            program.configure({})
            Path(added["CODEX_HOME"], "config.toml").write_bytes(
                (program.home / ".codex/config.toml").read_bytes()
            )
        arguments = [program.binary, *command[1:]]
        output = program.execute(arguments, url, program.variables | added, cwd=cwd, shared=[cwd.parent])
        return SimpleNamespace(stdout=output)

    (recipe,) = (code for need, code, _ in blocks(ROOT / "docs/reference/harnesses.md") if need == "key")
    recipe = recipe.replace("import subprocess\n", "").replace("repetitions=20", "repetitions=2")
    names = {"subprocess": SimpleNamespace(run=in_sandbox, DEVNULL=subprocess.DEVNULL)}
    with ModelServer(ScriptedModel(read_then_quote)) as server:
        for provider, model in (("anthropic", "claude-opus-5-6"), ("openai", "gpt-6.3-astra")):
            assert f"{provider}:{model}" in recipe
            recipe = recipe.replace(f"{provider}:{model}", f"{model}@{server.url}")
        exec(recipe, names)
    for report in (names["for_claude"], names["for_codex"]):
        assert set(report.runs["status"]) == {"completed"}
        off, short = (report.runs[report.runs["side"].eq(side)] for side in ("off", "short output"))
        assert short["input_tokens"].max() < off["input_tokens"].min()
        assert short["facts_correct"].sum() < off["facts_correct"].sum()
        assert "not-applied" not in set(report.verdicts["verdict"])
