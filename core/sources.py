"""Finding the hand-written source files in a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from midspan.core.errors import MidspanError
from midspan.core.logs import log
from midspan.core.privacy import Privacy
from midspan.core.source_files import hand_written_text, is_named_as_source, walk


def find_sources(paths: Sequence[Path], privacy: Privacy | None = None) -> list[Path]:
    """The source files under `paths`: absolute, sorted and each once.

    Private files are never opened. One warning tells of them and of what cannot be read.
    `.gitignore` files count from the enclosing repository's root down. A path that is named here
    is entered even if they exclude it, and is the only kind of symbolic link that is followed.
    """
    privacy = privacy or Privacy(path.absolute() for path in paths if path.is_dir())
    candidates: set[Path] = set()
    private: dict[Path, str] = {}
    unreadable: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise MidspanError(f"cannot read {path}: No such file or directory")
        root = path.resolve()
        files = walk(root, unreadable) if root.is_dir() else [root]
        for file in filter(is_named_as_source, files):
            candidates.add(file)
            # As it was named, since a rule may be about a link on the way.
            if reason := privacy.why_private(path.absolute() / file.relative_to(root)):
                private[file] = reason
    sources = []
    for file in sorted(candidates - private.keys(), key=Path.as_posix):
        try:
            if hand_written_text(file):
                sources.append(file)
        except MidspanError as error:
            unreadable[file] = str(error)
    if skipped := [*_summary(private, "private file"), *_summary(unreadable, "unreadable path")]:
        log.warning("Skipped %s.", " and ".join(skipped))
    return sources


def _summary(reasons: dict[Path, str], noun: str) -> Iterator[str]:
    if len(reasons) == 1:
        yield f"1 {noun} ({reasons[min(reasons)]})"
    elif reasons:
        yield f"{len(reasons):,} {noun}s (for one: {reasons[min(reasons)]})"
