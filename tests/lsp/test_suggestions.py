"""What the user sees while typing, through a real server."""

import time

import pytest

from midspan.lsp.prefetcher import IDLE_AFTER_S
from tests.lsp.editor import CANCELLED, CONTENT_MODIFIED, INVOKED, Buffer, eventually

SCRIPT = [
    {"after": "n = le", "text": "n(xs)", "alternatives": ["vel", "n(xs)", "n(ys)"]},
    {"after": "ret", "text": "urn"},
    {"after": "let t = to", "text": "tal()", "delay_s": 0.3},
    {"after": "slow", "until_cancelled": True},
    {"after": "pick = ", "before": "return lo", "text": "min(a, b)"},
    {"after": "pick = ", "before": "return hi", "text": "max(a, b)"},
    {"after": "def add(", "text": "a, b):\n    return a + b"},
    {"after": "if ready", "text": ":"},
    {"after": "if ready:\n    ", "text": "launch()"},
    {"after": "rows.append", "text": "(row)"},
    {"after": "print(tax", "text": "_pct)"},
    {"after": "try:", "text": "\n    run()"},
    {"after": "unsure", "reason": "Not confident enough"},
    {"after": "boom", "raises": "KeyError: canary-17"},
]


def questions(editor):
    return editor.calls("automatic", "invoked")


def test_an_item_is_an_insertion_at_the_cursor_followed_by_alternatives(editor):
    items = editor.open("a.py", "xs = []\nn = le| + 1\n").items()
    assert [item["insertText"] for item in items] == ["n(xs)", "vel", "n(ys)"]
    cursor = {"line": 1, "character": 6}
    assert items[0]["range"] == {"start": cursor, "end": cursor}
    assert items[0]["command"]["command"] == "midspan.accept"
    assert len({item["command"]["arguments"][0] for item in items}) == 3
    [asked] = questions(editor)
    assert (asked["prefix"], asked["suffix"]) == ("xs = []\nn = le", " + 1\n")
    assert asked["language"] == "python"


@pytest.mark.parametrize(("encoding", "column"), [("utf-16", 17), ("utf-8", 20), ("utf-32", 16)])
def test_each_encoding_gives_the_same_prefix(start, encoding, column):
    editor = start(*SCRIPT, encoding=encoding)
    buffer = editor.open("a.py", 's = "é🚀"; n = le|\n')
    assert buffer.position()["character"] == column
    assert buffer.ghost(INVOKED) == "n(xs)"
    assert questions(editor)[0]["prefix"] == 's = "é🚀"; n = le'


def test_typing_through_and_backspacing_ask_the_model_once(editor):
    buffer = editor.open("a.py", "ret|")
    assert buffer.ghost() == "urn"
    explained = editor.call("midspan/explain")
    assert (explained["source"], explained["cost"]["modelMs"]) == ("model", 2.5)
    buffer.type("u")
    assert buffer.ghost() == "rn"
    buffer.type("rn")
    buffer.backspace()
    assert buffer.ghost() == "n"
    assert editor.call("midspan/explain")["source"] == "memory"
    assert len(questions(editor)) == 1


def test_typing_picks_among_alternatives(editor):
    buffer = editor.open("a.py", "n = le|")
    buffer.items()
    buffer.type("v")
    assert [item["insertText"] for item in buffer.items()] == ["el"]


def test_an_auto_closed_bracket_is_not_doubled(editor):
    buffer = editor.open("a.py", "n = le|\n")
    buffer.items()
    buffer.type("n")
    buffer.type("(", auto_closed=")")
    assert buffer.ghost() == "xs"
    assert len(questions(editor)) == 1


def test_typing_through_a_line_break_in_a_crlf_file(editor):
    buffer = editor.open("a.py", "import os\r\ndef add(|\r\n")
    assert buffer.ghost() == "a, b):\n    return a + b"
    buffer.type("a, b):\r\n    ret")
    assert buffer.ghost() == "urn a + b"


def test_a_suggestion_that_starts_with_a_line_break_survives_enter_in_a_crlf_file(editor):
    buffer = editor.open("a.py", "try:|\r\n")
    buffer.items()
    buffer.type("\r\n    ")
    assert buffer.ghost() == "run()"


def test_a_changed_suffix_gets_a_new_answer(editor):
    buffer = editor.open("a.py", "pick = |\nreturn lo")
    assert buffer.ghost() == "min(a, b)"
    buffer.replace_suffix("\nreturn hi")
    assert buffer.ghost() == "max(a, b)"


@pytest.mark.parametrize(("key", "ghost"), [("p", ""), ("t", "al()")])
def test_a_late_answer_is_offered_only_if_it_agrees_with_what_was_typed(editor, key, ghost):
    buffer = editor.open("a.js", "let t = to|", "javascript")
    first = buffer.ask()
    eventually(lambda: questions(editor))
    buffer.type(key)
    assert buffer.ghost() == ghost
    reply = editor.reply(first)
    # On a very slow machine the answer can come before the key does.
    assert "result" in reply or reply["error"]["code"] == CONTENT_MODIFIED


