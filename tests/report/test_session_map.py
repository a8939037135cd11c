from pathlib import Path

import nbformat
import pytest

import compressbench as cb
from compressbench.analysis.wording import dollars
from compressbench.errors import ConfigError
from compressbench.message import Message, ToolCall, Usage
from compressbench.report.demo_session import demo_session
from compressbench.session.events import Append, Call
from compressbench.session.tokens import TokenCounter
from tests.panel.test_jupyterlab import expect, lab, run_cell  # noqa: F401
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


def billed_session():
    """Thirty calls to a model with a list price, and a compaction after the twentieth."""
    session, sent = cb.Session.from_messages([Message("user", "Go.")]), 2_000
    for number in range(1, 31):
        usage = Usage(input_tokens=sent, cache_read_tokens=1_000, cache_write_tokens=0, output_tokens=20)
        session.record(Call(model="claude-sonnet-4-5", usage=usage))
        session.append(Message("assistant", f"Step {number}.", (ToolCall(f"c{number}", "read", "{}"),)))
        session.append(Message("tool", f"line {number} " * 200, tool_call_id=f"c{number}"))
        sent += 600
        if number == 20:
            session.replace(0, 41, [Message("user", "So far.", origin="checkpoint")], by="Compact")
            sent = 2_500
    return session


@pytest.mark.browser
def test_any_call_can_be_picked_and_shows_its_request_size_and_cost(show):
    session = billed_session()
    page = show(session)
    assert page.inner_text("#headline") == "The largest request had 13,400 tokens, at call 20 of 30"
    assert "mostly tool results (82%) and system or unlogged text (15%)" in page.inner_text("#reason")

    page.focus("#pick")
    page.keyboard.press("Home")
    for number, (call, request) in enumerate(zip(session.calls, session.requests(), strict=True), 1):
        assert shown(page, "surface") == texts(request)
        tokens = call.usage.input_tokens
        cost = dollars((1_000 * 0.3 + (tokens - 1_000) * 3 + 20 * 15) / 1e6)
        assert f"at call {number}: " in page.inner_text("#state-size")
        assert f" {tokens:,} tokens, {cost}." in page.inner_text("#state-size")
        page.keyboard.press("ArrowRight")
    assert page.get_attribute("#pick", "aria-valuetext") == "Call 30, 7,900 tokens"
    assert page.locator("#surface .fresh").count() == 2

    chart = page.locator("#sizes").bounding_box()
    for number in (1, 12, 30):
        for share in (0.15, 0.85):
            page.mouse.click(chart["x"] + chart["width"] * (number - share) / 30, chart["y"] + 50)
            assert page.input_value("#call") == str(number)

    for name, expected in {"Previous call": "20", "Next call": "21"}.items():
        click(page, "After squeeze 1")
        click(page, name)
        assert page.input_value("#call") == expected
    page.fill("#call", "999")
    page.keyboard.press("Enter")
    assert "at call 30: " in page.inner_text("#state-size")


@pytest.mark.browser
def test_an_unknown_price_shows_no_dollars_and_given_prices_do(page):
    usage = Usage(input_tokens=1_000, cache_read_tokens=0, output_tokens=10)
    session = cb.Session([Append(Message("user", "Go.")), Call(model=HOSTILE, usage=usage)])
    page.set_content(cb.SessionMap(session).html())
    click(page, "Previous call")
    assert "$" not in page.inner_text("main")
    assert HOSTILE in page.text_content("#state-size")
    page.goto("about:blank")
    page.set_content(cb.SessionMap(session, prices=cb.Prices(input=1_000, output=50_000)).html())
    assert "cost $1.50" in page.inner_text("#reason")
    assert page.problems == []


@pytest.mark.browser
def test_terminal_codes_are_not_shown_and_do_not_hide_a_word_from_the_search(show):
    raw = "\x1b[?25l\x1b[1;31mFAIL\x1b[0mED\x1b(B\x1b[m\x0f \x1b]8;;file:///a\x07a.py\x1b]8;;\x07 [0m]\x1b[K"
    session = cb.Session.from_messages([Message("user", raw)])
    page = show(session)
    page.fill("#find", "failed")
    assert shown(page, "surface") == ["FAILED a.py [0m]"]
    assert "FAILED a.py [0m]<" in session._repr_html_()


@pytest.mark.browser
def test_a_remainder_of_rounding_is_not_shown_as_the_size_of_the_tools(show, samples):
    page = show(cb.read_session(next((samples / "dsh/extra-torn-then-resumed").glob("session*"))))
    assert "-1" not in page.inner_text("#state-size")


@pytest.mark.browser
def test_in_jupyterlab_the_map_follows_the_notebooks_theme_and_not_the_systems(lab, page, tmp_path):  # noqa: F811
    themes = next(tmp_path.rglob("themes.jupyterlab-settings"))
    themes.write_text('{"theme": "JupyterLab Dark"}', "utf-8")
    page.emulate_media(color_scheme="null")  # the browser's own, which is light
    lab(nbformat.v4.new_code_cell("import compressbench as cb\ncb.SessionMap(cb.Session())"))
    body = run_cell(page, 0).frame_locator("iframe").locator("body")
    expect(body).to_have_css("background-color", "rgb(20, 22, 24)")
