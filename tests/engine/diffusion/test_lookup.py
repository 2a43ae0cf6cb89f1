from random import Random

from midspan.core.completion import Snippet
from midspan.engine.diffusion.self_ending import look_up
from midspan.engine.text.surroundings import Surroundings


def found(source, written="", snippets=()):
    around = Surroundings.of(*source.split("|"), snippets)
    lengths = look_up(around, written)
    return sorted(lengths, key=lambda line: -lengths[line])


def test_the_longest_match_comes_first_from_either_side():
    source = "left.size = one\nright.si|\nif a:\n    right.size = two\n"
    assert found(source) == ["ze = two\n", "ze = one\n"]


def test_among_equal_matches_the_nearest_comes_first():
    assert found("1; put(far)\n2; put(near)\n3 put(|") == ["near)\n", "far)\n"]


def test_what_was_written_and_other_files_count():
    snippets = [Snippet("other.py", "total = add(a, b)")]
    assert found("total |", written="= add(", snippets=snippets) == ["a, b)\n"]


def test_a_blank_line_gets_what_followed_the_line_above_elsewhere():
    assert found("lock()\nwork()\nlock()\n|\n")[0] == "work()\n"


def test_the_cursors_own_line_and_too_little_text_give_nothing():
    assert found("abc abc|") == found("ab|\nabc") == found("|") == []


def test_a_match_that_ends_the_file_has_nothing_to_offer():
    assert found("run()\n|\nrun()") == found("run()\n\n|\nrun()\n") == []


def test_any_cursor_in_any_text_gives_whole_lines_from_that_text():
    random, lines = Random(0), []
    for _ in range(300):
        text = "".join(random.choices(["ab", "é", "\0", " ", "\t", "\n", "aba\n"], k=10))
        for cursor in range(len(text) + 1):
            lines += [(line, text) for line in found(f"{text[:cursor]}|{text[cursor:]}")]
    assert len(lines) > 100
    assert all(line.index("\n") == len(line) - 1 and line[:-1] in text for line, text in lines)
