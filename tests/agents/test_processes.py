"""The processes of an agent that hangs end with its run, and no others do."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

import compressbench as cb
from tests.support.agents import ask, pages
from tests.support.server import ModelServer, script

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands need a POSIX shell")


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def ends(pid):
    deadline = time.monotonic() + 3
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not is_running(pid)


def study(agent, **options):
    with ModelServer(script("No codes.")) as server:
        budget = cb.Budget(seconds=2)
        return cb.compare(pages(), cb.Control(), model=server.model(), agent=agent, budget=budget, **options)


async def in_a_helper_thread(command):
    await asyncio.to_thread(subprocess.run, command, shell=True)


def left_behind(command):
    child = subprocess.Popen(command, shell=True, start_new_session=True)
    while child:
        time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        pytest.param(lambda command: subprocess.run(command, shell=True), id="waited for"),
        pytest.param(lambda command: subprocess.run(command, shell=True, timeout=60), id="polled"),
        left_behind,
        in_a_helper_thread,
        pytest.param(os.system, marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")),
    ],
)
def test_a_hung_agents_children_and_grandchildren_end_with_its_run(start, tmp_path):
    def agent(case, endpoint):
        ask(endpoint, case.task[0])
        if first.acquire(blocking=False):
            return start(f"trap '' TERM; sleep 30 & echo $$ $! > '{tmp_path}/ids'; wait")
        return "No codes."

    first = threading.Lock()
    assert sorted(study(agent).runs["status"]) == ["budget-stopped", "completed"]
    assert [ends(int(pid)) for pid in (tmp_path / "ids").read_text("ascii").split()] == [True, True]


def test_the_processes_of_other_runs_and_of_the_user_are_left_alone():
    def agent(case, endpoint):
        ask(endpoint, case.task[0])
        if first.acquire(blocking=False):
            hung.append(subprocess.Popen(["sleep", "30"]))
            started.set()
            hung[0].wait()
        started.wait()
        others.append(subprocess.Popen(["sleep", "30"]))  # as a server that later runs would share
        return "No codes."

    first, started = threading.Lock(), threading.Event()
    hung, others = [], [subprocess.Popen(["sleep", "30"])]
    try:
        study(agent, repetitions=2, concurrency=2)
        assert ends(hung[0].pid)
        assert [is_running(child.pid) for child in others] == [True] * 4
    finally:
        for child in (*hung, *others):
            child.kill()
            child.wait()
