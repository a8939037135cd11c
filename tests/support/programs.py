"""The real Claude Code and Codex, each run in a sandbox against one server on loopback.

    claude = ClaudeCode(tmp_path)
    requests, bill = claude.play(Shell("ls"), "Done.", settings={"bashOutputMaxChars": 4000})
    cb.profile(claude.logs)

`COMPRESSBENCH_HARNESSES` names the folder that `.ci/harnesses` fills. The sandbox has an empty home, a clean
environment, no /etc and a network of its own, in which only the server's port leads anywhere.
"""

import json
import os
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from compressbench.harnesses.base import merged_settings
from tests.support.scripted import ScriptedModel, in_turn
from tests.support.server import ModelServer

HOME = "/home/user"
WORK = f"{HOME}/work"

# Runs in the sandbox: it opens the port there, hands the socket out to the test, and becomes the program.
_OPEN_PORT = """
import os, socket, sys
channel, port, *command = sys.argv[1:]
with socket.socket(fileno=int(channel)) as out, socket.create_server(("127.0.0.1", int(port))) as listener:
    socket.send_fds(out, [b"!"], [listener.fileno()])
os.execv(command[0], command)
"""


def installed():
    if not (folder := os.environ.get("COMPRESSBENCH_HARNESSES")):
        pytest.skip("COMPRESSBENCH_HARNESSES names no folder that .ci/harnesses has filled")
    return Path(folder)


class Program:
    """A program with its home in `folder`. Its sessions add up in `logs`, and `work` is the project."""

    variables = {}  # noqa: RUF012

    def __init__(self, folder):
        self.packages = installed()
        self.home = Path(folder)
        self.work = self.home / "work"
        self.work.mkdir(parents=True)

    def play(self, *replies, **options):
        """One session with a model that gives these replies in turn. Gives its requests and its bill."""
        model = ScriptedModel(in_turn(*replies))
        with ModelServer(model) as server:
            self.run(server.url, "Go.", **options)
        return server.requests, model.bill

    def execute(self, command, url, variables, *, cwd=WORK, shared=(), timeout=300):
        """Run a command in the sandbox, and give what it printed. It can also write to `shared` folders."""
        address = urlsplit(url)
        assert address.hostname == "127.0.0.1"
        variables = {"PATH": "/usr/bin", "HOME": HOME, "SHELL": "/bin/bash", "LANG": "C.UTF-8", **variables}
        sandbox = [
            *(self.packages / "bubblewrap/bin/bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent"),
            *("--ro-bind", "/usr", "/usr", "--ro-bind", self.packages / "node_modules", "/packages"),
            *(
                "--symlink",
                "usr/bin",
                "/bin",
                "--symlink",
                "usr/lib",
                "/lib",
                "--symlink",
                "usr/lib64",
                "/lib64",
            ),
            *(
                "--proc",
                "/proc",
                "--dev",
                "/dev",
                "--tmpfs",
                "/tmp",
                "--bind",
                self.home,
                HOME,
                "--chdir",
                cwd,
            ),
        ]
        for folder in shared:
            sandbox += ["--bind", folder, folder]
        with _relaying(address.port) as channel:
            done = subprocess.run(
                [*sandbox, "/usr/bin/python3", "-Sc", _OPEN_PORT, str(channel), str(address.port), *command],
                env=variables,
                pass_fds=[channel],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout


class ClaudeCode(Program):
    format = "claude-code"
    variables = {  # noqa: RUF012
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }

    @property
    def logs(self):
        return self.home / ".claude/projects"

    @property
    def binary(self):
        return _inside(self.packages, "@anthropic-ai/claude-code-linux-*/claude")

    def run(self, url, prompt, *, settings=None, model="claude-opus-5-6", resume=False, arguments=()):
        """One prompt, with `settings` in the user's settings.json. Gives the JSON that it prints."""
        allowed = {"permissions": {"allow": ["Bash", "Read", "Edit", "Write", "Agent", "Skill"]}}
        (self.home / ".claude").mkdir(exist_ok=True)
        (self.home / ".claude/settings.json").write_text(
            json.dumps(merged_settings([allowed, settings or {}])), "utf-8"
        )
        command = [self.binary, "-p", prompt, "--output-format", "json", "--model", model, *arguments]
        command += ["--permission-mode", "default"]
        if resume:
            command.append("--continue")
        server = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "dummy"}
        return json.loads(self.execute(command, url, self.variables | server))


class Codex(Program):
    format = "codex"
    quiet = {  # noqa: RUF012
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "features": dict.fromkeys(["plugins", "apps", "daemon_auto_start", "daemon_updates"], False),
    }

    @property
    def logs(self):
        return self.home / ".codex/sessions"

    @property
    def binary(self):
        return _inside(self.packages, "@openai/codex-linux-*/vendor/*/bin/codex")

    def configure(self, settings):
        (self.home / ".codex").mkdir(exist_ok=True)
        lines = _toml(merged_settings([self.quiet, settings]))
        (self.home / ".codex/config.toml").write_text("\n".join(lines), "utf-8")

    def run(self, url, prompt, *, settings=None, model="gpt-6.3-astra", resume=False, arguments=()):
        """One prompt, with `settings` in config.toml, where an unknown key is an error. Gives the answer."""
        provider = {"name": "mock", "base_url": url, "env_key": "MOCK_KEY", "wire_api": "responses"}
        provider |= {"request_max_retries": 0, "stream_max_retries": 0}
        base = {"model": model, "model_provider": "mock", "model_providers": {"mock": provider}}
        base |= {"approval_policy": "never", "sandbox_mode": "workspace-write"}
        self.configure(merged_settings([base, settings or {}]))
        command = [self.binary, "exec", "--strict-config", "--skip-git-repo-check", *arguments]
        if resume:
            command += ["resume", "--last"]
        return self.execute([*command, prompt], url, {"MOCK_KEY": "dummy"}).strip()


def _inside(packages, pattern):
    """Where the sandbox sees an installed file."""
    (file,) = (packages / "node_modules").glob(pattern)
    return f"/packages/{file.relative_to(packages / 'node_modules')}"


def _toml(table, prefix=""):
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _toml(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name} = {json.dumps(value)}"


@contextmanager
def _relaying(port):
    """Gives a descriptor for the sandbox to send its listening socket on. Connections go to our `port`."""
    ours, theirs = socket.socketpair()
    with ours:
        relay = threading.Thread(target=_accept, args=(ours, port), daemon=True)
        relay.start()
        try:
            with theirs:
                yield theirs.fileno()
        finally:
            relay.join()


def _accept(channel, port):
    for descriptor in socket.recv_fds(channel, 1, 1)[1]:
        with socket.socket(fileno=descriptor) as listener:
            while channel not in select.select([listener, channel], [], [])[0]:  # it closes at the end
                threading.Thread(target=_copy, args=(listener.accept()[0], port), daemon=True).start()


def _copy(client, port):
    with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        other = {client: server, server: client}
        while True:
            source = select.select(list(other), [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            other[source].sendall(data)
