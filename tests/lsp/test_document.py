import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midspan.lsp.document import Document, Encoding

WIDTHS = {
    Encoding.UTF8: lambda character: len(character.encode()),
    Encoding.UTF16: lambda character: 2 if ord(character) > 0xFFFF else 1,
    Encoding.UTF32: lambda character: 1,
}
texts = st.text("ab é設🚀\n\n\r\r\f\x0b\x85\u2028", max_size=30)
positions = st.tuples(st.integers(0, 12), st.integers(0, 14))


def reference_offset(text, line, column, encoding):
    """LSP's rule, one character at a time."""
    starts = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text))]
    if line >= len(starts):
        return len(text)
    offset = starts[line]
    while offset < len(text) and text[offset] not in "\r\n":
        column -= WIDTHS[encoding](text[offset])
        if column < 0:
            break
        offset += 1
    return offset


@pytest.mark.parametrize("encoding", Encoding)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(texts, st.lists(st.tuples(positions, positions, texts), max_size=10), st.integers(1, 5))
def test_after_any_edits_the_document_equals_a_plain_string(encoding, text, edits, chunk_chars):
    document = Document(text, encoding, chunk_chars)
    for *span, inserted in edits:
        start, end = (reference_offset(text, *position, encoding) for position in sorted(span))
        assert [document.offset_at(*position) for position in sorted(span)] == [start, end]
        assert document.slice(start, end) == text[start:end]
        document.replace(start, end, inserted)
        text = text[:start] + inserted + text[end:]
        assert (document.slice(0, len(text) + 5), len(document)) == (text, len(text))


@pytest.mark.parametrize("odd", ["\f", "\x0b", "\x1c", "\x85", "\u2028", "\u2029"])
def test_only_lf_crlf_and_cr_end_a_line(odd):
    document = Document(f"a{odd}b\nc\r\nd\re", Encoding.UTF16)
    assert [document.offset_at(line, 0) for line in range(5)] == [0, 4, 7, 9, 10]


@pytest.mark.parametrize(("encoding", "column"), [(Encoding.UTF16, 2), (Encoding.UTF8, 4)])
def test_half_a_surrogate_pair_is_replaced_and_keeps_its_width(encoding, column):
    document = Document("a\ud83db", encoding)
    assert document.slice(0, document.offset_at(0, column)) == "a\ufffd"
