from pathlib import Path

import pytest

import compressbench as cb
from compressbench.errors import ConfigError
from compressbench.message import Message, ToolCall
from compressbench.report.session_map import demo_session
from compressbench.session.tokens import TokenCounter
from tests.support.squeezing import SUMMARY, Scripted, conversation, task, turn

LOGS = Path(__file__).parents[2] / "fixtures" / "logs"
HOSTILE = (
    '</script><!--<script><img src="http://127.0.0.1:9/x" onerror="window.hit=1">&amp; "中文" \u2028{{ 1 }}'
)


@pytest.fixture
def show(page, tmp_path):
    def show(session):
        page.goto(cb.SessionMap(session).save(tmp_path / "a map.html").as_uri())
        return page

    yield show
    assert page.problems == []


def shown(page, where):
    """The whole text of each message in a list."""
    page.locator(f"#{where}").get_by_role("button", name="Show all").evaluate_all(
        "buttons => buttons.forEach(button => button.click())"
    )
    return page.locator(f"#{where} article").evaluate_all(
        "cards => cards.map(card => [...card.querySelectorAll('.text')].map(p => p.textContent).join(''))"
    )


def texts(messages):
    return [m.text + "".join(f"→ {call.name}({call.arguments})" for call in m.tool_calls) for m in messages]


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_saving_cannot_replace_a_log(tmp_path):
    (log := tmp_path / "log.jsonl").write_bytes(b"{}")
    with pytest.raises(ConfigError, match=r"\.html"):
        cb.SessionMap(conversation()).save(log)
    assert log.read_bytes() == b"{}"
    with pytest.raises(ConfigError, match="read_session"):
        cb.SessionMap(log)


def test_no_text_can_end_the_pages_script():
    session = cb.Session.from_messages([Message("user", HOSTILE + "\ud83d")], name=HOSTILE + "\ud83d")
    page = cb.SessionMap(session).html().encode()
    assert (page.count(b"<script"), page.count(b"</script"), page.count(b"<img")) == (2, 2, 0)


@pytest.mark.browser
def test_checkpoints_and_each_moment_show_exactly_what_was_there(show):
    session, squeeze = conversation(), cb.Squeeze(summarizer=Scripted())
    moments = {}
    for number, target in enumerate([3_000, 1_200], 1):
        moments[f"Before squeeze {number}"] = session.messages
        squeeze.apply(session, target)
        moments[f"After squeeze {number}"] = session.messages
        for message in task(f"new {number}"):
            session.append(message)
    page = show(session)

    for name, messages in {"Original": session.history, **moments, "Current": session.messages}.items():
        click(page, name)
        assert shown(page, "surface") == texts(messages)
        size = f"{len(messages)} messages, {TokenCounter().messages(messages):,} tokens"
        assert size in page.inner_text("#state-size")

    assert page.locator("#lanes .lane").count() == 2
    for place in ("lanes", "table"):
        for number, checkpoint in reversed(list(enumerate(session.checkpoints, 1))):
            page.click(f'#{place} [data-checkpoint="{number}"]')
            assert shown(page, "originals") == texts(session.nodes[n] for n in checkpoint.shadowed)
            assert shown(page, "summary") == texts(session.nodes[n] for n in checkpoint.replacement)
    assert SUMMARY in shown(page, "summary")[0]
    first = session.checkpoints[0]
    kept, lost = (
        TokenCounter().messages(session.nodes[n] for n in ns) for ns in (first.replacement, first.shadowed)
    )
    assert f"{kept / lost:.1%}" in page.locator("#table tr").first.inner_text()


@pytest.mark.browser
def test_nested_checkpoints_search_and_threads(show):
    session = demo_session()
    page = show(session)
    page.click('#table [data-checkpoint="4"]')
    assert len(shown(page, "originals")) == 2
    page.check("#unfold")
    nodes = session.originals(session.checkpoints[3].replacement[0])
    assert shown(page, "originals") == texts(session.nodes[node] for node in nodes)

    page.fill("#find", 'READ({"path": "logs/billing/0000')
    assert shown(page, "surface") == []
    click(page, "Original")
    assert shown(page, "surface") == texts(session.history[2:3])

    page.locator("#histogram button").nth(70).click()
    assert "#71" in page.inner_text("article.sought")

    page.select_option("#thread", label="check the cache")
    assert shown(page, "surface") == texts(session.threads["check the cache"].messages)
    assert not page.is_visible("#checkpoints")


