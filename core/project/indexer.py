"""Keeping an index the same as a project's files. Other windows may be doing so too."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from midspan.core.errors import MidspanError
from midspan.core.git_ignores import GITIGNORE
from midspan.core.languages import language_of
from midspan.core.paths import stamp_of
from midspan.core.privacy import Privacy
from midspan.core.project.store import Entry, File, Store, entry_for
from midspan.core.source_files import MAX_FILE_BYTES, hand_written_text, is_named_as_source, walk

BATCH_S = 0.25


class Limits(NamedTuple):
    """The files nearest to the one being edited are kept."""

    files: int = 50_000
    total_bytes: int = 512 * 2**20
    listed_files: int = 500_000
    """How many files of any kind are looked at."""


def is_project(root: Path) -> bool:
    """A home folder is no project, and nor is a folder above it."""
    return not Path(os.path.expanduser("~")).is_relative_to(root)  # noqa: PTH111


class Indexer:
    def __init__(
        self, store: Store, root: Path, privacy: Privacy, limits: Limits | None = None
    ) -> None:
        self._store, self._root, self._privacy = store, root, privacy
        self._limits = limits or Limits()
        self.wanted: dict[str, str] = {}
        """The version of each file that the last whole sweep wanted in the index."""
        self.is_complete = False
        self.is_checked = False
        """Whether the files that git has come to ignore since the last start are gone."""
        self.rules_problem = ""
        """Why an ignore file could not be read at the last sweep."""
        self.listing_cpu_s = 0.0
        """What the last sweep spent on looking for changes."""

    def sweep(self, near: str = "") -> Iterator[None]:
        """Bring the index up to date, nearest to the path `near` first.

        It yields between files, and never while it holds the database's lock.
        """
        held, began_s = self._store.versions(), sum(os.times()[:4])
        self.is_complete = False
        listed: list[str] = []
        unreadable: dict[Path, str] = {}
        for path in islice(walk(self._root, unreadable), self._limits.listed_files):
            if is_named_as_source(path) and is_encodable(str(path)):
                listed.append(str(path))
            yield
        # `Permission` keeps out the files that are gone or private, but it cannot ask git.
        yield from self._remove(filter(stamp_of, held.keys() - listed))
        self.is_checked = True

        wanted: dict[str, str] = {}
        others: set[str] = set()
        room_bytes: float = self._limits.total_bytes
        for name in sorted(listed, key=partial(distance, near)):
            stamp = stamp_of(name) or ()
            size_bytes = stamp[2] if len(stamp) > 1 else math.inf
            if room_bytes < 0 or len(wanted) == self._limits.files:
                # Past the limits, a file that came since may be near where another window works.
                is_new = name in held and self.wanted and name not in self.wanted
                if is_new and not self._is_private(name):
                    others.add(name)
            elif size_bytes <= MAX_FILE_BYTES and not self._is_private(name):
                room_bytes -= size_bytes
                if room_bytes >= 0:
                    wanted[name] = repr(stamp)
            yield
        self.listing_cpu_s = sum(os.times()[:4]) - began_s
        problems = [reason for path, reason in unreadable.items() if path.name == GITIGNORE]
        self.rules_problem = next(iter(problems), "") or self._privacy.first_problem()
        yield from self._remove(held.keys() - wanted.keys() - others)

        batch: list[Entry] = []
        due_s = time.monotonic() + BATCH_S
        for name, version in wanted.items():
            # One that was there and has gone is private in another window, and must stay out.
            known = held.get(name) or self.wanted.get(name)
            if known != version and not self._is_private(name):
                batch.append(_read(name, version))
                yield
            if batch and time.monotonic() > due_s:
                if not self._store.add(batch):
                    return  # Another window is ahead. The next sweep sees what it leaves.
                batch, due_s = [], time.monotonic() + BATCH_S
        self._store.add(batch)
        self._store.empty_log()
        self.wanted, self.is_complete = wanted, True

    def _remove(self, paths: Iterable[str]) -> Iterator[None]:
        for path in paths:
            self._store.remove(path)
            self.wanted.pop(path, None)
            yield
        self._store.empty_log()

    def _is_private(self, path: str) -> bool:
        return bool(self._privacy.why_private(Path(path)))


def _read(path: str, version: str) -> Entry:
    """A file that is left out gets an empty entry, so that it is not read at every sweep."""
    text = ""
    with suppress(MidspanError, OSError):
        text = hand_written_text(Path(path))
    return entry_for(File(path, language_of(Path(path))), text, version)


def distance(near: str, path: str) -> tuple[bool, int, str]:
    is_alike = path.rpartition(".")[2] == near.rpartition(".")[2]
    near_parts, parts = (one.replace(os.sep, "/").split("/") for one in (near, path))
    shared = takewhile(bool, map(eq, near_parts, parts))
    return not is_alike, -sum(shared), path


def is_encodable(path: str) -> bool:
    """SQLite refuses a name that is not UTF-8."""
    return path == path.encode(errors="replace").decode()
