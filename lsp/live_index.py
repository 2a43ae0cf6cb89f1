"""One root's index while the editor is open: its process, and its search."""

import math
import subprocess
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePath

import apsw

from midspan.core.logs import log_failure
from midspan.core.paths import on_this_system
from midspan.core.project import cache
from midspan.core.project.index import Index
from midspan.core.project.messages import (
    Buffers,
    Orders,
    Rules,
    Saved,
    read_messages,
    write_message,
)
from midspan.core.project.passages import Found
from midspan.core.project.search import Search
from midspan.core.project.store import MAX_LINE_CHARS, File, Store, family_of
from midspan.core.source_files import MAX_FILE_BYTES
from midspan.lsp.configuration import Configuration
from midspan.lsp.engine_queue import Result
from midspan.lsp.workspace import OpenFile, Workspace

RESTART_AFTER_S = 30
MAX_OPEN_FILES = 64
RECENT_FILES, RECENT_LINES = 3, 5
"""So many lines are taken on each side of where the user last was in a file."""


class LiveIndex:
    """No method waits for the process, which a busy machine may leave no time."""

    def __init__(self, near: PurePath, workspace: Workspace, configuration: Configuration) -> None:
        """It is for the root that holds `near`, and indexes the files nearest to that first."""
        self._root = configuration.root_of(near)
        self._workspace, self._configuration = workspace, configuration
        self._index = Index(None, configuration.privacy, self._root)
        self._index.on_damage = lambda: self.send(Orders(is_damaged=True))
        self._search = Search(self._index)
        self.saved = Saved()
        self._sent_revisions: dict[str, object] = {}
        """Of the open files that the process has, by path."""
        self._lines: dict[str, list[str]] = {}
        self._started_s = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="index")
        self._writer.submit(self._start, near)
        self.take_rules()

    @property
    def needs_restart(self) -> bool:
        is_running = self._process and self._process.poll() is None
        return not is_running and time.monotonic() - self._started_s > RESTART_AFTER_S

    def search(self, ask: Callable[[Search], Result], patience_s: float) -> Result | None:
        """For the engine's thread. It gives None if the index is slow or broken."""
        self._index.deadline_s = time.monotonic() + patience_s
        try:
            return ask(self._search)
        except Exception as error:
            if not isinstance(error, TimeoutError):
                log_failure("Searching the project", error)
            return None
        finally:
            self._index.deadline_s = math.inf  # The engine goes on to resolve what it writes.

    def send(self, orders: Orders) -> None:
        with suppress(RuntimeError):  # A search may outlast `close`.
            self._writer.submit(self._write, orders)

    def take_rules(self) -> None:
        """Every open file is sent again, since a rule may have been lifted."""
        configuration, privacy = self._configuration, self._configuration.privacy
        self._index.settings = configuration.for_root(self._root)
        self._sent_revisions = dict.fromkeys(self._sent_revisions)
        self.send(
            Orders(rules=Rules(privacy.roots, privacy.called_secret, configuration.from_editor))
        )
        self.follow()

    def follow(self) -> None:
        """Send the open files that have changed. A private one's text is never sent."""
        usable = (one for one in self._files() if one.text and len(one.text) <= MAX_FILE_BYTES)
        whole = islice((one for one in usable if not one.notebook), MAX_OPEN_FILES)
        by_path = {str(file.path): file for file in whole}
        sent = self._sent_revisions
        buffers: list[tuple[File, str | None]] = [
            (File(path, ""), None) for path in sent.keys() - by_path.keys()
        ]
        self._sent_revisions = {path: (id(file), file.revision) for path, file in by_path.items()}
        for path, file in by_path.items():
            if self._sent_revisions[path] != sent.get(path) and file.text:
                is_private = self._configuration.privacy.why_private(file.path, file.language)
                text = "" if is_private else file.text.slice(0, len(file.text))
                buffers.append((File(path, file.language), text))
        self._index.open_paths = {path: file.path for path, file in by_path.items()}
        self.send(Orders(buffers=buffers))

    def recent(self, current: OpenFile) -> list[Found]:
        """Where the user last was in a few other files, as the process has cleaned them."""
        others = (one for one in self._files() if one.path != current.path)
        related = (one for one in others if family_of(one.language) == family_of(current.language))
        found = []
        for file in islice(related, RECENT_FILES):
            lines = self._lines.get(str(file.path))
            if lines and file.text and file.visited_at is not None:
                start_of = partial(file.text.offset_at, column=0)
                at = bisect_right(range(len(lines)), file.visited_at, key=start_of) - 1
                near = lines[max(0, at - RECENT_LINES) : at + RECENT_LINES + 1]
                text = "\n".join(line for line in near if len(line) <= MAX_LINE_CHARS).strip("\n")
                found.append(Found(File(str(file.path), file.language), text))
        return [one for one in found if one.text.strip()]

    def close(self, discards: bool = False) -> None:
        """With `discards`, the kept index is deleted too."""
        self._writer.submit(self._end)
        if discards and self.saved.database:
            self._writer.submit(cache.discard, Path(self.saved.database).parent)
        self._writer.shutdown(wait=False)

    def _files(self) -> Iterator[OpenFile]:
        """The root's open ones, the most recently used first."""
        files = reversed(self._workspace.files.values())
        return (file for file in files if self._configuration.root_of(file.path) == self._root)

    def _start(self, near: PurePath) -> None:
        local_root = on_this_system(self._root) if self._root else None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "midspan.core.project.background", local_root or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # A terminal's Ctrl-C is meant for the editor.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        threading.Thread(target=self._read, name="index reports", daemon=True).start()
        self._write(Orders(near=str(near)))

    def _read(self) -> None:
        assert self._process and self._process.stdout
        for report in read_messages(self._process.stdout):
            if isinstance(report, Buffers):
                self._index.buffers = Store.for_buffers(report.image)
                self._lines = {path: text.split("\n") for path, text in report.texts.items()}
                continue
            self.saved, self._index.saved = report, None
            if report.database:
                with suppress(apsw.Error):  # It was just deleted. The next sweep makes another.
                    self._index.saved = Store(report.database, is_read_only=True)

    def _write(self, orders: Orders) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError, ValueError):  # It may have ended, or been closed.
                write_message(self._process.stdin, orders)

    def _end(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()
