"""No credential reaches a server, from the cursor's own file or from a plugin's other files."""

from contextlib import closing

import pytest

from midspan.core.completion import Hints, Request, Snippet
from midspan.core.edits.question import Edit, EditQuestion, Site
from midspan.serve.client import Address, RemoteEngine
from midspan.serve.dialects import SUFFIX_CHARS
from midspan.serve.outgoing import HOLDS_CREDENTIAL, scrubbed
from tests.core.made_up_credentials import leaked, made_up_credentials
from tests.serve.fake_server import saying
from tests.serve.scripted import TEXT
from tests.serve.test_upstream import connected

PLANTED = made_up_credentials()
LINE = 'DB_PASSWORD = "plum-Otter-91"'


def around_the_cursor():
    for one in PLANTED:
        yield Request(f"{one.text}\nkept = ", f"\n{one.text}\n", one.language)


def test_another_kind_of_server_is_sent_none():
    with connected(saying("1")) as (arm, server):
        for request in around_the_cursor():
            arm.complete(request)
    sent = repr(server.requests)
    assert not leaked(PLANTED, sent) and sent.count("kept = ") > len(PLANTED) / 2


def test_nor_the_part_of_one_that_the_windows_edge_cuts_through():
    url = 'DB = "postgres://app:plum-Otter-91@db/app"\n'
    with connected(saying("1")) as (arm, server):
        arm.complete(Request("x = ", "\n" * (SUFFIX_CHARS - url.index("@")) + url, "python"))
    assert server.requests and "Otter" not in repr(server.requests)


def test_a_midspan_server_is_sent_none(server):
    with closing(server.engine()) as engine:
        assert {engine.complete(request).text for request in around_the_cursor()} == {TEXT}
        assert engine.complete(Request(LINE[:-3], LINE[-3:], "python")).reason == HOLDS_CREDENTIAL
    assert not leaked(PLANTED, repr(server.service.asked))
    assert len(server.service.asked) == len(PLANTED)


def test_the_shared_engine_reads_the_file_as_it_is(server):
    with closing(RemoteEngine(Address(server.url), is_shared=True)) as engine:
        engine.complete(Request(LINE, language="python"))
    assert server.service.asked[0][0].prefix == LINE


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_cursor_keeps_its_place(end):
    sent = scrubbed(Request(f"a{end}{LINE}{end}f(", f"){end}{LINE}{end}b", "python"))
    assert (sent.prefix, sent.suffix) == ("a\n\nf(", ")\n\nb")


@pytest.mark.parametrize(
    ("edit", "site", "is_sent"),
    [
        (Edit("a", ("b",)), Site("f(a)"), True),
        (Edit("a", (LINE,)), Site("f(a)"), False),
        (Edit("a", ("b",)), Site("f(a)", below=(LINE,)), False),
    ],
)
def test_a_next_edit_near_one_is_not_asked_for(edit, site, is_sent):
    request = Request("", language="python", next_edit=EditQuestion((edit,), (site,)))
    assert scrubbed(request) == (request if is_sent else None)


def test_nor_one_in_the_files_own_outline_or_names():
    outline = (Snippet("a.py", 'import os\ndef connect(password="plum-Otter-91"):'),)
    names = (("connect", 0.5), ("AKIA" + "Q7ZX" * 4, 0.5))
    request = Request("x", language="python", snippets=outline, hints=Hints(names, context=outline))
    sent, kept = scrubbed(request), (Snippet("a.py", "import os\n"),)
    assert (sent.snippets, sent.hints) == (kept, Hints(names[:1], context=kept))


def test_a_plugins_other_files_lose_theirs(server):
    files = [{"filename": "settings.py", "text": f"{LINE}\nport = 80\n"}]
    server.post("/infill", {"input_prefix": "", "input_suffix": "", "input_extra": files})
    assert server.service.asked[0][0].snippets[0].text == "\nport = 80\n"
