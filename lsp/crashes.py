"""A record of crashes that outlives the process, so that a path that keeps crashing is left.

Each process keeps one file open, named for its engine settings. The watchdog writes to it, and
so does `faulthandler` on a segmentation fault or an illegal instruction. A file with anything in
it is a crash; being killed by the editor leaves it empty.
"""

import contextlib
import faulthandler
import hashlib
import os
import sys
import time
from pathlib import Path
from typing import TextIO

import platformdirs
import psutil

from midspan.core.errors import MidspanError
from midspan.core.schema import ENGINE_KEYS, Settings

CRASHES_TO_GIVE_UP = 2
REMEMBER_S = 30 * 60


class CrashRecord:
    def __init__(self) -> None:
        self._folder = platformdirs.user_state_path("midspan", appauthor=False) / "crashes-v1"
        self._file: TextIO | None = None
        self._exit_at = 0.0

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

    def write(self, reason: str) -> None:
        """Record this process as crashed, with the stack of each thread."""
        with contextlib.suppress(OSError):
            print(reason, file=self._file or sys.stderr, flush=True)
            faulthandler.dump_traceback(self._file or sys.stderr)

    def exit_unless_renewed(self, within_s: float) -> None:
        """The last resort, for a call that hangs holding the GIL."""
        exit_at = time.monotonic() + within_s
        # Each renewal starts a thread, which is too slow for every keystroke.
        if abs(exit_at - self._exit_at) > 1:
            self._exit_at = exit_at
            faulthandler.dump_traceback_later(within_s, exit=True, file=self._file or sys.stderr)

    def call_off_exit(self) -> None:
        self._exit_at = 0.0
        faulthandler.cancel_dump_traceback_later()

    def close(self) -> None:
        """This process did not crash."""
        self.call_off_exit()
        if self._file is not None:
            faulthandler.disable()
            self._file.close()
            with contextlib.suppress(OSError):
                Path(self._file.name).unlink()
            self._file = None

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
