import re
from random import Random

import pytest
import torch

from midspan.engine.decoding.prompts import LAYOUTS, Filling, native_format
from midspan.engine.training.documents import Document, split_documents
from midspan.engine.training.examples import Examples, filling_tree
from midspan.engine.training.holes import closers, cut_hole, lines_of, suffix_of
from midspan.engine.training.network import DeviceConfig
from tests.engine.tiny import CODE, open_checkpoint
from tests.engine.training.adapters import random_adapter

FILE = Document("repo", "a.py", "python", CODE)


@pytest.fixture
def base(tiny):
    return open_checkpoint(tiny("llama"))


@pytest.fixture
def fill(base):
    return Filling(base.vocabulary, random_adapter(base, "filling").markers)


def test_a_filling_prompt_holds_the_file_up_to_the_cursor(fill):
    names = {token: f"<{name}>".encode() for name, token in fill.markers._asdict().items()}
    lines, prompts = lines_of(CODE), []
    for seed in range(30):
        trunk, branches = filling_tree(fill, FILE, lines, range(len(lines)), Random(seed))
        for split_point, tokens in branches:
            pieces = (names.get(t, fill.vocabulary.pieces[t]) for t in trunk[:split_point] + tokens)
            prompts.append(b"".join(pieces).decode())
    assert any("<tail>" in prompt for prompt in prompts)
    for prompt in prompts:
        typed, removed = re.subn("(?s)<suffix>.*<resume>", "", prompt)
        assert removed == 1
        assert f"<file>a.py\n{CODE}".startswith(re.sub("<tail>.*<hole>", "", typed))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_with_markers_learns_drafts_in_its_own_prompts(tiny, layout):
    vocabulary, lines = open_checkpoint(tiny("qwen2")).vocabulary, lines_of(CODE)
    prompts = native_format(vocabulary, (), layout)
    trunk, branches = filling_tree(prompts, FILE, lines, range(len(lines)), Random(0))
    assert len(branches) > 1 and all(branch.split_point for branch in branches)
    for split_point, tokens in branches:
        shown = vocabulary.shown(trunk[:split_point] + tokens)
        _, prefix, _, middle = re.split(r"<\|fim_\w+\|>", shown)
        assert f"# a.py\n{CODE}".startswith(prefix + middle)
        assert bool(middle) == (layout == "split")


def test_a_hole_and_its_suffix_are_the_file_in_order():
    lines, kinds = lines_of(CODE), set()
    for seed in range(300):
        random = Random(seed)
        hole = cut_hole(lines, seed % len(lines), random)
        suffix = suffix_of(lines, hole, random)
        assert lines[hole.lines.start].startswith(hole.head)
        assert "".join(lines[hole.lines.stop :]).lstrip().startswith(suffix.strip())
        kinds.add((min(2, len(hole.lines)), bool(hole.tail)))
    assert kinds == {(0, False), (1, False), (1, True), (2, False)}


@pytest.mark.parametrize("fills", [False, True])
@pytest.mark.parametrize(
    "text", ["x", "\x0c\n\x0c\nx\n", "(" * 5000, " " * 900 + "x\n" + "é'\n" * 300, "\n\n\n\ty\n"]
)
def test_odd_files_fill_a_pack_without_overflowing_it(base, fill, text, fills):
    files, config = [Document("repo", "a.py", "python", text)], DeviceConfig(torch.device("cpu"))
    prompts = fill if fills else native_format(base.vocabulary, ())
    packs = Examples(files, {}, base, prompts, config, "0")[0]
    assert packs.has_hole[:, 0].all()
    assert packs.cursors[packs.has_hole].max() + 32 < config.rows_per_pack - 1


def test_tabs_trailing_spaces_and_blank_lines_are_read_as_inference_reads_them():
    assert lines_of("if x {  \n \n\ty()\n}") == ["\nif x {", "\n\n    y()", "\n}"]


def test_a_file_that_ends_early_still_closes_its_blocks():
    lines = lines_of("    void next() {\n        go();\n    }\n\n}\nclass Other {\n}")
    assert closers(lines) == ["\n}"]


def documents(sizes):
    return [Document("repo", name, "python", "x" * size) for name, size in sizes.items()]


def test_whole_files_are_held_out_and_keep_their_side():
    files = documents({f"module_{number}.py": 2000 for number in range(400)})
    training, held_out = split_documents(files, 5)
    assert sorted(training + held_out) == sorted(files)
    assert 8 < len(held_out) < 40
    assert set(split_documents(files[:300], 5)[1]) <= set(held_out)
    assert [len(side) for side in split_documents(files[:2], 5)] == [1, 1]


@pytest.mark.parametrize(
    "sizes",
    [
        {"__init__.py": 30} | {f"{name}.py": 9000 for name in "abc"},
        {"__init__.py": 30_000, "a.py": 900, "b.py": 900},
        {f"{name}/__init__.py": 900 for name in "abcd"},
    ],
    ids=["the first choice is empty", "the first choice is most of the code", "one name"],
)
def test_a_small_project_has_code_on_both_sides(sizes):
    sides = split_documents(documents(sizes), 5)
    training_chars, held_out_chars = (sum(len(file.text) for file in side) for side in sides)
    assert training_chars >= held_out_chars >= 900
