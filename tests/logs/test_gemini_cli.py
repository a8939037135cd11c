from tests.logs.lines import gemini, read, seen

HEADER = {"sessionId": "s", "projectHash": "p"}
TOKENS = {"input": 100, "cached": 60, "output": 5, "thoughts": 7}


def user(id):
    return {"id": id, "type": "user", "content": [{"text": id}], "displayContent": [{"text": "typed"}]}


def test_lines_and_the_older_object_give_one_session(tmp_path):
    final = [
        user("u"),
        {"id": "i", "type": "info", "content": "i"},
        gemini("a", "out", tokens=TOKENS),
        gemini("b"),
    ]
    session = read(tmp_path, [HEADER, *final[:2], gemini("a"), {"$set": {"lastUpdated": ""}}, *final[2:]])
    assert seen(session) == [["u"], ["u", "a", "out"]]
    usage = session.calls[0].usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 60, 12)
    assert read(tmp_path, [HEADER | {"messages": final}]).log == session.log


def test_a_rewind_and_a_rewritten_history(tmp_path):
    repeated = {"id": "r", "type": "user", "content": gemini("a", "out")["toolCalls"][0]["result"]}
    log = [HEADER, user("u"), gemini("a", "out"), repeated, user("v"), gemini("b"), {"$rewindTo": "v"}]
    log += [gemini("c"), {"$set": {"messages": [user("gist"), gemini("c")]}}, user("w"), gemini("d")]
    assert seen(read(tmp_path, log))[1:] == [["u", "a", "out", "v"], ["u", "a", "out"], ["gist", "c", "w"]]
