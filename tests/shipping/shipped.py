"""Histories, a summarizer and every built-in reducer, for the tests of shipping."""

import json
from dataclasses import dataclass, field

import compressbench as cb

MARK = {"cache_control": {"type": "ephemeral"}}
DONE = {"role": "assistant", "content": "Done."}


@dataclass(eq=False)
class Summarizer(cb.Model):
    """Each summary differs, and names the first words that it was given. `failures` are raised first."""

    label = "summarizer"
    finish: str = "stop"
    failures: list = field(default_factory=list)
    calls: int = 0

    async def complete(self, request):
        if self.failures:
            raise self.failures.pop()
        self.calls += 1
        text = f"Summary {self.calls} of {request.messages[0].text[:12]}.\nSpan end-state: reading COMPLETED"
        return cb.Reply(message=cb.Message("assistant", text), finish=self.finish)


def built_in():
    """By name, with limits that small histories reach."""
    mask, window = cb.MaskOldResults(keep=1, arguments=True), cb.SlidingWindow(tokens=700)
    return {
        "control": cb.Control(),
        "lines": cb.LineReducer(limit=300),
        "head-tail": cb.HeadTailPruner(threshold=200),
        "minify": cb.MinifyJSON(),
        "mask": mask,
        "mask in batches": cb.MaskOldResults(keep=0, every=3),
        "only": mask.only("read"),
        "excluding": mask.excluding("read"),
        "clear": cb.AnthropicClearToolUses(trigger=500, keep=0, clear_tool_inputs=True),
        "window": window,
        "window with prompts": cb.SlidingWindow(tokens=700, keep_prompts=True),
        "dedupe and mask": cb.Dedupe() | cb.MaskOldResults(keep=2),
        "dedupe and window": cb.Dedupe() | window,
        "cache-aware": cb.CacheAware(mask, payback=0) | cb.CacheAware(window, payback=10),
        "compact": cb.Compact(at=900, summarizer=Summarizer()),
        "squeeze": cb.Squeeze(summarizer=Summarizer(), budget_tokens=900, min_span_tokens=50),
        "recoverable": cb.Recoverable(mask | window),
    }


def page(name, number):
    return f"{name} page {number}\n" + f"a line of text on page {number}\n" * 60


def history(turns, name="a"):
    """A tool loop in Anthropic's form. Every conversation has the same ids and calls."""
    messages = [{"role": "user", "content": f"{name}'s task"}]
    for number in range(turns):
        call = {"type": "tool_use", "id": f"t{number}", "name": "read", "input": {"page": number}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": page(name, number)}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return messages


def through_json(compress):
    """A new compressor, as in another process."""
    return compress.reducer.compressor(state=json.loads(json.dumps(compress.state())))


def masked(sent):
    return json.dumps(sent).count("result omitted")
