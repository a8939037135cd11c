"""A plain agent in each of the three forms, and a task for it, for tests of the endpoint and the hooks."""

import json

import httpx

import compressbench as cb
from tests.support.server import VALUE, calls, chat_messages, say

PATHS = {"chat": "/chat/completions", "anthropic": "/messages", "responses": "/responses"}
SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
TOOLS = {
    "chat": {
        "type": "function",
        "function": {"name": "fetch", "description": "A page.", "parameters": SCHEMA},
    },
    "anthropic": {"name": "fetch", "description": "A page.", "input_schema": SCHEMA},
    "responses": {"type": "function", "name": "fetch", "description": "A page.", "parameters": SCHEMA},
}
PAGES = [
    f"Code {name} is KEY-{n}0{n}.\n" + f"Filler of page {name}.\n" * 60 for n, name in enumerate("abcdef", 1)
]


def pages(**changes):
    """Six pages with a fact at the top of each."""
    facts = [cb.Fact(f"code {name}", f"KEY-{n}0{n}") for n, name in enumerate("abcdef", 1)]
    files = {f"{n}.txt": page for n, page in enumerate(PAGES)}
    return cb.Scenario(
        **{"name": "pages", "task": "List the codes.", "files": files, "facts": facts} | changes
    )


def pager(body, **options):
    """A model that fetches each page in turn, then gives the codes that it can still see."""
    messages = chat_messages(body)
    made = [json.loads(c["function"]["arguments"]) for m in messages for c in m.get("tool_calls", ())]
    page = made[-1]["page"] + 1 if made else 0
    if body.get("tools") and page < len(PAGES):
        return calls(("fetch", {"page": page}), turn=page + 1, **options)
    lines = (line for m in messages if m["role"] == "tool" for line in m["content"].splitlines())
    codes = [line.replace(" is ", ": ") for line in filter(VALUE.search, lines)]
    return say("\n".join(codes) or "No codes.", **options)


def post(endpoint, form, body, headers=None, **options):
    headers = {"authorization": f"Bearer {endpoint.api_key}", **(headers or {})}
    with httpx.Client(verify=False, trust_env=False) as client:  # plain HTTP needs no certificates
        body = {"model": endpoint.model, **body}
        return client.post(endpoint.base_url + PATHS[form], json=body, headers=headers, **options)


def ask(endpoint, prompt, system="Write a title."):
    """A side call."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    return post(endpoint, "chat", {"messages": messages}).json()["choices"][0]["message"]["content"]


def request(form, system, history):
    if form == "chat":
        return {"messages": [{"role": "system", "content": system}, *history], "tools": [TOOLS[form]]}
    names = ("system", "messages") if form == "anthropic" else ("instructions", "input")
    return {names[0]: system, names[1]: list(history), "tools": [TOOLS[form]]}


def go_on(form, reply, fetch):
    """What an agent adds to its history after this reply, and the reply's text if it is the answer."""
    if form == "chat":
        message = reply["choices"][0]["message"]
        added = [message] + [
            {
                "role": "tool",
                "tool_call_id": c["id"],
                "content": fetch(**json.loads(c["function"]["arguments"])),
            }
            for c in message.get("tool_calls") or ()
        ]
        return added, None if added[1:] else message["content"]
    if form == "anthropic":
        blocks = reply["content"]
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": fetch(**block["input"])}
            for block in blocks
            if block["type"] == "tool_use"
        ]
        added = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
        return (added, None) if results else (added[:1], blocks[-1]["text"])
    results = [
        {
            "type": "function_call_output",
            "call_id": i["call_id"],
            "output": fetch(**json.loads(i["arguments"])),
        }
        for i in reply["output"]
        if i["type"] == "function_call"
    ]
    return reply["output"] + results, None if results else reply["output"][-1]["content"][0]["text"]


def loop(
    form="chat", before=lambda endpoint, body: body, fetch=lambda page: PAGES[page], after=id, **options
):
    """An agent function. `before` may change each request, or make other calls; `after` sees each reply."""

    def agent(case, endpoint):
        history, answers = [], []
        for prompt in case.prompts:
            history.append({"role": "user", "content": prompt})
            answer = None
            while answer is None:
                response = post(
                    endpoint, form, before(endpoint, request(form, "Be brief.", history)), **options
                )
                added, answer = go_on(form, response.raise_for_status().json(), fetch)
                after(response.json())
                history += added
            answers.append(answer)
        return answers

    return agent
