"""The holes that a scorer is fitted to."""

from contextlib import closing

import pytest

from midspan.engine.training.documents import Document
from midspan.engine.training.typed_holes import TypedHoles

TEXT = "function f(xs) {\n  const total = sum(xs);\n\n  if (total) {\n    log(total);\n  }\n}\n"


@pytest.fixture(scope="module")
def holes():
    files = [Document("shop", "f.js", "javascript", TEXT)]
    with closing(TypedHoles(files, {})) as typed:
        return [hole for run in typed.runs(files, range(40)) for hole in run]


def test_each_hole_s_line_is_the_file_s_own(holes):
    starts = {"".join((request.prefix + line).split()) for request, line in holes}
    assert len(starts) > 3 and all(map("".join(TEXT.split()).startswith, starts))


def test_blank_lines_and_closers_are_typed_only_where_no_code_stands_below(holes):
    blank = [request for request, line in holes if line.startswith("\n")]
    closing_ = [request for request, line in holes if line.strip() == "}"]
    assert {request.prefix.rpartition("\n")[2] for request in blank} == {"", "  "}
    assert {request.suffix.strip() for request in blank} == {"", "}"}
    assert {request.suffix.strip() for request in closing_} == {""}
