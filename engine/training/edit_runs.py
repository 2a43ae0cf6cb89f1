"""Runs of small edits to one file, mined from commits, to learn and to measure next edits."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from midspan.core.edits.line_changes import LINES_ABOVE
from midspan.core.edits.words import is_wordlike, words_in
from midspan.engine.training.cleaning import SECRET, is_own_source
from midspan.engine.training.git_directory import GitDirectory

SUFFIXES = "py ts tsx js jsx go rs java c cc cpp h cs php rb lua kt swift"
PATHSPECS = [f"*.{suffix}" for suffix in SUFFIXES.split()]
DEFAULT_COMMITS = 1000
MAX_FILES_PER_COMMIT = 3
MAX_PATCH_CHARACTERS = 20_000
MAX_TANGLED_CHANGES = 2
MAX_EDITS_IN_FILE = 30
MAX_EDITS_IN_RUN = 5
MAX_STAYED_LINES = 4
MAX_PAIRED_LINES, MAX_NEW_LINES = 6, 3
MIN_STAYED_CHARACTERS = 6
MAX_LINE_CHARACTERS = 149
KEPT_SHARE_OF_UNRELATED_RUNS = 0.06
"""In most commits no edit follows from another. A few are kept to teach when to offer nothing."""

NAME = re.compile(r"[A-Za-z_]\w{2,}")
PERSONAL = re.compile(r"\w@\w+\.\w|[Cc]opyright")
FILE_HEADER = re.compile(r"^diff --git ", re.MULTILINE)
NEW_PATH = re.compile(r"^\+\+\+ b/([^\t\n]+)", re.MULTILINE)
HUNK_HEADER = re.compile(r"^@@.*\n", re.MULTILINE)
KEPT_LINE_OR_CHANGE = re.compile(
    r"^ (?P<kept>.*)\n|^(?=[-+])(?P<old>(?:-.*\n)*)(?P<new>(?:\+.*\n)*)", re.MULTILINE
)
NO_FINAL_NEWLINE = re.compile(r"^\\.*\n", re.MULTILINE)


@dataclass(frozen=True)
class LineEdit:
    above: list[str]
    """The lines above, with the earlier edits made."""
    old: str
    new: list[str]
    """Empty for a deletion. An insertion rewrites the line before it, so it starts with `old`."""
    follows: bool = False
    """Whether it can be predicted from the earlier edits of its run."""


@dataclass(frozen=True)
class StayedLine:
    above: list[str]
    old: str


@dataclass(frozen=True)
class EditRun:
    commit: str
    path: str
    edits: list[LineEdit]
    """From the top of the file down."""
    stayed: list[StayedLine]
    """Nearby lines that the commit left alone, those most like the edited ones first."""


@dataclass
class FileChanges:
    edits: list[LineEdit] = field(default_factory=list)
    stayed: list[StayedLine] = field(default_factory=list)
    tangled: int = 0
    """How many changes could not be split into rewrites of single lines."""


def edit_runs(
    git_directory: Path, newest: str = "HEAD", commits: int = DEFAULT_COMMITS
) -> Iterator[EditRun]:
    """The runs in a repository's last commits, newest first. The same on every call."""
    for commit, patch in GitDirectory(git_directory).patches(newest, commits, PATHSPECS):
        random = Random(commit)
        files = sorted(file_patches(patch), key=lambda _: random.random())
        for path, file_patch in files[:MAX_FILES_PER_COMMIT]:
            if run := run_in(commit, path, file_patch, random):
                yield run


def file_patches(patch: str) -> list[tuple[str, str]]:
    """Splits a patch by file, as (path, patch). The path is empty if no text changed."""
    parts = FILE_HEADER.split(patch)[1:]
    return [(found[1] if (found := NEW_PATH.search(part)) else "", part) for part in parts]


