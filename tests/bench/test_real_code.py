from itertools import islice

import pytest

from midspan.bench.real_code import sample_real_code
from midspan.core.errors import MidspanError

TOP = "early = line_too_near_the_top\n" * 15
PYTHON = f'''{TOP}def first(values, limit):
    r"""Documentation is not code,
    total = even when it looks like it
    """
    # neither is a comment line
    x = 1
    too_long = {"1 + " * 20}1
    return values[:limit]  # cut
'''
C = f"""{TOP}/*
   int inside_a_comment = 1;
 */
#define LIMIT_BYTES 4096
\t*pointer = next(value);
"""


def line_of(task):
    return task.prompt.rpartition("\n")[2] + task.canonical_solution


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.py").write_text(PYTHON)
    (tmp_path / "b.c").write_bytes(C.replace("\n", "\r\n").encode("utf-16"))
    return tmp_path


def test_only_lines_of_code_are_cut(folder):
    assert {task.task_id: line_of(task) for task in sample_real_code(folder)} == {
        "a.py:16": "def first(values, limit):",
        "a.py:23": "    return values[:limit]  # cut",
        "b.c:19": "#define LIMIT_BYTES 4096",
        "b.c:20": "\t*pointer = next(value);",
    }


@pytest.mark.parametrize("seed", range(10))
def test_the_cursor_is_in_the_first_half_and_the_file_is_kept(folder, seed):
    for task in sample_real_code(folder, seed):
        assert task.prompt + task.canonical_solution + task.suffix in (PYTHON, C)
        typed = task.prompt.rpartition("\n")[2].lstrip()
        assert 2 <= len(typed) <= len(line_of(task).strip()) // 2


def test_languages_take_turns_and_the_seed_decides(tmp_path):
    for name, lines in [("a.py", 500), ("b.go", 30), ("c.lua", 30)]:
        (tmp_path / name).write_text("total = total + value\n" * lines)
    first, again, other = (list(islice(sample_real_code(tmp_path, s), 9)) for s in (1, 1, 2))
    assert [task.language for task in first] == ["go", "lua", "python"] * 3
    assert first == again != other


def test_a_folder_without_code_is_an_error(tmp_path):
    with pytest.raises(MidspanError, match="no source file"):
        next(sample_real_code(tmp_path))
