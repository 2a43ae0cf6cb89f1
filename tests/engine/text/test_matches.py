"""`|` is the cursor."""

from random import Random

from midspan.core.completion import Hints, Snippet
from midspan.engine.text.matches import Matches, Origin
from midspan.engine.text.surroundings import Surroundings


def matches_at(source, snippets=(), prompt_lines=99, **hints):
    return Matches(Surroundings.of(*source.split("|"), snippets), Hints(**hints), prompt_lines)


def found(source, written="", **fields):
    return [one.text for one in matches_at(source, **fields).after(written)]


def test_the_longest_match_comes_first_from_either_side_at_any_depth():
    source = "left.size = one\nright.si|\nif a:\n\t\tright.size = two\n"
    assert found(source) == ["ze = two\n", "ze = one\n"]


def test_a_blank_line_gets_what_followed_the_line_above_elsewhere():
    assert found("lock()\nwork()\nlock()\n|\n")[0] == "work()\n"


def test_each_match_knows_whether_the_model_has_read_it():
    matches = matches_at(
        "x.put(far)\n1\n2\nx.put(near)\nx|\nx.put(below)\n",
        [Snippet("other.py", "x.put(snippet)")],
        prompt_lines=2,
        passages=("x.put(passage)",),
    )
    assert {one.text[:-2]: one.origin for one in matches.after(".put(")} == {
        "near": Origin.PROMPT,
        **dict.fromkeys(("far", "below"), Origin.FILE),
        **dict.fromkeys(("snippet", "passage"), Origin.PROJECT),
    }


def test_neither_the_cursors_own_line_nor_the_middle_of_a_word_matches():
    assert found("abc abc|") == found("xab = 1\nab|") == found("|") == []


def test_the_files_names_are_counted_on_both_sides_in_any_script():
    names = matches_at("größe_x(größe_y)\ngrö|\n[größe_x]\n").file_names
    assert names.longer_than("grö", 5) == ["größe_x", "größe_y"]
    assert names.share("grö", "größe_x", is_whole=True) == 2 / 3


def test_any_cursor_in_any_text_gives_whole_lines_from_that_text():
    random, lines = Random(0), []
    for _ in range(300):
        text = "".join(random.choices(["ab", "é", "\0", " ", "\t", "\n", "aba\n"], k=10))
        for cursor in range(len(text) + 1):
            lines += [(line, text) for line in found(f"{text[:cursor]}|{text[cursor:]}")]
    assert len(lines) > 100
    assert all(line.index("\n") == len(line) - 1 and line[:-1] in text for line, text in lines)
