import asyncio
import json
import sys
import threading

import pytest

from compressbench.blocking import in_thread
from compressbench.errors import ConfigError, ContextOverflowError, MissingExtraError, ModelAccessError
from compressbench.message import Message
from compressbench.models import local
from compressbench.models.base import Request
from compressbench.models.local import LocalModel
from tests.models.calling import ask, ask_many


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[local\]"'):
        LocalModel().check()


@pytest.mark.parametrize(("field", "value"), [("name", ""), ("name", 5), ("max_tokens", 0)])
def test_a_wrong_setting_is_named(field, value):
    with pytest.raises(ConfigError, match=field):
        LocalModel(**{field: value})


def test_a_folder_is_known_by_its_name_and_its_files(tmp_path):
    (folder := tmp_path / "my model").mkdir()
    (folder / "model.safetensors").write_bytes(b"one")
    model = LocalModel(folder)
    before = model.identity()
    (folder / "model.safetensors").write_bytes(b"other")
    assert (model.label, repr(model)) == ("local:my model", "LocalModel(name='my model')")
    assert model.identity() != before
    assert tmp_path.name not in str(before)


@pytest.mark.local_model
def test_a_models_own_code_is_never_run(tmp_path):
    mapped = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": mapped}), encoding="utf-8"
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()", encoding="utf-8")
    with pytest.raises(ModelAccessError, match="cannot load") as caught:
        ask(LocalModel(tmp_path))
    assert not (tmp_path / "ran").exists()
    assert str(tmp_path) not in str(caught.value)


@pytest.mark.local_model
def test_it_calls_a_tool_and_counts_real_tokens():
    reply = ask(LocalModel(), Message("user", "Read the file docs/handbook.md. \ud83d"))
    (call,) = reply.message.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("read", {"path": "docs/handbook.md"})
    assert (reply.message.text, reply.finish) == ("", "stop")
    assert 100 < reply.usage.input_tokens < 300
    assert 10 < reply.usage.output_tokens < 40


@pytest.mark.local_model
def test_calls_are_greedy_and_take_turns():
    replies = ask_many(LocalModel(max_tokens=3), 2, at_once=2)
    assert replies[0].message == replies[1].message
    assert [(reply.finish, reply.usage.output_tokens) for reply in replies] == [("length", 3)] * 2
    assert max(reply.waited for reply in replies) > 0.01


@pytest.mark.local_model
def test_a_prompt_past_the_window_is_an_overflow():
    with pytest.raises(ContextOverflowError, match="32,768"):
        ask(LocalModel(), Message("user", "word " * 40_000))


@pytest.mark.local_model
def test_a_cancelled_call_stops_within_its_prompt():
    layers, entered = local._load(local.GRANITE)[1].model.layers, []
    reading, cancelled = threading.Event(), threading.Event()

    def hold(layer, _):
        entered.append(layer)
        reading.set()
        cancelled.wait()

    async def cancel_one():
        task = asyncio.create_task(LocalModel().complete(Request([Message("user", "Write a long story.")])))
        await in_thread(reading.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    hooks = [layer.register_forward_pre_hook(hold) for layer in layers]
    asyncio.run(cancel_one())
    with local._lock:
        for hook in hooks:
            hook.remove()
    assert entered == [layers[0]]
    assert ask(LocalModel(max_tokens=1)).usage.output_tokens == 1
