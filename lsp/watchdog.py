"""Ending the process when the engine is stuck, and avoiding settings that keep crashing.

Each process keeps one file open, named for its engine settings. The watchdog writes to it, and
so does `faulthandler` on a segmentation fault or an illegal instruction. A file with anything in
it is a crash; being killed by the editor leaves it empty.
"""

import asyncio
import contextlib
import faulthandler
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import platformdirs
import psutil

from midspan.core.errors import MidspanError
from midspan.core.schema import ENGINE_KEYS, Settings

LOAD_SILENCE_S = 900
MIN_GRACE_S = 2
CRASHES_TO_GIVE_UP = 2
REMEMBER_S = 30 * 60


class Watchdog:
    def __init__(self, on_fatal: Callable[[str], None]) -> None:
        self.is_watching = False
        self.on_fatal = on_fatal
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_soon(self._disarm)
        self._on_overdue: Callable[[], None] = lambda: None
        self._exit_at_s = 0.0
        self._folder = platformdirs.user_state_path("midspan", appauthor=False) / "crashes-v1"
        self._file: TextIO | None = None

    @contextlib.contextmanager
    def watching(
        self, limit_s: float = LOAD_SILENCE_S, on_overdue: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Wraps a call on the engine's thread. It is fatal if that goes on long after its limit."""
        self.is_watching, self._on_overdue = True, on_overdue
        self.renew(limit_s)
        try:
            yield
        finally:
            self.is_watching = False
            self._set_timer(1, self._disarm)

    def renew(self, limit_s: float = LOAD_SILENCE_S) -> None:
        def overdue() -> None:
            reason = f"The engine has been stuck for {limit_s + grace_s:g} s"
            self._set_timer(grace_s, lambda: self.on_fatal(reason))
            self._on_overdue()

        grace_s = max(limit_s / 2, MIN_GRACE_S)
        self._set_timer(limit_s, overdue)
        # A call that hangs holding the GIL stops the event loop's timers, but not this one.
        # Setting it starts a thread, which is too slow to do for every keystroke.
        within_s = limit_s + 3 * grace_s
        if abs(time.monotonic() + within_s - self._exit_at_s) > 1:
            self._exit_at_s = time.monotonic() + within_s
            faulthandler.dump_traceback_later(within_s, exit=True, file=self._file or sys.stderr)

    def choose(self, wanted: Settings) -> Settings:
        """`wanted`, or the same on the CPU if that keeps crashing. Later crashes count for it."""
        on_cpu = [wanted.model_copy(update={"device": "cpu"})] if wanted.device == "auto" else []
        for settings in (wanted, *on_cpu):
            if self._recent_crashes(settings) < CRASHES_TO_GIVE_UP:
                self._open(settings)
                return settings
        raise MidspanError(
            f"The model keeps crashing, so it is switched off for {REMEMBER_S // 60} minutes. "
            f"Choose another model or device, or read and then delete the files in {self._folder}"
        )

    def record_crash(self, reason: str) -> None:
        with contextlib.suppress(OSError):
            print(reason, file=self._file or sys.stderr, flush=True)
            faulthandler.dump_traceback(self._file or sys.stderr)

    def close(self) -> None:
        """This process did not crash."""
        self._disarm()
        if self._file is not None:
            faulthandler.disable()
            self._file.close()
            with contextlib.suppress(OSError):
                Path(self._file.name).unlink()
            self._file = None

    def _set_timer(self, delay_s: float, action: Callable[[], None]) -> None:
        self._timer.cancel()
        self._timer = self._loop.call_later(delay_s, action)

    def _disarm(self) -> None:
        self._exit_at_s = 0.0
        faulthandler.cancel_dump_traceback_later()

    def _open(self, settings: Settings) -> None:
        self.close()
        # With no state folder to write to, the server still works; it only cannot learn.
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            name = f"{_fingerprint(settings)}-{time.time_ns()}-{os.getpid()}.log"
            self._file = (self._folder / name).open("w", encoding="utf-8")
            faulthandler.enable(self._file)

    def _recent_crashes(self, settings: Settings) -> int:
        count = 0
        for path in self._folder.glob("*.log"):
            with contextlib.suppress(OSError, ValueError):
                status = path.stat()
                if status.st_size and time.time() - status.st_mtime < REMEMBER_S:
                    count += path.name.startswith(_fingerprint(settings))
                elif not psutil.pid_exists(int(path.stem.rpartition("-")[2])):
                    path.unlink()
        return count


def _fingerprint(settings: Settings) -> str:
    described = ascii([getattr(settings, key) for key in sorted(ENGINE_KEYS)])
    return hashlib.sha256(described.encode()).hexdigest()[:12]
