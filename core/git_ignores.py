"""Running git safely, and asking it what it ignores."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from midspan.core.errors import MidspanError

GITIGNORE = ".gitignore"
PATIENCE_S = 120
FATAL_EXIT_CODE = 128
KEPT_VARIABLES = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL_", "GIT_PROXY_")
"""Git's others may point to the repository of a git that started us, as it starts an editor."""


def repository_of(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), None)


def has_gitignore(folder: Path) -> bool:
    """Raises `MidspanError` for one that git cannot read, since its rules would not hold."""
    path = folder / GITIGNORE
    if not os.path.lexists(path):
        return False
    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        raise MidspanError(f"git cannot read {path}")
    with path.open("rb") as file:
        if b"\0" in file.read(2**20):
            raise MidspanError(f"git cannot read {path}; save it as UTF-8")
    return True


def ignored(top: Path, names: Iterable[str]) -> set[str]:
    """Those of `names`, which count from `top`, that git's rules match, even if it tracks them."""
    # Without `./`, git would read a name such as `:(top)a` as a pattern.
    asked = b"".join(b"./%b\0" % os.fsencode(name) for name in names)
    try:
        reply = _check_ignore(top, asked) if os.path.lexists(top / ".git") else None
        if reply is None or reply.returncode == FATAL_EXIT_CODE:
            # It is no repository, or another user's. An empty one applies the same ignore files.
            with tempfile.TemporaryDirectory() as empty:
                for part in ("objects", "refs", "info"):
                    Path(empty, part).mkdir()
                Path(empty, "HEAD").write_text("ref: refs/heads/main\n")
                if (own_rules := top / ".git/info/exclude").is_file():
                    shutil.copy(own_rules, Path(empty, "info"))
                reply = _check_ignore(top, asked, f"--git-dir={empty}")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MidspanError(f"cannot ask git what it ignores in {top}: {error}") from None
    # Git only warns of an ignore file that it cannot open.
    if reply.returncode not in (0, 1) or b"unable to access" in reply.stderr:
        raise MidspanError(f"git says of {top}: {reply.stderr.decode(errors='replace').strip()}")
    return {os.fsdecode(name[2:]) for name in reply.stdout.split(b"\0")[:-1]}


def _check_ignore(top: Path, names: bytes, *options: str) -> subprocess.CompletedProcess[bytes]:
    command = *options, "--work-tree=.", "check-ignore", "--no-index", "--stdin", "-z"
    return run_git("-C", str(top), *command, given=names, timeout_s=PATIENCE_S)


def run_git(
    *arguments: str, given: bytes = b"", timeout_s: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """It runs no monitor or pager that a repository's settings name, and asks for no password."""
    # Windows would look in the working directory first, which may be the repository.
    folders = filter(os.path.isabs, os.get_exec_path())
    programs = (Path(folder, "git.exe" if os.name == "nt" else "git") for folder in folders)
    if not (git := next(filter(shutil.which, programs), None)):
        raise FileNotFoundError("git is not installed")
    environment = {"GIT_FLUSH": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"} | {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(KEPT_VARIABLES)
    }
    return subprocess.run(
        [git, "-c", "core.fsmonitor=", "--no-pager", *arguments],
        input=given,
        check=False,
        capture_output=True,
        env=environment | {"LC_ALL": "C"},
        timeout=timeout_s,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
