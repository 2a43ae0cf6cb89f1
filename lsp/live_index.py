"""One root's index while the editor is open: its process, and its search."""

import json
import os
import subprocess
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import apsw
import msgpack

from midspan.core.paths import on_this_system
from midspan.core.privacy import Privacy
from midspan.core.project import cache
from midspan.core.project.background import Orders, Problem, ProblemKind, Report
from midspan.core.project.permission import Permission
from midspan.core.project.search import Found, Search
from midspan.core.project.store import MAX_LINE_CHARS, File, Store
from midspan.core.source_files import MAX_FILE_BYTES
from midspan.lsp.workspace import OpenFile

RESTART_AFTER_S = 30
MAX_OPEN_FILES = 64
RECENT_LINES = 5
"""On each side of where the user last was in a file."""


class LiveIndex:
    """No method waits for the process, which a busy machine may leave no time."""

    def __init__(self, root: PurePath | None, privacy: Privacy) -> None:
        self.root, self._privacy = root, privacy
        self.search = Search(None, Permission(privacy, root))
        self.search.on_damage = lambda: self.send({"is_damaged": True})
        self.problem: Problem | None = None
        self._sent_revisions: dict[str, object] = {}
        """Of the open files that the process has, by path."""
        self._lines: dict[str, list[str]] = {}
        self._database = ""
        self._started_s = time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="index")
        self._writer.submit(self._start)

    @property
    def needs_restart(self) -> bool:
        is_running = self._process and self._process.poll() is None
        return not is_running and time.monotonic() - self._started_s > RESTART_AFTER_S

    def send(self, orders: Orders) -> None:
        with suppress(RuntimeError):  # A search may outlast `close`.
            self._writer.submit(self._write, orders)

    def take_rules(self, editor_settings: Mapping[str, Any]) -> None:
        """The next `follow` sends every file again, since a rule may have been lifted."""
        self._sent_revisions = dict.fromkeys(self._sent_revisions)
        self.send(
            {
                "roots": list(map(str, self._privacy.roots)),
                "called_secret": list(map(str, self._privacy.called_secret)),
                "editor_settings": dict(editor_settings),
            }
        )

    def follow(self, files: Iterable[OpenFile]) -> None:
        """`files` are the root's open ones, newest first. A private one's text is never sent."""
        usable = (one for one in files if one.text and len(one.text) <= MAX_FILE_BYTES)
        whole = islice((one for one in usable if not one.notebook), MAX_OPEN_FILES)
        by_path = {str(file.path): file for file in whole}
        sent = self._sent_revisions
        buffers: list[tuple[str, str, str | None]] = [
            (path, "", None) for path in sent.keys() - by_path.keys()
        ]
        self._sent_revisions = {path: (id(file), file.revision) for path, file in by_path.items()}
        for path, file in by_path.items():
            if self._sent_revisions[path] != sent.get(path) and file.text:
                is_private = self._privacy.why_private(file.path, file.language)
                text = "" if is_private else file.text.slice(0, len(file.text))
                buffers.append((path, file.language, text))
        self.search.permission.open_paths = {path: file.path for path, file in by_path.items()}
        self.send({"buffers": buffers})

    def recent(self, files: Iterable[OpenFile]) -> list[Found]:
        """The lines around where the user last was in each, as the process has cleaned them."""
        found = []
        for file in files:
            lines = self._lines.get(str(file.path))
            if lines and file.text and file.visited_at is not None:
                start_of = partial(file.text.offset_at, column=0)
                at = bisect_right(range(len(lines)), file.visited_at, key=start_of) - 1
                near = lines[max(0, at - RECENT_LINES) : at + RECENT_LINES + 1]
                text = "\n".join(line for line in near if len(line) <= MAX_LINE_CHARS).strip("\n")
                found.append(Found(File(str(file.path), file.language), text))
        return [one for one in found if one.text.strip()]

    def discard(self) -> None:
        """Delete the kept index. Call it just before `close`."""
        if self._database:
            self._writer.submit(self._end)
            self._writer.submit(cache.discard, Path(self._database).parent)

    def close(self) -> None:
        self._writer.submit(self._end)
        self._writer.shutdown(wait=False)

    def _start(self) -> None:
        local_root = on_this_system(self.root) if self.root else None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "midspan.core.project.background", local_root or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # A terminal's Ctrl-C is meant for the editor.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        threading.Thread(target=self._read, name="index reports", daemon=True).start()

    def _read(self) -> None:
        assert self._process and self._process.stdout
        reports = msgpack.Unpacker(max_buffer_size=0, unicode_errors="surrogatepass")
        with self._process.stdout as stream:
            while data := os.read(stream.fileno(), 2**20):
                reports.feed(data)
                for report in reports:
                    self._take(report)

    def _take(self, report: Report) -> None:
        if "buffers" in report:
            self.search.buffers = Store.for_buffers(report["buffers"])
            self._lines = {path: text.split("\n") for path, text in report["texts"].items()}
            return
        problem, self._database = report["problem"], report["database"]
        self.problem = Problem(ProblemKind(problem[0]), problem[1]) if problem else None
        self.search.store = None
        with suppress(apsw.Error):  # It was deleted just now, and the next sweep makes another.
            self.search.store = Store(self._database, is_read_only=True) if self._database else None

    def _write(self, orders: Orders) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError, ValueError):  # It may have ended, or been closed.
                self._process.stdin.write(json.dumps(orders).encode() + b"\n")
                self._process.stdin.flush()

    def _end(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()
