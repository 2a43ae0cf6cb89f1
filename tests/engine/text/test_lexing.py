"""An outline that the keys of a word share is the one that each would get by itself."""

from dataclasses import replace
from functools import cache

import pytest

from midspan.engine.text.lexing import OUTLINED_CHARS, Outline, bare
from midspan.engine.text.surroundings import Surroundings

SOURCES = {
    "python": 'def f(a):\n    """Says \\"so\\"."""\n    return rb"x\\n" + a  # it\'s ok\nb = 1\n',
    "rust": "fn f<'abc>(x: &'abc str) {\n    let c = ('a', '\\n'); /* so */\n    r#\"a\"#\n}\n",
    "shellscript": "echo \\foo 'one two' $bar # so\ncat <<END\ntext\nEND\nls\n",
    "typescript": "const a = `one ${two}\nthree`;\nreturn /ab+c/.test(a) / 2; // so\nb();\n",
}


@pytest.mark.parametrize("language", SOURCES)
def test_an_outline_agrees_with_lexing_the_whole_text(language):
    source = SOURCES[language]
    for cursor in range(len(source)):
        around = Surroundings.of(source[:cursor], source[cursor:])
        outline = Outline.of(around, language)
        code = bare(f"{source[:cursor]}x{source[cursor:]}", language, may_be_cut=True)
        assert code.startswith(outline.code_above) and code.endswith(outline.code_below)
        assert outline.cursor_kind == code[cursor]


def test_the_keys_of_a_word_share_one_lexing():
    cached = cache(lambda function, *arguments: function(*arguments))
    around = replace(Surroundings.of("a = 1\n" * OUTLINED_CHARS, "\nb = 2\n"), cached=cached)
    Outline.of(replace(around, head="self."), "python")
    misses = cached.cache_info().misses
    for head in ("self.n", "self.na", "self.name"):
        Outline.of(replace(around, head=head), "python")
    assert cached.cache_info().misses == misses
