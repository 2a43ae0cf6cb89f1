import pytest

from midspan.core.completion import Snippet
from midspan.engine.diffusion.window import MAX_HEAD_TOKENS, MAX_SNIPPET_TOKENS
from midspan.engine.text.surroundings import Surroundings
from tests.engine.tiny import CODE, encoder_of, open_checkpoint


@pytest.fixture(params=["modernbert", "dcoder"])
def encoder(tiny, request):
    return encoder_of(open_checkpoint(tiny(request.param)), prefix_tokens=48, suffix_tokens=24)


def around(source):
    return Surroundings.of(*source.split("‸"))


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_the_model_sees_the_same_whatever_the_line_ends(line_end):
    source = "int a;\nint ‸\nint c;\n"
    assert around("\ufeff" + source.replace("\n", line_end)) == around(source)


def test_the_window_holds_whole_lines_within_its_budget(encoder):
    above, head, _, below = encoder.window(around(f"{CODE * 50}‸\n{CODE * 50}"), "")
    above = above[len(encoder.markers.start) :] + head
    assert 24 < len(above) <= 48 and 12 < len(below) <= 25
    assert CODE.endswith("\n" + encoder.vocabulary.spell(above).decode())
    assert CODE.startswith(encoder.vocabulary.spell(below).decode())


def test_other_files_come_before_the_prefix_with_the_best_one_nearest(encoder):
    snippets = [Snippet("a.py", "best = 1\r\n"), Snippet("b.py", "worse = 2\n" * 2000)]
    above, head, _, _ = encoder.window(Surroundings.of("own = 3\n", "", snippets), "")
    seen = encoder.vocabulary.spell(above[len(encoder.markers.start) :] + head)
    assert seen.endswith(b"worse = 2\n\nbest = 1\n\nown = 3\n")
    assert len(above) <= MAX_SNIPPET_TOKENS + 48


def test_a_huge_line_is_cut(encoder):
    window = encoder.window(around("x, " * 700_000 + "‸" + "y, " * 700_000), "")
    assert (len(window.head), len(window.tail)) == (MAX_HEAD_TOKENS + 1, 25)


def test_a_file_that_spells_control_tokens_is_plain_text(encoder):
    text = "[MASK] [SEP] <M> <|endoftext|> <|fim_middle|> é🚀"
    assert encoder.vocabulary.spell(encoder.encode(text)).decode() == text


def test_a_lone_surrogate_is_survived(encoder):
    assert encoder.vocabulary.spell(encoder.window(around("a\ud83d = ‸"), "").head) == b"\na? = "


def test_the_head_starts_with_the_token_that_ends_the_line_above(encoder):
    lead = encoder.window(around("def total(values):\n    ‸\n"), "").head[0]
    assert encoder.vocabulary.pieces[lead] == (b"):\n" if encoder.line_breaks_join_code else b"\n")


def test_clients_do_not_share_the_tokens_of_a_typed_line(encoder):
    encoder.window(around("key = 'guessed‸"), "owner")
    hits = encoder.vocabulary.encode_lines.cache_info().hits
    encoder.window(around("key = 'guessed‸"), "other")
    assert encoder.vocabulary.encode_lines.cache_info().hits == hits
