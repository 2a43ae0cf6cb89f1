"""What comes after an accept, and how a first line grows into its block, through a real server."""

import pytest

from tests.lsp.editor import AUTOMATIC, INVOKED, eventually

BODY = "total = 0\n    return total"
SCRIPT = [
    {"after": "return self.", "text": "items", "alternatives": ["items[0]"]},
    {"after": "return that.", "text": "rows[0]", "alternatives": ["rows"]},
    {"after": "n = le", "text": "n(xs)"},
    {"after": "n = l", "text": "en(xs)"},
    {"after": "m = ", "text": "one", "alternatives": ["two"]},
    {"after": "const d = ", "text": "await "},
    {"after": "def f():\n    ", "max_lines": 1, "text": "total = 0", "may_go_on": True},
    {"after": "def f():\n    ", "text": BODY},
    {"after": "def g():\n    ", "max_lines": 1, "text": "count = 0", "may_go_on": True},
    {"after": "def g():\n    ", "text": BODY},
    {"after": "void h() {\n", "text": "  a();\n  if (b) {\n    c();\n  }"},
    {"after": "n = len(xs)\n", "text": "print(n)"},
]


def accept(buffer, item):
    buffer.type(item["insertText"])
    buffer.editor.call("workspace/executeCommand", item["command"])


def texts(buffer, kind=AUTOMATIC):
    return [item["insertText"] for item in buffer.items(kind)]


def delete(buffer, chars):
    for _ in range(chars):
        buffer.backspace()


def asked(editor):
    return [(call["prefix"], call["max_lines"]) for call in editor.calls("automatic")]


def test_the_first_alternative_drops_the_others_before_the_editor_says_so(editor):
    buffer = editor.open("a.py", "return self.|")
    assert texts(buffer, INVOKED) == ["items", "items[0]"]
    buffer.type("items")
    assert texts(buffer) == []


def test_a_later_alternative_drops_the_others_and_older_answers(editor):
    buffer = editor.open("a.py", "return that.|")
    buffer.items()
    accept(buffer, buffer.items(INVOKED)[1])
    assert texts(buffer) == []


def test_typing_a_shorter_alternative_by_hand_leaves_the_one_that_shows(editor):
    buffer = editor.open("a.py", "return that.|")
    buffer.items()
    buffer.type("rows")
    assert texts(buffer) == ["[0]"]


@pytest.mark.parametrize("chars", [1, len("n(xs)"), len("en(xs)")])
def test_what_was_accepted_and_deleted_comes_back_only_when_asked(editor, chars):
    buffer = editor.open("a.py", "n = le|")
    accept(buffer, buffer.items()[0])
    delete(buffer, chars)
    assert texts(buffer) == []
    assert "deleted" in editor.explain()
    if chars > 1:
        deleted = "en(xs)"[-chars:]
        assert texts(buffer, INVOKED) == [deleted]
        buffer.type(deleted[0])
        assert texts(buffer) == [deleted[1:]]


def test_it_still_comes_elsewhere_and_so_do_its_alternatives(editor):
    buffer = editor.open("a.py", "m = |")
    accept(buffer, buffer.items()[0])
    delete(buffer, len("one"))
    assert texts(buffer) == ["two"]
    buffer.type("1\nm = ")
    assert texts(buffer) == ["one", "two"]


def test_a_part_that_was_accepted_and_deleted_stays_away_too(editor):
    buffer = editor.open("a.py", "n = l|")
    [item] = buffer.items()
    buffer.type("en")
    editor.notify("textDocument/didPartiallyAcceptCompletion", {"item": item, "acceptedLength": 2})
    assert texts(buffer) == ["(xs)"]
    delete(buffer, 2)
    assert texts(buffer) == []


def test_accepting_a_word_leaves_the_space_that_parts_it_from_the_tail(editor):
    buffer = editor.open("a.js", "const d = |res.json();", "javascript")
    buffer.items()
    buffer.type("await")
    assert texts(buffer) == [" "]


def test_the_rest_of_a_block_leaves_tab_to_indent(editor):
    buffer = editor.open("a.c", "void h() {\n|", "c")
    block = buffer.ghost()
    assert block.endswith("\n  }")
    buffer.type(block.removesuffix("  }"))
    assert texts(buffer) == []


def test_the_first_line_comes_first_and_idle_time_adds_the_block(editor):
    editor.configure(prefetch=True)
    buffer = editor.open("a.py", "def f():\n    |\n")
    [first] = buffer.items()
    assert first["insertText"] == "total = 0"
    eventually(lambda: buffer.ghost() == BODY)
    assert asked(editor)[:2] == [("def f():\n    ", 1), ("def f():\n    ", 32)]
    accept(buffer, first)
    assert buffer.ghost() == "\n    return total"
    buffer.type("\n    ")
    assert buffer.ghost() == "return total"
    assert editor.call("midspan/explain")["source"] == "memory"


def test_a_block_that_starts_otherwise_changes_nothing(editor):
    editor.configure(prefetch=True)
    buffer = editor.open("a.py", "def g():\n    |\n")
    assert buffer.ghost() == "count = 0"
    eventually(lambda: editor.calls("prepare"))
    assert len(asked(editor)) >= 2 and texts(buffer) == ["count = 0"]


def test_with_no_idle_work_the_block_is_asked_for_at_once(editor):
    assert editor.open("a.py", "def f():\n    |\n").ghost() == BODY


def test_the_next_line_is_ready_after_an_accept_that_came_before_any_idle_time(editor):
    editor.configure(prefetch=True)
    buffer = editor.open("a.py", "n = le|\n")
    accept(buffer, buffer.items()[0])
    assert texts(buffer) == []
    eventually(lambda: ("n = len(xs)\n", 32) in asked(editor))
    buffer.type("\n")
    assert buffer.ghost() == "print(n)"
    assert [prefix for prefix, _ in asked(editor)].count("n = len(xs)\n") == 1


@pytest.mark.parametrize(("max_lines", "lines"), [(1, 1), (3, 1), (4, 4)])
def test_an_engine_that_ignores_max_lines_is_cut_where_no_bracket_is_open(editor, max_lines, lines):
    editor.configure(prefetch=False, max_lines=max_lines)
    text = editor.open("a.c", "void h() {\n|", "c").ghost()
    assert text.startswith("  a();") and text.count("\n") + 1 == lines


@pytest.mark.parametrize(
    ("config", "options", "indent"),
    [
        (b"", None, ""),
        (b"[*.py]\nindent_style = tab", None, "\t"),
        (b"\xef\xbb\xbf[*]\r\nindent_size = 2\r\n", "nonsense", "  "),
        (b"[*.go]\nindent_style = tab", None, ""),
        (b"[*]\nno value\n", None, ""),
        (b"[*]\n\xff", None, ""),
        (b"[*]\nindent_style = tab", {"insertSpaces": True, "tabSize": 3}, "   "),
        (b"", {"insertSpaces": False, "tabSize": 8}, "\t"),
        (b"", {"insertSpaces": True, "tabSize": 1e99}, "    "),
    ],
)
def test_the_editor_and_then_editorconfig_say_how_to_indent(editor, config, options, indent):
    (editor.root / ".editorconfig").write_bytes(config)
    params = editor.open("a.py", "if a:\n|").at_cursor()
    more = {"context": {"triggerKind": INVOKED}, "formattingOptions": options}
    editor.call("textDocument/inlineCompletion", params | more)
    assert [call["indent"] for call in editor.calls("invoked")] == [indent]
