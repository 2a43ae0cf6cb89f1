"""The indexing process. In a thread, it would hold Python's lock while a keystroke needs it."""

import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import apsw
import psutil

from midspan.core.paths import stamp_of
from midspan.core.privacy import Privacy
from midspan.core.project import cache
from midspan.core.project.indexer import Indexer, is_encodable, is_project
from midspan.core.project.messages import Buffers, Orders, Saved, read_messages, write_message
from midspan.core.project.store import DISK_ERRORS, File, Store, entry_for
from midspan.core.source_files import is_own_source, is_passed_over

TICK_S = 1.0
MAX_HOLD_S = 5.0
AFTER_HOLD_S = 0.05
LEAST_SWEEP_GAP_S = 2.0
SWEEP_GAP_FACTOR = 10
"""The pause after a sweep is this many times as long as its search for changes took."""
AFTER_DISK_ERROR_S = 600


class Background:
    def __init__(self, root: Path | None, report: Callable[[Saved | Buffers], None]) -> None:
        self._root, self._report = root if root and is_project(root) else None, report
        self._privacy, self._near = Privacy(), ""
        self._buffers = Store.for_buffers()
        self._texts: dict[str, str] = {}
        self._folder: Path | None = None
        self._indexer: Indexer | None = None
        self._sweep: Iterator[None] | None = None
        self._reported = Saved()
        self._held_until_s = 0.0
        self._due_s = math.inf  # The first sweep waits for the privacy rules.
        self._is_wanted = False
        self._checkout = self._checkout_stamps()

    def run(self, inbox: queue.Queue[Orders | None]) -> None:
        while True:
            # Checking a kept index is brief, and the user has none of it until then.
            held_s = self._held_until_s - time.monotonic() if self._reported.database else 0
            try:
                orders = inbox.get(timeout=max(held_s, 0) if self._sweep else TICK_S)
            except queue.Empty:
                self._work()
                continue
            if orders is None:
                return
            self._follow(orders)

    def _follow(self, orders: Orders) -> None:
        self._is_wanted, self._near = True, orders.near or self._near
        if orders.rules:
            self._privacy.roots, self._privacy.called_secret, editor_settings = orders.rules
            self._privacy.take_editor_settings(editor_settings)
        if orders.buffers:
            self._set_buffers(orders.buffers)
        if orders.holds is not None:
            self._held_until_s = time.monotonic() + (MAX_HOLD_S if orders.holds else AFTER_HOLD_S)
        if orders.is_damaged:
            self._discard()
        if orders.rules or (self._sweep is None and time.monotonic() > self._due_s):
            self._start_sweep()

    def _set_buffers(self, buffers: Sequence[tuple[File, str | None]]) -> None:
        for file, text in (one for one in buffers if is_encodable(one[0].path)):
            self._buffers.remove(file.path)
            self._texts.pop(file.path, None)
            if text is not None:
                # One that is left out gets an empty entry, which hides its saved text too.
                usable = text if is_own_source(self._root, Path(file.path), text) else ""
                self._buffers.add([entry := entry_for(file, usable)])
                self._texts[file.path] = entry.text
        self._report(Buffers(self._buffers.to_bytes(), self._texts))

    def _work(self) -> None:
        if self._sweep is None:
            is_due = self._is_wanted and time.monotonic() > self._due_s
            if is_due or self._checkout != self._checkout_stamps():
                self._start_sweep()
            return
        try:
            if next(self._sweep, True):
                self._sweep = None
        except apsw.BusyError:  # Another window has held the lock for a minute.
            self._sweep, self._is_wanted = None, True
        except DISK_ERRORS as error:
            message = f"Only open files are indexed: cannot write to {cache.cache_folder()}"
            was_deleted = self._folder and not self._folder.exists()
            self._discard("" if was_deleted else f"{message} ({error})")
        except (apsw.Error, UnicodeDecodeError):
            self._discard()

    def _start_sweep(self) -> None:
        self._sweep, self._is_wanted = self._sweep_steps(), False
        self._checkout = self._checkout_stamps()

    def _sweep_steps(self) -> Iterator[None]:
        listing_s, wanted = 0.0, {}
        if self._root:
            folder = cache.folder_for(self._root)
            if folder != self._folder or self._indexer is None:
                self._folder, self._indexer = folder, None
                self._indexer = Indexer(Store(folder / cache.DATABASE), self._root, self._privacy)
            indexer, database = self._indexer, str(folder / cache.DATABASE)
            (folder / cache.MARKER).touch()
            for _ in indexer.sweep(self._near):
                self._tell(database if indexer.is_checked else "", indexer.rules_problem)
                yield
            self._tell(database, indexer.rules_problem)
            cache.prune()
            self._is_wanted |= not indexer.is_complete
            listing_s, wanted = indexer.listing_cpu_s, indexer.wanted
        lower_priority()
        began_s = time.monotonic()
        for path in [path for path, text in self._texts.items() if text and path not in wanted]:
            if self._privacy.why_private(Path(path)) or is_passed_over(self._root, Path(path)):
                self._set_buffers([(File(path, ""), "")])
        listing_s += time.monotonic() - began_s
        self._due_s = time.monotonic() + max(LEAST_SWEEP_GAP_S, SWEEP_GAP_FACTOR * listing_s)

    def _tell(self, database: str, rules_problem: str) -> None:
        message = f"Some files are not indexed until this is mended: {rules_problem}"
        if (report := Saved(database, message if rules_problem else "")) != self._reported:
            self._report(report)
            self._reported = report
            if database:
                lower_priority()

    def _discard(self, problem: str = "") -> None:
        """An index that cannot be written cannot be rid of private text either."""
        if self._folder:
            cache.discard(self._folder)
        self._folder = self._indexer = self._sweep = None
        self._is_wanted = True
        self._due_s = time.monotonic() + (AFTER_DISK_ERROR_S if problem else LEAST_SWEEP_GAP_S)
        self._reported = Saved(problem=problem)
        self._report(self._reported)

    def _checkout_stamps(self) -> list[object]:
        """They change when git switches a branch, pulls or moves a file."""
        root = self._root
        return [stamp_of(root / ".git" / name) for name in ("HEAD", "index")] if root else []


def lower_priority() -> None:
    with suppress(psutil.Error, OSError):
        psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))


def main(root: str) -> None:
    inbox: queue.Queue[Orders | None] = queue.Queue()

    def read_orders() -> None:
        for orders in read_messages(sys.stdin.buffer):
            inbox.put(orders)
        inbox.put(None)

    report = partial(write_message, sys.stdout.buffer)
    os.umask(0o077)
    threading.Thread(target=read_orders, daemon=True).start()
    with suppress(BrokenPipeError):
        Background(Path(root) if root else None, report).run(inbox)
    os._exit(0)  # The reader may be blocked.


if __name__ == "__main__":
    main(*sys.argv[1:])