def run_in(commit: str, path: str, patch: str, random: Random) -> EditRun | None:
    if len(patch) > MAX_PATCH_CHARACTERS or not (path and is_own_source(path)):
        return None
    changes = read_patch(patch)
    if not 0 < len(changes.edits) <= MAX_EDITS_IN_FILE or changes.tangled > MAX_TANGLED_CHANGES:
        return None
    edits = list(with_follows(changes.edits[:MAX_EDITS_IN_RUN]))
    if not any(edit.follows for edit in edits) and random.random() > KEPT_SHARE_OF_UNRELATED_RUNS:
        return None
    run = EditRun(commit, path, edits, most_tempting(changes.stayed, edits, random))
    return run if is_fit_to_learn(run) else None


def read_patch(patch: str) -> FileChanges:
    changes = FileChanges()
    for hunk in HUNK_HEADER.split(NO_FINAL_NEWLINE.sub("", patch))[1:]:
        read_hunk(hunk, changes)
    return changes


def read_hunk(hunk: str, changes: FileChanges) -> None:
    above: list[str] = []
    for part in KEPT_LINE_OR_CHANGE.finditer(hunk):
        if part["kept"] is not None:
            changes.stayed.append(StayedLine(above[-LINES_ABOVE:], part["kept"].rstrip()))
            above.append(part["kept"].rstrip())
            continue
        old, new = unmarked_lines(part["old"]), unmarked_lines(part["new"])
        if not old and above and above[-1]:
            changes.stayed.pop()
            old = [above.pop()]
            new = old + new
        rewrites = list(paired(old, new))
        if not rewrites:
            changes.tangled += 1
            above += new
        for old_line, new_lines in rewrites:
            if old_line and words_in([old_line]) != words_in(new_lines):
                changes.edits.append(LineEdit(above[-LINES_ABOVE:], old_line, new_lines))
            above += new_lines


def unmarked_lines(marked: str) -> list[str]:
    return [line[1:].rstrip() for line in marked.split("\n")[:-1]]


def paired(old: Sequence[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each old line with what replaced it. Nothing, where that cannot be told."""
    if len(old) == len(new) <= MAX_PAIRED_LINES:
        yield from ((before, [after]) for before, after in zip(old, new, strict=True))
    elif len(old) == 1 and len(new) <= MAX_NEW_LINES:
        yield old[0], new


def with_follows(edits: Sequence[LineEdit]) -> Iterator[LineEdit]:
    """An edit follows if it shares a changed word with an earlier one, and invents no word."""
    changed: set[str] = set()
    seen: set[str] = set()
    for edit in edits:
        seen |= set(words_in([*edit.above, edit.old]))
        invents = any(is_wordlike(word) and word not in seen for word in words_in(edit.new))
        yield replace(edit, follows=bool(changed_words(edit) & changed) and not invents)
        changed |= changed_words(edit)
        seen |= set(words_in(edit.new))


def changed_words(edit: LineEdit) -> set[str]:
    """Punctuation counts only where nothing else changed."""
    old, new = Counter(words_in([edit.old])), Counter(words_in(edit.new))
    changed = set((old - new) + (new - old))
    return set(filter(is_wordlike, changed)) or changed


def most_tempting(
    stayed: Sequence[StayedLine], edits: Sequence[LineEdit], random: Random
) -> list[StayedLine]:
    """The lines that a model is most likely to edit by mistake, with some chance mixed in."""
    edited_names = {name for edit in edits for name in words_in([edit.old, *edit.new])}
    changed = {word for edit in edits for word in changed_words(edit)}

    def temptation(line: StayedLine) -> float:
        names = set(NAME.findall(line.old))
        return min(2, len(names & edited_names)) + 2 * bool(names & changed) - 2 * random.random()

    long_enough = [line for line in stayed if len(line.old.strip()) >= MIN_STAYED_CHARACTERS]
    return sorted(long_enough, key=temptation, reverse=True)[:MAX_STAYED_LINES]


def is_fit_to_learn(run: EditRun) -> bool:
    lines = [line for edit in run.edits for line in (*edit.above, edit.old, *edit.new)]
    lines += [line for stayed in run.stayed for line in (*stayed.above, stayed.old)]
    return not any(
        len(line) > MAX_LINE_CHARACTERS or PERSONAL.search(line) or SECRET.search(line)
        for line in lines
    )
