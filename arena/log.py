"""Writing the arena's log.

Each writer appends to files of its own in one folder. So editors share no lock that one of them
could die holding, no line is interleaved with another, and no file is ever renamed under a reader.
"""

import json
import logging
import os
import secrets
import threading
import time
from pathlib import Path

import platformdirs

from midspan.arena.events import FORMAT_VERSION, Event

ROTATE_BYTES = 16 << 20
APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)

logger = logging.getLogger(__name__)


def log_folder() -> Path:
    return platformdirs.user_state_path("midspan", appauthor=False) / "arena"


class EventLog:
    """Hands each event to the operating system at once: a kill finds nothing in a buffer."""

    def __init__(self, folder: Path, rotate_bytes: int = ROTATE_BYTES) -> None:
        self.problem = ""
        """Why the last event was lost; empty if it was written."""
        self._folder = folder
        self._rotate_bytes = rotate_bytes
        self._lock = threading.Lock()
        self._start_file()

    def write(self, event: Event) -> None:
        """Append `event`. It never raises: completion matters more than its statistics."""
        line = _encode(event)
        with self._lock:
            try:
                self._append(line)
            except OSError as error:
                if not self.problem:
                    logger.warning("the arena's log cannot be written: %s", error)
                self.problem = f"the arena's log cannot be written: {error.strerror}"
            else:
                self.problem = ""

    def _start_file(self) -> None:
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._path = self._folder / f"{started}-{secrets.token_hex(4)}.jsonl"
        self._written_bytes = 0
        self._ends_mid_line = False

    def _append(self, line: bytes) -> None:
        if self._written_bytes and self._written_bytes + len(line) > self._rotate_bytes:
            self._start_file()
        if self._ends_mid_line:
            line = b"\n" + line
        descriptor = self._open()
        try:
            while line:
                count = os.write(descriptor, line)
                self._written_bytes += count
                self._ends_mid_line = not line[:count].endswith(b"\n")
                line = line[count:]
        finally:
            os.close(descriptor)

    def _open(self) -> int:
        """Opened for each line, so that the user may delete the log while editors run."""
        try:
            return os.open(self._path, APPEND, 0o600)
        except FileNotFoundError:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return os.open(self._path, APPEND, 0o600)


def _encode(event: Event) -> bytes:
    record: dict[str, object] = {"v": FORMAT_VERSION, "time": round(time.time(), 3)}
    for key, value in vars(event).items():
        if isinstance(value, str):
            # Editors pass on lone surrogates, which strict JSON readers refuse.
            record[key] = value.encode(errors="replace").decode()
        elif value is not None:
            record[key] = value
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
