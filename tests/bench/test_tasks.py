import gzip
import json

import pytest

from midspan.bench import tasks
from midspan.bench.tasks import Task, as_an_editor_asks, read_tasks
from midspan.core.errors import MidspanError

RECORD = {"task_id": "t", "prompt": "é\u2028\n", "suffix": "c\n", "canonical_solution": "b\n"}
LINE = json.dumps(RECORD, ensure_ascii=False)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, pack):
    (tmp_path / "tasks").write_bytes(pack(f"{LINE}\r\n\r\n{LINE}".encode(encoding)))
    assert read_tasks(tmp_path / "tasks") == [Task(**RECORD, language="python")] * 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no tasks"),
        (f"{LINE}\n{LINE[:20]}".encode(), "line 2: expected a task"),
        (b"[" * 100_000, "line 1: expected a task"),
        (b'{"task_id": 1, "prompt": ""}', "line 1: `suffix`"),
        (json.dumps(RECORD | {"test": "pass"}).encode(), "entry_point"),
        (gzip.compress(LINE.encode())[:-9], "damaged gzip"),
        (gzip.compress(b" " * 2**21), "limit"),
        (b"\x89PNG\xff", "not a JSON Lines file"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_explained(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(tasks, "MAX_TASK_FILE_BYTES", 2**20)
    (tmp_path / "tasks").write_bytes(data)
    with pytest.raises(MidspanError, match=message):
        read_tasks(tmp_path / "tasks")


@pytest.mark.parametrize(
    ("solutions", "asked", "suffix", "first_line_only"),
    [
        (["a\n", "b\n"], ["a", "b"], "\nz", True),
        (["a\n", "b\nc\n"], ["a", "b\nc"], "\nz", False),
        (["a\n", "b"], ["a\n", "b"], "z", False),
        (["a", "b"], ["a", "b"], "z", True),
    ],
)
def test_the_set_decides_how_to_ask(solutions, asked, suffix, first_line_only):
    found = as_an_editor_asks([Task("t", "p\n", "z", solution) for solution in solutions])
    assert [task.canonical_solution for task in found] == asked
    assert {task.suffix for task in found} == {suffix}
    assert {task.first_line_only for task in found} == {first_line_only}