def test_an_edit_refuses_the_waiting_request(editor):
    buffer = editor.open("a.py", "slow|")
    waiting = buffer.ask()
    buffer.type("x")
    assert editor.reply(waiting)["error"]["code"] == CONTENT_MODIFIED


def test_the_newest_request_cancels_older_work(editor):
    older = editor.open("a.py", "slow|").ask()
    eventually(lambda: questions(editor))
    assert editor.open("b.py", "ret|").ghost() == "urn"
    assert editor.reply(older)["error"]["code"] == CANCELLED
    assert len(editor.calls("cancelled")) == 1


def test_cancelling_reaches_the_engine(editor):
    request = editor.open("a.py", "slow|").ask()
    eventually(lambda: questions(editor))
    editor.notify("$/cancelRequest", {"id": request})
    assert editor.reply(request)["error"]["code"] == CANCELLED
    eventually(lambda: editor.calls("cancelled"))
    assert len(editor.replies(request)) == 1


def test_a_repeated_request_takes_over_the_work_under_way(editor):
    buffer = editor.open("a.js", "let t = to|", "javascript")
    buffer.ask()
    eventually(lambda: questions(editor))
    assert buffer.ghost() == "tal()"
    assert len(questions(editor)) == 1


def test_silence_is_explained_and_remembered_but_an_invoked_request_asks_again(editor):
    buffer = editor.open("a.py", "unsure|")
    assert buffer.items() == buffer.items() == []
    assert editor.explain() == "Not confident enough"
    buffer.items(INVOKED)
    assert [call["event"] for call in questions(editor)] == ["automatic", "invoked"]


def test_an_engine_exception_costs_one_answer_and_logs_no_source(editor):
    assert editor.open("a.py", "boom|").items() == []
    assert "RuntimeError" in editor.explain()
    assert editor.status()["kind"] == "Warning"
    assert editor.open("b.py", "ret|").ghost() == "urn"
    assert editor.status()["kind"] == "Normal"
    assert "RuntimeError" in editor.log()
    assert "canary" not in editor.log()


def test_the_next_line_is_ready_before_it_is_asked_for(editor):
    editor.configure(prefetch=True)
    buffer = editor.open("a.py", "if ready|\n")
    assert buffer.ghost() == ":"
    eventually(lambda: len(questions(editor)) == 3)
    buffer.type(":\n    ")
    assert buffer.ghost() == "launch()"
    assert [(call["event"], call["prefix"]) for call in editor.calls()][:5] == [
        ("automatic", "if ready"),
        ("prepare", "if ready:"),
        ("automatic", "if ready:"),
        ("prepare", "if ready:\n    "),
        ("automatic", "if ready:\n    "),
    ]
    assert [call["prefix"] for call in questions(editor)].count("if ready:\n    ") == 1


@pytest.mark.parametrize("text", ["if ready", "if ready:\n    "], ids=["answered", "prefetched"])
def test_an_answer_is_not_reused_in_another_file_with_the_same_text(editor, text):
    other = editor.open("b.py", f"{text}|\n")
    editor.configure(prefetch=True)
    editor.open("a.py", "if ready|\n").items()
    eventually(lambda: editor.calls()[-1]["hints"]["context"] is not None)
    assert other.ghost()
    assert [each["path"] for each in questions(editor) if each["prefix"] == text] == [
        "a.py",
        "b.py",
    ]


def test_a_file_that_becomes_private_while_its_request_waits_is_not_prefilled(editor):
    request = editor.open("late/a.py", "slow|").ask()
    eventually(lambda: questions(editor))
    (editor.root / ".midspanignore").write_text("late/")
    editor.wait_until("off")
    assert editor.reply(request)["result"] == {"items": []}
    time.sleep(5 * IDLE_AFTER_S)
    assert editor.calls("prepare") == []


def test_prefetching_gives_way_to_a_real_request(start):
    editor = start({"after": "sl", "text": "ow"}, *SCRIPT)
    assert editor.open("a.py", "sl|").ghost(INVOKED) == "ow"
    eventually(lambda: editor.calls("automatic"))
    assert editor.open("b.py", "ret|").ghost() == "urn"
    assert editor.calls("cancelled")


def test_a_resting_cursor_is_answered_ahead_and_prepares_its_line_and_the_next(editor):
    editor.configure(prefetch=True)
    editor.notify("midspan/cursorRested", editor.open("a.py", "  x = 1|\n").at_cursor())
    eventually(lambda: len(editor.calls()) >= 3)
    assert [(call["event"], call["prefix"]) for call in editor.calls()][:3] == [
        ("automatic", "  x = 1"),
        ("prepare", "  x = 1"),
        ("prepare", "  x = 1\n  "),
    ]