@pytest.mark.browser
def test_a_prune_shows_what_it_cut_from_which_tools_result(show):
    text = "head\nfirst cut\nkept between\nsecond cut\nthird cut\ntail"
    result = Message("tool", text, tool_call_id="a")
    session = cb.Session.from_messages([Message("assistant", "", (ToolCall("a", "grep", "{}"),)), result])
    session.replace(1, 2, [result.with_text("head\n[…]\nkept between\n[…]\ntail")], by="Prune")
    page = show(session)
    assert page.locator("#originals .text del").all_inner_texts() == ["first cut", "second cut\nthird cut"]
    assert shown(page, "originals") == [text]
    assert page.inner_text("#originals .meta b") == "grep result"


@pytest.mark.browser
def test_threads_go_by_their_description_and_back_leaves_controls_and_view_agreed(show, tmp_path):
    call = ToolCall("a", "Task", '{"description": "Audit queries", "prompt": "List them all."}')
    session = cb.Session.from_messages([Message("assistant", "", (call,))])
    for name, prompt in {"a41c": "List them all.", "b52d": "Read the docs."}.items():
        session.threads[name] = cb.Session.from_messages([Message("user", prompt)])
    page = show(session)
    labels = ["Main conversation", "Audit queries", "Read the docs."]
    assert page.locator("#thread option").all_inner_texts() == labels
    page.select_option("#thread", label="Audit queries")
    page.goto(cb.SessionMap(cb.Session()).save(tmp_path / "other.html").as_uri())
    page.go_back()
    chosen = [session, *session.threads.values()][page.evaluate("document.all.thread.selectedIndex")]
    assert shown(page, "surface") == texts(chosen.messages)


@pytest.mark.browser
def test_uncompressed_empty_and_foreign_sessions(show):
    assert "Nothing has been squeezed" in show(conversation()).inner_text("#lanes")
    assert "no messages" in show(cb.Session()).inner_text("#surface")
    session = cb.read_session(LOGS / "long-migration-compacted.jsonl")
    summary = session.nodes[session.checkpoints[0].replacement[0]]
    assert summary.text in shown(show(session), "summary")[0]


@pytest.mark.browser
def test_text_stays_text_also_inline_in_a_notebook(show):
    call = ToolCall("a", HOSTILE, HOSTILE)
    session = cb.Session.from_messages([Message("assistant", HOSTILE, (call,))] * 2, name=HOSTILE)
    session.replace(0, 1, [Message("user", HOSTILE, origin="checkpoint")], by=HOSTILE)
    session.threads[HOSTILE] = cb.Session()
    session.notes.append(HOSTILE)
    page = show(session)
    assert shown(page, "surface") == texts(session.messages)
    assert (page.locator("img").count(), page.evaluate("window.hit")) == (0, None)

    page.goto("about:blank")
    page.set_content(cb.SessionMap(session)._repr_html_())
    frame = page.frame_locator("iframe")
    click(frame, "Original")
    assert shown(frame, "surface") == texts(session.history)
    assert page.frames[1].evaluate("window.origin") == "null"


@pytest.mark.browser
def test_10_000_messages_and_hundreds_of_squeezes_stay_a_small_page_even_on_a_phone(show):
    session = cb.Session.from_messages([Message("system", "Be exact."), Message("user", "Go.")])
    for step in range(4_999):
        for message in turn(f"step {step}", 30):
            session.append(message)
        if step % 10 == 9:
            for at in range(len(session.surface) - 19, len(session.surface), 2):
                session.replace(at, at + 1, [session.nodes[session.surface[at]].with_text("[x]")], by="Mask")
        if step == 2_999:
            at_300 = session.messages
    page = show(session)
    page.set_viewport_size({"width": 375, "height": 700})

    page.locator("#scrub").fill("300")
    assert "after squeeze 300: 6,002 messages" in page.inner_text("#state-size")
    page.locator("#surface-pager input").fill("121")
    page.keyboard.press("Enter")
    assert shown(page, "surface") == texts(at_300[6_000:])

    page.locator("#table-pager input").fill("9999")
    page.keyboard.press("Enter")
    page.click('#table [data-checkpoint="4990"]')
    assert "Squeeze 499" in page.inner_text("#lanes")
    assert shown(page, "originals")[0].startswith("step 4989-0")

    click(page, "Original")
    assert "10,000 messages" in page.inner_text("#state-size")
    assert page.locator("*").count() < 2_000
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
