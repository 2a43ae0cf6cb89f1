"""The counts behind `midspan stats`, through the real server."""

from midspan.core.stats import Counts, read_stats, sum_by
from tests.lsp.editor import eventually

SCRIPT = [
    {"after": "canary = ", "text": "first + second"},
    {"after": "if x ", "text": "{\n\t\tgo()\n\t}"},
]


def counted(editor):
    stats, _ = read_stats(editor.home / "state/midspan/stats")
    return sum_by((language, counts) for (_, language), counts in stats.items())


def ready(start):
    editor = start(*SCRIPT, prefetch=False)
    editor.open("warm.py", "|")
    editor.wait_until("ready")
    return editor


def accept(editor, item):
    editor.call("workspace/executeCommand", item["command"])


def test_what_is_typed_or_indented_anyway_is_not_saved(start):
    editor = ready(start)
    buffer = editor.open("canary.py", "canary = |")
    editor.notify("textDocument/didShowCompletion", {"item": buffer.items()[0]})
    buffer.type("first")
    [item] = buffer.items()
    editor.notify("textDocument/didShowCompletion", {"item": item})
    accept(editor, item)
    accept(editor, item)
    assert editor.open("unseen.py", "canary = |").items()
    accept(editor, editor.open("a.go", "if x |", "go").items()[0])
    editor.call("shutdown")
    assert counted(editor) == {
        "python": Counts(shown=1, accepted=1, keys_saved=len(" + second") - 1),
        "go": Counts(shown=1, accepted=1, keys_saved=len("{\ngo()\n}") - 1),
    }
    [file] = (editor.home / "state/midspan/stats").iterdir()
    assert "canary" not in file.read_text() and "second" not in file.read_text()


def test_words_taken_one_by_one_count_once_and_are_saved_without_a_shutdown(start):
    editor = ready(start)
    assert editor.open("dismissed.py", "canary = |").items()
    buffer = editor.open("a.py", "canary = |")
    [item] = buffer.items()
    for word, total in [("first", 5), (" + ", 8)]:
        buffer.type(word)
        [rest] = buffer.items()
        taken = {"item": item, "acceptedLength": total}
        editor.notify("textDocument/didPartiallyAcceptCompletion", taken)
    accept(editor, rest)
    expected = {"python": Counts(shown=2, accepted=1, keys_saved=len("first + second") - 3)}
    eventually(lambda: counted(editor) == expected)


def test_counts_that_cannot_be_saved_do_not_stop_suggestions(start, tmp_path):
    (tmp_path / "state/midspan").mkdir(parents=True)
    (tmp_path / "state/midspan/stats").touch()
    editor = ready(start)
    assert editor.open("a.py", "canary = |").items()
    eventually(lambda: "cannot be saved" in editor.log())
    assert editor.open("b.py", "canary = |").items()