def test_on_battery_a_burst_of_keys_asks_once_and_nothing_is_prefetched(start):
    editor = start(*SCRIPT, env={"SCRIPTED_ON_BATTERY": "1"})
    buffer = editor.open("a.py", "|")
    editor.wait_until("ready")
    for key in "if ready":
        buffer.ask()
        buffer.type(key)
    assert buffer.ghost() == ":"
    eventually(lambda: editor.calls("prepare"))
    editor.explain()
    assert [call["prefix"] for call in questions(editor)] == ["if ready"]


def test_ghost_text_continues_the_highlighted_menu_entry(editor):
    span = {"start": {"line": 0, "character": 5}, "end": {"line": 0, "character": 7}}
    buffer = editor.open("a.py", "rows.ap|\n")
    [item] = buffer.items(selectedCompletionInfo={"range": span, "text": "append"})
    assert (item["insertText"], item["range"]) == ("append(row)", span)


def test_outcomes_count_once_for_each_suggestion(editor):
    before = editor.call("midspan/explain")["outcomes"]
    buffer = editor.open("a.py", "ret|")
    for key in "ur":
        [item] = buffer.items()
        editor.notify("textDocument/didShowCompletion", {"item": item})
        buffer.type(key)
    editor.notify("textDocument/didPartiallyAcceptCompletion", {"item": item, "acceptedLength": 1})
    editor.call("workspace/executeCommand", item["command"])
    editor.call("workspace/executeCommand", {**item["command"], "arguments": ["never-offered"]})
    after = editor.call("midspan/explain")["outcomes"]
    gained = {name: after[name] - before[name] for name in after}
    assert gained == {"offered": 1, "shown": 1, "partlyAccepted": 1, "accepted": 1}


def test_the_menu_is_an_option(editor):
    buffer = editor.open("a.py", "é = 1; n = le|")
    assert editor.call("textDocument/completion", buffer.at_cursor())["items"] == []
    editor.configure(plain_completion=True)
    item = editor.call("textDocument/completion", buffer.at_cursor())["items"][0]
    span = {"start": {"line": 0, "character": 11}, "end": {"line": 0, "character": 13}}
    assert (item["label"], item["textEdit"]) == ("len(xs)", {"range": span, "newText": "len(xs)"})


@pytest.mark.parametrize("filler", ["x = 1\n" * 50_000, "é," * 1_000_000], ids=["lines", "line"])
def test_a_big_file_gives_a_bounded_window_that_stays_put_while_typing(editor, filler):
    buffer = editor.open("big.py", f"{filler}r|{filler}")
    for key in "et":
        buffer.items()
        buffer.type(key)
    assert buffer.ghost() == "urn"
    first, _, last = questions(editor)
    assert last["prefix"] == first["prefix"] + "et"
    assert 16_000 <= len(last["prefix"]) <= 20_000
    assert len(last["suffix"]) == 16_000


@pytest.mark.parametrize("uri", ["untitled:Untitled-1", "file://", "file://host/share/a.py"])
def test_documents_that_are_not_local_files(editor, uri):
    assert editor.open(uri, "ret|").ghost() == "urn"


def test_a_notebook_is_one_document(editor):
    def cell(name, text, language="python"):
        buffer = Buffer(editor, f"vscode-notebook-cell:/w/tax.ipynb#{name}", text)
        kind = 2 if language == "python" else 1
        return buffer, {"kind": kind, "document": buffer.uri}, buffer.item(language)

    def change(**cells):
        params = {"notebookDocument": {"uri": uri, "version": 2}, "change": {"cells": cells}}
        editor.notify("notebookDocument/didChange", params)

    uri = "file:///w/tax.ipynb"
    buffers, cells, items = zip(
        cell("a", "tax_pct = 19"), cell("b", "# Prose", "markdown"), cell("c", "print(tax|"),
        strict=True,
    )  # fmt: skip
    notebook = {"uri": uri, "notebookType": "jupyter-notebook", "version": 1, "cells": cells}
    editor.notify(
        "notebookDocument/didOpen", {"notebookDocument": notebook, "cellTextDocuments": items}
    )
    [item] = buffers[2].items()
    assert (item["insertText"], item["range"]["start"]) == ("_pct)", {"line": 0, "character": 9})
    assert questions(editor)[-1]["prefix"] == "tax_pct = 19\n\nprint(tax"

    _, added, added_item = cell("d", "done()")
    span = {"start": {"line": 0, "character": 10}, "end": {"line": 0, "character": 12}}
    edit = {"document": {"uri": buffers[0].uri, "version": 2}}
    change(
        structure={
            "array": {"start": 3, "deleteCount": 0, "cells": [added]},
            "didOpen": [added_item],
        },
        textContent=[{**edit, "changes": [{"range": span, "text": "7"}]}],
    )
    buffers[2].items()
    asked = questions(editor)[-1]
    assert (asked["prefix"], asked["suffix"]) == ("tax_pct = 7\n\nprint(tax", "\n\ndone()")

    change(structure={"array": {"start": 0, "deleteCount": 1}, "didClose": [edit["document"]]})
    buffers[2].items()
    assert questions(editor)[-1]["prefix"] == "print(tax"
