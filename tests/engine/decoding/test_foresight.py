"""What clues from the suffix do to a model's options, with the weights that ship."""

import pytest

from midspan.engine.decoding.foresight import Place, foreseen
from midspan.engine.decoding.lean import Option
from midspan.engine.text.clues import Clues
from midspan.engine.text.outline import Outline
from midspan.engine.text.surroundings import Surroundings


def weighed(source, odds):
    """Each text is one token, whose path is its bytes."""
    around = Surroundings.of(*source.split("|"))
    place = Place(
        around.head,
        lambda path: (path, bytes(path).decode()),
        lambda text: tuple(text.encode()),
        (),
        0,
        False,
        False,
    )
    options = [Option(probability, tuple(text.encode())) for text, probability in odds.items()]
    found = foreseen(options, Clues(Outline.of(around, "python"), around.tail), place)
    return {bytes(path).decode(): probability for probability, path in found}


def likeliest(source, odds):
    found = weighed(source, odds)
    return max(found, key=found.get)


def test_the_next_lines_indentation_decides_whether_a_block_opens():
    odds = {"if": 0.3, "print": 0.3, "xs": 0.2}
    above = "def f(xs):\n    xs.sort()\n    |\n"
    assert likeliest(above + "        xs.pop()\n    return xs\n", odds) == "if"
    assert likeliest(above + "    xs.pop()\n    return xs\n", odds) != "if"


def test_a_name_that_the_suffix_awaits_wins_though_the_model_did_not_list_it():
    odds = {" x": 0.4, " item": 0.2, " i": 0.1, " value": 0.02}
    source = "def f(xs):\n    for|\n        print({})\n    return xs\n"
    assert likeliest(source.format("shelf"), odds) == " shelf"
    assert likeliest(source.format("xs"), odds) == " x"


def test_the_options_stay_probabilities_and_leave_room_for_other_tokens():
    found = weighed("def f(xs):\n    total = |\n    return total\n", {"0": 0.3, "sum": 0.2})
    assert all(found.values()) and 0.2 < sum(found.values()) < 0.95


@pytest.mark.parametrize("odds", [{}, {"(": 0.999, ".": 0.0005}])
def test_a_sure_model_is_left_alone(odds):
    assert weighed("def f(xs):\n    print|\n    return size\n", odds) == odds


def test_rounding_in_what_the_options_leave_over_changes_nothing():
    source = "def f(xs):\n    xs.ap|\n    return xs\n"
    exact, rounded = (weighed(source, {"pend": 0.6, "ply": 0.4 - left}) for left in (0, 1e-7))
    assert rounded == pytest.approx(exact, rel=1e-4)
