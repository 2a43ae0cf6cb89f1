"""What becomes of the lines that a model writes. The model here writes what a test tells it to."""

import pytest

from midspan.core.completion import Completion, Trigger
from midspan.core.edits.asking import next_edit
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit, Rewrite
from midspan.core.edits.search import Author, edit_requests, first_edit
from midspan.core.edits.sweep_prompt import sweep_files

AREA = '''import math


def area(width, height):
    """The size of a box."""
    size = width * width
    log("size", size)
    return size


def main(box):
    print(box.size)
'''
HISTORY = [Edit("def area(width):", ("def area(width, height):",))]


class Model:
    def __init__(self, *replacements):
        self.replacements, self.questions = replacements, []

    def complete(self, request, cancel=None):
        if not request.next_edit.original:
            return Completion("")
        self.questions.append(request.next_edit)
        text = "\n".join(request.next_edit.sites[0].old)
        for old, new in self.replacements:
            assert old in text
            text = text.replace(old, new)
        return Completion("", confidence=0.9, rewrite=Rewrite(0, tuple(text.split("\n"))))


def offered(model, text=AREA, history=HISTORY, line=3, trigger=Trigger.INVOKED):
    edit = next_edit(model, text, history, line, path="box.py", trigger=trigger)
    return edit and (edit.line, edit.replaced, edit.new)


def test_only_an_invoked_request_has_the_model_write():
    model = Model(("* width", "* height"))
    assert offered(model, trigger=Trigger.AUTOMATIC) is None
    assert not model.questions
    assert offered(model) == (5, 1, ("    size = width * height",))


def test_the_prompt_is_sweeps():
    model = Model()
    offered(model, "def area(width, height):\n    return width", line=0)
    assert sweep_files(model.questions[0], "box.py") == [
        "box.py.diff\noriginal:\ndef area(width):\nupdated:\ndef area(width, height):\n",
        "original/box.py\ndef area(width):\n    return width\n",
        "current/box.py\ndef area(width, height):\n    return width\n",
        "updated/box.py",
    ]


@pytest.mark.parametrize(
    "replacement",
    [
        ("* width", "* width  "),
        ("* width", "* (height"),
        ("* width", "* depth"),
        ("width, height", "width"),
        ("    return size", "    return size\n    print(height)"),
        ("of a box", "of a crate"),
        ('"size"', '"area"'),
        ("    size = width * width\n", ""),
    ],
)
def test_a_pointless_or_harmful_change_is_not_offered(replacement):
    assert offered(Model(replacement)) is None


def test_a_sound_change_is_offered_without_the_harmful_one_beside_it():
    model = Model(("* width", "* height"), ('"size", size', '"size", volume'))
    assert offered(model) == (5, 1, ("    size = width * height",))


def test_a_rename_does_not_reach_another_objects_member():
    text = AREA.replace("size = ", "total = ")
    history = [Edit("    size = width * width", ("    total = width * width",))]
    assert offered(Model(("box.size", "box.total")), text, history, 5) is None
    assert offered(Model(("return size", "return total")), text, history, 5)[0] == 7


def test_changes_that_need_each_other_are_one_offer():
    model = Model(("size = width * width", "both = width * height"), (", size", ", both"))
    model.replacements += (("return size", "return both"),)
    assert offered(model)[:2] == (5, 3)


def test_a_new_line_is_offered_with_the_one_above():
    model = Model(("    log(", "    size *= height\n    log("))
    assert offered(model) == (5, 1, ("    size = width * width", "    size *= height"))


def test_a_model_that_stops_early_deletes_nothing():
    text = AREA + "\n".join(f"print({number})" for number in range(30))
    assert offered(Model(("\nprint(7)\nprint(8)", "")), text) is None


def test_the_window_goes_to_a_diagnostic_and_a_dismissed_line_stays():
    lines = [*AREA.split("\n"), *["pass"] * 60, "area(1)", *["pass"] * 30]
    model, at = Model(("area(1)", "area(1, 1)")), lines.index("area(1)")

    def line_offered(**facts):
        page = Page(lines, 3, "python", flagged={at}, **facts)
        edit = first_edit(model, edit_requests(HISTORY, [page], Trigger.INVOKED, 1, [Author.MODEL]))
        return edit and edit[0].change.start

    assert line_offered() == at
    assert line_offered(refused={at}) is None
