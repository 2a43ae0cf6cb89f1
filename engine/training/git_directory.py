"""A repository's files and history, read with git. Nothing in the repository is run."""

import io
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from midspan.core.errors import MidspanError
from midspan.core.git_ignores import run_git

TREE_ENTRY = re.compile(r"100\d{3} blob (?P<blob>\w+) +(?P<size>\d+)\t(?P<path>.+)")
"""Regular files only: no link, no submodule, and no file that a partial mirror lacks."""
RAW_DIFF_ENTRY = re.compile(rb":\d{6} \d{6} (\w+) (\w+) M\0([^\0]+)\0")
MAX_COMPARED_BYTES = 1_000_000
CONTEXT_LINES = 10


@dataclass(frozen=True)
class TreeFile:
    path: str
    blob: str
    size: int


class GitDirectory:
    def __init__(self, folder: Path) -> None:
        """`folder` is a bare repository, or the top of a work tree."""
        self._path = (folder / ".git" if (folder / ".git").exists() else folder).absolute()

    def has(self, commit: str) -> bool:
        found = run_git(f"--git-dir={self._path}", "cat-file", "-e", f"{commit}^{{commit}}")
        return not found.returncode

    def fetch(self, url: str, commit: str) -> None:
        """Bring a commit and its history. Makes the directory if there is none."""
        if not self._path.exists():
            git_output("init", "--quiet", "--bare", str(self._path))
        self._git("fetch", "--quiet", "--no-tags", url, f"{commit}:refs/heads/corpus-{commit}")

    def files(self, commit: str) -> list[TreeFile]:
        entries = self._git("ls-tree", "-rlz", commit).decode(errors="replace").split("\0")
        return [
            TreeFile(entry["path"], entry["blob"], int(entry["size"]))
            for entry in map(TREE_ENTRY.fullmatch, entries)
            if entry
        ]

    def contents(self, files: Sequence[TreeFile]) -> Iterator[bytes]:
        blobs = "".join(f"{file.blob}\n" for file in files).encode()
        answer = io.BytesIO(self._git("cat-file", "--batch", given=blobs))
        for file in files:
            answer.readline()
            yield answer.read(file.size)
            answer.readline()

    def read(self, commit: str, path: str) -> bytes:
        return self._git("cat-file", "blob", f"{commit}:{path}")

    def paths_with(self, commit: str, word: str) -> list[str]:
        with suppress(MidspanError):  # Git fails if it finds nothing.
            found = self._git("grep", "-zlwFe", word, commit).decode(errors="replace")
            return [one.partition(":")[2] for one in found.split("\0")[:-1]]
        return []

    def patches(
        self, commit: str, depth: int, pathspecs: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        """(commit, patch) of the files modified in the last `depth` commits, newest first."""
        commits = self._git("rev-list", "--no-merges", f"--max-count={depth}", commit, "--")
        large = self._large_paths(self._modifications(commits, pathspecs, "--raw", "-z"))
        wanted = [*pathspecs, *(f":(exclude,literal){path}" for path in large)]
        log = self._modifications(commits, wanted, "--patch", f"-U{CONTEXT_LINES}")
        parts = re.split(r"(?m)^([0-9a-f]{40})\n", log.decode(errors="replace"))
        return zip(parts[1::2], parts[2::2], strict=True)

    def check_out(self, commit: str, target: Path) -> None:
        """Make `target` a work tree at the commit, with its own copy of the history."""
        if target.exists():
            if GitDirectory(target)._git("rev-parse", "HEAD").decode().strip() != commit:
                raise MidspanError(f"{target} is not at commit {commit}; move it away")
            return
        partial = target.with_name(f".{target.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        git_output("clone", "--quiet", "--no-checkout", str(self._path), str(partial))
        git_output("-C", str(partial), "checkout", "--quiet", "--detach", commit)
        partial.rename(target)

    def _modifications(self, commits: bytes, pathspecs: Sequence[str], *options: str) -> bytes:
        # Unlike `git log`, this ignores the user's diff settings and drivers.
        command = ("diff-tree", "--stdin", "-r", "--diff-filter=M", *options, "--", *pathspecs)
        return self._git(*command, given=commits)

    def _large_paths(self, raw_diff: bytes) -> set[str]:
        """Bundles are slow to compare, and a mirror may lack them, which would stop git."""
        versions = [
            (os.fsdecode(path), blob)
            for old, new, path in RAW_DIFF_ENTRY.findall(raw_diff)
            for blob in (old, new)
        ]
        blobs = b"".join(blob + b"\n" for _, blob in versions)
        sizes = self._git("cat-file", "--batch-check=%(objectsize)", given=blobs).splitlines()
        return {
            path
            for (path, _), size in zip(versions, sizes, strict=True)
            if not size.isdigit() or int(size) > MAX_COMPARED_BYTES
        }

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        return git_output(f"--git-dir={self._path}", *arguments, given=given)


def git_output(*arguments: str, given: bytes = b"") -> bytes:
    if (done := run_git(*arguments, given=given)).returncode:
        raise MidspanError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
