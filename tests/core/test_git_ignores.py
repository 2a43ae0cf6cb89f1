"""What git ignores is left out, and asking it is safe in any folder."""

import os
import subprocess

import pytest

from midspan.core.source_files import is_passed_over, walk


@pytest.fixture(autouse=True)
def own_git_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home/.config"))


def git(folder, *arguments):
    options = ["-c", "user.name=a", "-c", "user.email=a@b.c", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *options, *arguments], cwd=folder, check=True, capture_output=True)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def repository(folder):
    write(folder, {"kept.py": "", "local.py": ""})
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(folder, *command)
    return folder


def found(root, unreadable=None):
    """The walk and the question about one open file must agree."""
    walked = set(walk(root, {} if unreadable is None else unreadable))
    for path in root.rglob("*.py"):
        assert is_passed_over(root, path) == (path not in walked)
    return {path.relative_to(root).as_posix() for path in walked if path.suffix == ".py"}


@pytest.mark.parametrize(
    "files",
    [
        {".config/git/ignore": "local.py"},
        {".gitconfig": "[core]\nexcludesFile = ~/mine", "mine": "\ufefflocal.py\r\n"},
    ],
)
def test_the_users_global_ignore_file_counts(tmp_path, files):
    root = repository(tmp_path / "shop")
    write(tmp_path / "home", files)
    assert found(root) == {"kept.py"}
    assert is_passed_over(None, root / "local.py") and not is_passed_over(None, root / "kept.py")


def test_a_linked_worktree_has_its_repositorys_exclusions(tmp_path):
    root = repository(tmp_path / "shop")
    git(root, "worktree", "add", tmp_path / "linked")
    write(root, {".git/info/exclude": "local.py"})
    assert found(tmp_path / "linked") == {"kept.py"}


def test_a_submodule_has_its_own_exclusions(tmp_path):
    root = repository(tmp_path / "shop")
    git(root, "submodule", "add", repository(tmp_path / "library"), "lib")
    write(root, {".git/modules/lib/info/exclude": "local.py"})
    assert found(root) == {"kept.py", "local.py", "lib/kept.py"}


def test_a_folder_that_is_no_repository_keeps_its_rules_whatever_the_names(tmp_path):
    names = ["a/:(top)b.py", ":!c.py", "-d.py", "é\n*.py", "a/out/e.py", "a/é.py"]
    write(tmp_path, {".gitignore": "out/\r\né*", **dict.fromkeys(names, "")})
    assert found(tmp_path) == set(names[:3])


def test_a_repositorys_settings_run_nothing(tmp_path, monkeypatch):
    root, mark = repository(tmp_path / "shop"), tmp_path / "ran"
    write(root, {".gitignore": "local.py", "git": f"#!/bin/sh\ntouch {mark}"})
    (root / "git").chmod(0o755)
    for key in ("core.fsmonitor", "core.pager", "pager.check-ignore", "alias.check-ignore"):
        git(root, "config", key, str(root / "git"))
    git(root, "status")
    mark.unlink()  # So git does run it for other commands.
    git(root, "config", "core.worktree", str(tmp_path))
    monkeypatch.chdir(root)
    monkeypatch.setenv("PATH", f".{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert found(root) == {"kept.py"} and not mark.exists()


@pytest.mark.skipif(os.name == "nt" or os.getuid() != 0, reason="needs to give a folder away")
def test_another_users_repository_keeps_its_rules_but_not_its_settings(tmp_path):
    root = repository(tmp_path / "shop")
    write(root, {".git/info/exclude": "local.py", ".gitignore": "b.py", "b.py": "", "x": "kept.py"})
    git(root, "config", "core.excludesFile", str(root / "x"))
    os.chown(root, 12345, 12345)
    assert found(root) == {"kept.py"}


def test_without_git_only_folders_without_rules_are_read(tmp_path, monkeypatch):
    repository(tmp_path / "shop")
    write(tmp_path, {"plain/a.py": "", "ruled/.gitignore": "b.py", "ruled/b.py": ""})
    monkeypatch.setenv("PATH", str(tmp_path))
    unreadable = {}
    assert found(tmp_path, unreadable) == {"plain/a.py"}
    assert "git is not installed" in unreadable[tmp_path / "shop/.gitignore"]


def test_an_ignore_file_that_git_cannot_read_hides_its_folder(tmp_path):
    root, unreadable = repository(tmp_path / "shop"), {}
    write(root, {"lib/.gitignore": "a.py".encode("utf-16"), "lib/a.py": "", "lib/deep/a.py": ""})
    assert found(root, unreadable) == {"kept.py", "local.py"}
    assert "save it as UTF-8" in unreadable[root / "lib/.gitignore"]
    assert found(root / "lib/deep") == set()
