import re
from random import Random

import pytest

from midspan.engine.decoding.fill_format import FillFormat
from midspan.engine.training.causal.documents import Document, Lottery
from midspan.engine.training.causal.examples import FillExamples
from midspan.engine.training.causal.filling import spare_markers
from midspan.engine.training.causal.holes import closers, lines_of
from midspan.engine.training.causal.packs import Role
from midspan.engine.training.causal.related import RelatedFiles
from midspan.engine.training.causal.stream import Stream
from tests.engine.tiny import CODE, open_checkpoint


@pytest.fixture
def prompts(tiny):
    base = open_checkpoint(tiny("llama"))
    return FillFormat(base.vocabulary, spare_markers(base))


def examples_of(text, prompts):
    files = [Document("repo", "src/a.py", "python", text)]
    return FillExamples(files, Lottery(files, {}), prompts)


def spelt(prompts, tokens):
    names = {token: f"<{name}>".encode() for name, token in prompts.markers._asdict().items()}
    return b"".join(names.get(t, prompts.vocabulary.pieces[t]) for t in tokens).decode()


def test_prefix_hole_and_suffix_are_the_file_in_order(prompts):
    examples, kinds = examples_of(CODE, prompts), set()
    for seed in range(60):
        trunk, branches = examples.tree(1024, Random(seed))
        for fork, text in branches:
            _, _, far = spelt(prompts, trunk.tokens[:fork]).partition("\n")
            suffix, rest = spelt(prompts, text.tokens).removeprefix("<suffix>").split("<resume>")
            near, _, after = rest.partition("<tail>")
            written = far + near + after.partition("<hole>")[2]
            assert written.removesuffix("<end>").strip("\n") in CODE
            if written.endswith("<end>") and suffix.strip():
                whole = written.removesuffix("<end>") + suffix
                assert re.sub("\n+", "\n", whole).strip() in re.sub("\n+", "\n", CODE)
            kinds |= {"tail"} if after else set()
            kinds |= {"at the end"} if not suffix.strip() else set()
            kinds |= {"empty"} if Role.FIRST_LINE not in text.roles else set()
            kinds |= {"several lines"} if text.roles.count(Role.LATER_LINES) > 1 else set()
    assert kinds == {"tail", "at the end", "empty", "several lines"}


@pytest.mark.parametrize(
    "text", ["x", "\x0c\n\x0c\nx\n", "(" * 5000, " " * 900 + "x\n" + "é'\n" * 300, "\n\n\n\ty\n"]
)
def test_odd_files_fill_a_pack_without_overflowing_it(prompts, text):
    batch = Stream(examples_of(text, prompts), packs=2, rows=1024, seed="0")[0]
    assert batch.holes >= 2
    assert not batch.packs.roles[:, -2:].any()


def test_tabs_trailing_spaces_and_blank_lines_are_read_as_inference_reads_them():
    assert lines_of("if x {  \n \n\ty()\n}") == ["\nif x {", "\n\n    y()", "\n}"]


def test_a_file_that_ends_early_still_closes_its_blocks():
    lines = lines_of("    void next() {\n        go();\n    }\n\n}\nclass Other {\n}")
    assert closers(lines) == ["\n}"]


def test_snippets_come_from_the_repositorys_file_that_is_named():
    fillers = [Document("ours", f"lib/{n}.py", "python", "pass") for n in range(20)]
    files = [
        Document("ours", "app.py", "python", "from price_list import lowest_price"),
        *fillers,
        Document("ours", "price_list.py", "python", "def lowest_price(items):"),
        Document("theirs", "price_list.py", "python", "def lowest_price(items, lowest):"),
    ]
    for seed in range(5):
        snippets = RelatedFiles(files).snippets(0, "lowest = lowest_price(", Random(seed))
        assert snippets[-1] == ("price_list.py", "\ndef lowest_price(items):")
