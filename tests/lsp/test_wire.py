"""Every request gets exactly one reply, whatever comes down the wire."""

import json

import pytest

from midspan.lsp.stdio import MAX_MESSAGE_BYTES
from tests.lsp.editor import eventually

SCRIPT = [{"after": "ret", "text": "urn"}]
INLINE = "textDocument/inlineCompletion"
PLACE = {"textDocument": {"uri": "file:///a.py"}, "position": {"line": 0, "character": 0}}
CONTEXT = {"context": {"triggerKind": 2}}


def request(method, params, **fields):
    message = {"jsonrpc": "2.0", "id": "bad", "method": method, "params": params, **fields}
    return json.dumps(message).encode()


def replies_to(editor, send):
    """The replies that `send` causes, after checking that the server still works."""
    seen = len(editor.messages)
    send()
    assert editor.open("a.py", "ret|").ghost() == "urn"
    return [message for message in editor.messages[seen:] if "method" not in message][:-1]


BAD_MESSAGES = {
    "no context": (request(INLINE, PLACE), "bad", -32602),
    "null params": (request(INLINE, None), "bad", -32602),
    "negative line": (
        request(INLINE, {**PLACE, **CONTEXT, "position": {"line": -1, "character": 0}}),
        "bad",
        -32602,
    ),
    "unknown method": (request("no/such", {}), "bad", -32601),
    "unknown command": (request("workspace/executeCommand", {"command": "x"}), "bad", -32602),
    "second initialize": (request("initialize", {}), "bad", -32600),
    "method is a number": (request(7, {}), "bad", -32600),
    "wrong version": (request("shutdown", None, jsonrpc="1.0"), "bad", -32600),
    "id is an object": (request("shutdown", None, id={}), None, -32600),
    "batch": (b"[]", None, -32600),
    "cut short": (request(INLINE, PLACE)[:-5], "bad", -32700),
    "not text": (b"\xff\xfe\0", None, -32700),
    "empty": (b"", None, -32700),
    "too deep": (b'{"id": 5, "params": ' + b"[" * 200_000, 5, -32700),
}


@pytest.mark.parametrize(("body", "request_id", "code"), BAD_MESSAGES.values(), ids=BAD_MESSAGES)
def test_a_bad_request_gets_one_error(editor, body, request_id, code):
    [reply] = replies_to(editor, lambda: editor.send_body(body))
    assert (reply["id"], reply["error"]["code"]) == (request_id, code)


@pytest.mark.parametrize(
    "method",
    [
        *("textDocument/didOpen", "textDocument/didChange", "notebookDocument/didChange"),
        *("textDocument/didShowCompletion", "textDocument/didPartiallyAcceptCompletion"),
        *("textDocument/didFocus", "midspan/cursorRested", "$/cancelRequest", "no/such"),
        "workspace/didChangeConfiguration",
    ],
)
def test_a_bad_notification_gets_no_reply_and_causes_no_failure(editor, method):
    def send():
        for params in (None, [], {}, {"textDocument": 3, "item": [], "position": {"line": "x"}}):
            editor.notify(method, params)

    assert replies_to(editor, send) == []
    assert "failed" not in editor.log()


def test_the_server_finds_the_next_message_after_a_length_that_is_too_short(editor):
    data = b"Content-Length: 40\r\n\r\n" + request(INLINE, PLACE)
    [reply] = replies_to(editor, lambda: editor.write(data))
    assert (reply["id"], reply["error"]["code"]) == ("bad", -32700)


@pytest.mark.parametrize("is_followed", [False, True], ids=["alone", "in one read with the next"])
def test_an_absurd_length_is_refused_without_waiting_for_the_body(editor, is_followed):
    data = b"Content-Length: 999999999999\r\n\r\n" + request(INLINE, PLACE)
    if is_followed:
        item = {"uri": "file:///b.py", "languageId": "python", "version": 1, "text": ""}
        opened = {"method": "textDocument/didOpen", "params": {"textDocument": item}}
        body = json.dumps({"jsonrpc": "2.0", **opened}).encode()
        data += b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    [reply] = replies_to(editor, lambda: editor.write(data))
    assert (reply["id"], reply["error"]["code"]) == ("bad", -32600)


def test_headers_may_come_in_any_case_and_order(editor):
    body = request("midspan/explain", {}, id="odd")
    editor.write(b"Content-Type: x\r\ncontent-length:%d\r\nX: y\r\n\r\n%b" % (len(body), body))
    assert "result" in editor.reply("odd")


def test_an_edit_too_large_to_read_switches_its_document_off_until_it_is_sent_whole(editor):
    buffer = editor.open("huge.py", "ret|")

    def replace_all(text):
        params = {"contentChanges": [{"text": text}], "textDocument": buffer.item("python")}
        editor.notify("textDocument/didChange", params)

    replace_all("x" * MAX_MESSAGE_BYTES)
    assert buffer.items() == []
    assert "too large" in editor.explain()
    replace_all("ret")
    assert buffer.ghost() == "urn"


def test_bytes_that_are_not_utf8_keep_their_columns(editor):
    buffer = editor.open("latin.py", "|")
    params = {"textDocument": buffer.item("python"), "contentChanges": [{"text": "caf@ ret"}]}
    message = {"jsonrpc": "2.0", "method": "textDocument/didChange", "params": params}
    editor.send_body(json.dumps(message).encode().replace(b"@", b"\xe9"))
    buffer.before = "caf? ret"
    assert buffer.ghost() == "urn"
    assert editor.calls("automatic")[0]["prefix"] == "caf? ret"


def test_a_document_that_was_never_opened_is_not_read_from_disk(editor):
    (editor.root / "closed.py").write_text("ret")
    place = {
        "textDocument": {"uri": (editor.root / "closed.py").as_uri()},
        "position": {"line": 0, "character": 3},
    }
    assert editor.call(INLINE, {**place, **CONTEXT}) == {"items": []}


def test_a_flood_of_requests_edits_and_cancellations_gets_one_reply_each(editor):
    buffer = editor.open("a.py", "|")
    sent = []
    for index, key in enumerate("ret\n" * 75):
        buffer.type(key)
        sent.append(buffer.ask(kind=1 + index % 2))
        if index % 3 == 0:
            editor.notify("$/cancelRequest", {"id": sent[-1]})
    eventually(lambda: all(map(editor.replies, sent)))
    editor.explain()
    assert {len(editor.replies(request_id)) for request_id in sent} == {1}
