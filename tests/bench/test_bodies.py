import pytest

from midspan.bench.quality import judge, summarise_bodies
from midspan.bench.real_code import sample_bodies
from midspan.bench.scenarios import choose_holes
from midspan.bench.tasks import Task
from midspan.core.completion import Completion
from midspan.core.errors import MidspanError

FILES = {
    "a.py": 'def f():\n    """Doc."""\n    a()\n    b()\n\ndef short():\n    a()\n',
    "a.go": "package p\n\nfunc f() {\n\ta()\n\tb()\n}\n",
    "a.java": "class A {\n  void f() {\n    a();\n    b();\n  }\n  void g() { a();\n b(); }\n}\n",
    "a.rb": "def f\n  a()\n  b()\nend\n",
    "a.lua": "function f()\n  a()\n  b()\nend\n",
    "a.rs": "fn f() {\n    a();\n    b()\n}\n",
    "a.kt": "fun f() {\n    a()\n    b()\n}\nfun g() =\n    a()\n    .b()\n",
    "b.kt": "class A {\n  constructor() {\n    a()\n    b()\n  }\n}\n",
    "a.swift": "func f() {\n    a()\n    b()\n}\n",
    "b.swift": "class A {\n  init() {\n    a()\n    b()\n  }\n}\n",
}
WITHOUT_BODIES = {
    "a.css": "a {\n  top: 0;\n  left: 0;\n}\n",
    "a.html": "<p>\n  a\n  b\n</p>\n",
    "a.zig": "fn f() void {\n    a();\n    b();\n}\n",
}


def test_a_task_is_a_whole_body_and_nothing_else(tmp_path):
    for name, text in (FILES | WITHOUT_BODIES).items():
        (tmp_path / name).write_text(text)
    tasks = {task.task_id.partition(":")[0]: task for task in sample_bodies(tmp_path)}
    assert len(list(sample_bodies(tmp_path))) == len(tasks) == len(FILES)
    for name, task in tasks.items():
        assert task.prompt + task.canonical_solution + task.suffix == FILES[name]
        assert task.canonical_solution.replace(";", "").split() == ["a()", "b()"]


def test_a_folder_without_functions_is_refused(tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    with pytest.raises(MidspanError, match="no function"):
        next(sample_bodies(tmp_path))


@pytest.mark.parametrize(
    ("answer", "facts"),
    [
        ("a()\n    b()", (1, 1, 0, 0)),
        ("", (0, 0, 0, 0)),
        ("a()\n      b()", (1, 0, 0, 0)),
        ("a([MASK])", (0, 1, 1, 0)),
        ("\n    ".join(["go(a)"] * 4), (1, 1, 0, 1)),
        ("go(" + "a, " * 9 + ")", (0, 1, 0, 1)),
    ],
)
def test_what_is_counted(answer, facts):
    task = Task("t", "def f():\n    ", "\n", "pass")
    found = summarise_bodies([task], [judge(task, Completion(answer))])
    assert tuple(share.value for share in found.values()) == facts


def test_latency_is_never_timed_in_an_empty_block(tmp_path):
    for number in range(12):
        blocks = "if value_is_wanted:\n    show_the_value(value)\n" * 40
        (tmp_path / f"m{number}.py").write_text(f"# {number}\n{blocks}")
    assert {hole.canonical_solution.split("\n")[1] for hole in choose_holes(tmp_path, 12)} == {
        "if value_is_wanted:"
    }
