import pytest

from midspan.core.errors import MidspanError
from midspan.engine.training import edit_runs as module
from midspan.engine.training.edit_runs import LineEdit, edit_runs, read_patch
from tests.engine.training.histories import commit, git

BEFORE = """\
def area(size):
    check(size)
    log("size is fine")
    flush_output()
    return size * size"""
AFTER = BEFORE.replace("size", "side").replace("side is", "size is")


@pytest.mark.parametrize(
    ("hunk", "edits", "tangled"),
    [
        (
            " a\n-b\n-c\n+B\n+C\n",
            [LineEdit(["a"], "b", ["B"]), LineEdit(["a", "B"], "c", ["C"])],
            0,
        ),
        (" a\n b\n+c\n", [LineEdit(["a"], "b", ["b", "c"])], 0),
        (" a\n-b\n c\n", [LineEdit(["a"], "b", [])], 0),
        ("-a\n\\ No newline at end of file\n+b\n", [LineEdit([], "a", ["b"])], 0),
        ("-f(a,b)\n+  f(a, b)\n", [], 0),
        ("-a\n-b\n+c\n d\n-e\n+f\n", [LineEdit(["c", "d"], "e", ["f"])], 1),
    ],
)
def test_a_patch_is_read_as_rewrites_of_single_lines(hunk, edits, tangled):
    changes = read_patch(f"--- a/f\n+++ b/f\n@@ -1 +1 @@\n{hunk}")
    assert (changes.edits, changes.tangled) == (edits, tangled)
    assert not {line.old for line in changes.stayed} & {edit.old for edit in edits}


def test_a_rename_is_a_run_whose_later_edits_follow(tmp_path):
    names = ("my shapes.py", "notes.txt", "vendor/shapes.py")
    commit(tmp_path, dict.fromkeys(names, BEFORE))
    renamed = commit(tmp_path, dict.fromkeys(names, AFTER))
    [run] = edit_runs(tmp_path)
    assert (run.commit, run.path) == (renamed, "my shapes.py")
    assert [edit.follows for edit in run.edits] == [False, True, True]
    assert run.edits[1] == LineEdit(
        ["def area(side):"], "    check(size)", ["    check(side)"], True
    )
    assert [line.old.strip() for line in run.stayed] == ['log("size is fine")', "flush_output()"]


def test_an_edit_that_brings_a_word_from_nowhere_does_not_follow(tmp_path):
    commit(tmp_path, {"a.py": BEFORE})
    commit(tmp_path, {"a.py": AFTER.replace("side * side", "pow(side)")})
    [run] = edit_runs(tmp_path)
    assert [edit.follows for edit in run.edits] == [False, True, False]


@pytest.mark.parametrize(("share", "count"), [(0, 0), (1, 1)])
def test_only_a_share_of_unrelated_edits_is_kept(tmp_path, monkeypatch, share, count):
    monkeypatch.setattr(module, "KEPT_SHARE_OF_UNRELATED_RUNS", share)
    commit(tmp_path, {"a.py": BEFORE})
    commit(tmp_path, {"a.py": BEFORE.replace("check", "verify").replace("log", "say")})
    assert len(list(edit_runs(tmp_path))) == count


def test_a_run_that_shows_an_address_is_left_out(tmp_path):
    commit(tmp_path, {"a.py": "# By ann@boxes.org\n" + BEFORE})
    commit(tmp_path, {"a.py": "# By ann@boxes.org\n" + AFTER})
    assert not list(edit_runs(tmp_path))


def test_history_is_read_back_from_the_given_commit_to_the_given_depth(tmp_path):
    commits = [commit(tmp_path, {"a.py": text}) for text in (BEFORE, AFTER) * 3]
    runs = edit_runs(tmp_path / ".git", commits[4], commits=2)
    assert [run.commit for run in runs] == [commits[4], commits[3]]


def test_a_folder_inside_a_repository_is_not_taken_for_it(tmp_path):
    commit(tmp_path, {"inner/a.py": BEFORE})
    with pytest.raises(MidspanError, match="not a git repository"):
        list(edit_runs(tmp_path / "inner"))


def test_huge_files_and_those_that_a_mirror_lacks_are_passed_over(tmp_path):
    for text in (BEFORE, AFTER):
        commit(tmp_path, {"a.py": text, "huge.py": text + "\n" * 10**6, "lost.py": text + "\n"})
    blob = git(tmp_path, "rev-parse", "HEAD:lost.py")
    lost = tmp_path / ".git/objects" / blob[:2] / blob[2:]
    lost.chmod(0o600)
    lost.unlink()
    assert [run.path for run in edit_runs(tmp_path)] == ["a.py"]
