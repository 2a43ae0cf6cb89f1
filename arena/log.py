"""Writing the arena's log.

Each writer appends to files of its own in one folder. So editors share no lock that one of them
could die holding, no line is interleaved with another, and no file is ever renamed under a reader.
"""

import json
import os
import secrets
import time
from functools import partial
from pathlib import Path

import platformdirs

from midspan.arena.events import FORMAT_VERSION, Event
from midspan.core.logs import log

ROTATE_BYTES = 16 << 20


def log_folder() -> Path:
    return platformdirs.user_state_path("midspan", appauthor=False) / "arena"


class EventLog:
    """Hands each event to the operating system at once: a kill finds nothing in a buffer."""

    def __init__(self, folder: Path, rotate_bytes: int = ROTATE_BYTES) -> None:
        self.problem = ""
        """Why the last event was lost; empty if it was written."""
        self._folder, self._rotate_bytes = folder, rotate_bytes
        self._path, self._written_bytes = folder / _new_file_name(), 0

    def write(self, event: Event) -> None:
        """Append `event`. It never raises: completion matters more than its statistics."""
        # A write that failed may have left a part of its line.
        line = (b"\n" if self.problem else b"") + _encode(event)
        if self._written_bytes + len(line) > self._rotate_bytes:
            self._path, self._written_bytes = self._folder / _new_file_name(), 0
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file is opened for each line, so that the user may delete it while editors run.
            with open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
                self._written_bytes += file.write(line)
            self.problem = ""
        except OSError as error:
            if not self.problem:
                log.warning("the arena's log cannot be written: %s", error)
            self.problem = f"the arena's log cannot be written: {error.strerror}"


def _new_file_name() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}.jsonl"


def _encode(event: Event) -> bytes:
    record: dict[str, object] = {"v": FORMAT_VERSION, "time": round(time.time(), 3)}
    for key, value in vars(event).items():
        if isinstance(value, str):
            # Editors pass on lone surrogates, which strict JSON readers refuse.
            record[key] = value.encode(errors="replace").decode()
        elif value is not None:
            record[key] = value
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
