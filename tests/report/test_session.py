import compressbench as cb
from compressbench.message import Message
from compressbench.report.demo_session import demo_session


def test_a_long_session_shows_its_size_and_its_ends():
    session = demo_session()
    page = session._repr_html_()
    assert f"{cb.Squeeze().status(session).tokens:,} tokens" in page
    assert session.messages[0].text in page
    assert session.messages[-1].text in page
    assert f"{len(session.messages) - 12} more" in page
    assert "check the cache" in page


def test_a_short_session_shows_each_message_once():
    page = cb.Session.from_messages([Message("user", f"text {n};") for n in range(8)])._repr_html_()
    assert [page.count(f"text {n};") for n in range(8)] == [1] * 8
    assert "0 messages" in cb.Session()._repr_html_()


def test_text_stays_text():
    session = cb.Session.from_messages([Message("user", "<img src=x> \ud83d")], name="<script>")
    session.notes.append("<b>")
    page = session._repr_html_().encode()
    assert b"&lt;img src=x&gt;" in page
    assert not any(tag in page for tag in (b"<img", b"<script", b"<b>"))
