from random import Random

from midspan.core.edits.edit_history import MAX_ENTRIES, EditHistory
from midspan.core.edits.line_changes import LineChange, is_by_hand
from midspan.core.edits.question import Edit


def record(history, before, after):
    changes = list(LineChange(0, tuple(before), tuple(after)).parts())
    history.record("file", changes, is_by_hand(changes))


def edits_after(*texts):
    history = EditHistory()
    for before, after in zip(texts, texts[1:], strict=False):  # noqa: RUF007
        record(history, before.split("\n"), after.split("\n"))
    return [(edit.old, *edit.new) for _, edit in history.edits(bool)]


def test_keystrokes_merge_into_lines():
    assert edits_after("a\nb", "a\n", "a\nc", "a\ncd") == [("b", "cd")]
    assert edits_after("a\nz", "a\n\nz", "a\nb\nz", "a\nbc\nz") == [("a", "a", "bc")]
    assert edits_after("a\nb\nz", "a\nz", "a\n\nz", "a\nc\nz") == [("b", "c")]
    assert edits_after("a\nb", "x\nb", "x\ny", "xx\ny") == [("b", "y"), ("a", "xx")]


def test_a_flood_of_lines_is_no_edit():
    assert (
        edits_after("\n".join(f"a{n}" for n in range(13)), "\n".join(f"b{n}" for n in range(13)))
        == []
    )


def test_undoing_everything_leaves_nothing():
    random = Random(0)
    for _ in range(300):
        history, texts = EditHistory(), [[f"line {n}" for n in range(6)]]
        for step in range(4):
            lines, at = list(texts[-1]), random.randrange(len(texts[-1]))
            lines[at : at + 1] = random.choice([[], [f"new {step}"], [lines[at], f"more {step}"]])
            record(history, texts[-1], lines)
            texts.append(lines)
        while len(texts) > 1:
            record(history, texts.pop(), texts[-1])
        assert history.edits(bool) == []


def test_only_the_last_edits_are_kept():
    history = EditHistory()
    for line in range(200):
        history.record("file", [LineChange(line, ("a",), (f"b{line}",))], is_by_hand=True)
    edits = history.edits(bool)
    assert (len(edits), edits[-1][1]) == (MAX_ENTRIES, Edit("a", ("b199",)))
