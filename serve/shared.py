"""One engine for all of a user's editors: finding it, and starting it if it is not there.

The engine holds a lock for as long as it lives, and says where it listens in a file beside it. Two
editors may both start one; the second engine cannot take the lock, and exits before it loads.
"""

import json
import os
import secrets
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError, UnreachableError
from midspan.serve.client import Address, RemoteEngine

FOLDER_NAME = "shared-v1"
HAS_UNIX_SOCKETS = sys.platform != "win32"
MAX_SOCKET_PATH_BYTES = 100
START_TIMEOUT_S = 60
LOCK_PATIENCE_S = 0.5
POLL_S = 0.05
MAX_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class SharedEngine:
    name: str
    """Editors whose settings give the same name share one engine."""

    def connect(self, command: Sequence[str], progress: Progress | None = None) -> RemoteEngine:
        """`command` is run if need be. It must `claim` this name, and serve."""
        child, deadline = None, time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline:
            if self._is_running():
                if address := self._address():
                    with suppress(UnreachableError):  # It is starting, or stopping.
                        return RemoteEngine(address, progress, is_shared=True)
            elif child is None or child.returncode == 0:
                child = self._start(command)
                if progress:
                    progress("Starting the shared engine", None)
            elif child.returncode is not None:
                break
            time.sleep(POLL_S)
        if child and child.returncode:
            raise MidspanError(self._why_it_ended(child.returncode))
        raise UnreachableError(f"The shared engine does not answer; see {self._file('log')}")

    @contextmanager
    def claim(self) -> Iterator[tuple[socket.socket, str] | None]:
        """For the engine: its listening socket and its key, or None if another has the name."""
        lock = FileLock(self._file("lock"))
        try:
            lock.acquire(LOCK_PATIENCE_S)
        except Timeout:
            yield None
            return
        try:
            self._file("json").unlink(missing_ok=True)
            with self._listen() as listener:
                key, where = secrets.token_urlsafe(32), listener.getsockname()
                place = {"socket": where} if isinstance(where, str) else {"port": where[1]}
                self._file("json").touch(0o600)
                self._file("json").write_text(json.dumps({"pid": os.getpid(), "key": key, **place}))
                yield listener, key
        finally:
            for suffix in ("json", "sock"):
                self._file(suffix).unlink(missing_ok=True)
            lock.release()

    def _listen(self) -> socket.socket:
        from midspan.serve.server import listen  # An editor has no use for the server's imports.

        path = self._file("sock")
        if not HAS_UNIX_SOCKETS or len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
            # The key in the private folder then keeps other users out.
            return listen("127.0.0.1", 0, has_key=True)
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX)

    def _is_running(self) -> bool:
        try:
            with FileLock(self._file("lock"), timeout=0):
                # A killed engine leaves this file, whose port may be someone else's by now.
                self._file("json").unlink(missing_ok=True)
                return False
        except Timeout:
            return True

    def _address(self) -> Address | None:
        try:
            written = json.loads(self._file("json").read_bytes())
        except (OSError, ValueError):  # Not written yet.
            return None
        url = f"http://127.0.0.1:{written.get('port', 80)}"
        return Address(url, written["key"], written.get("socket", ""))

    def _start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """The engine is detached: it outlives this editor, and holds none of its pipes open."""
        log_path = self._file("log")
        is_long = log_path.exists() and log_path.stat().st_size > MAX_LOG_BYTES
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with log_path.open("wb" if is_long else "ab") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=log_path.parent,
                start_new_session=True,
                creationflags=flags,
            )
        threading.Thread(target=child.wait, name="reaper", daemon=True).start()
        return child

    def _why_it_ended(self, exit_code: int) -> str:
        lines = self._file("log").read_text(errors="replace").splitlines()
        if exit_code == 1 and lines and lines[-1].startswith("midspan: "):
            return lines[-1].removeprefix("midspan: ")
        return f"The shared engine exited with status {exit_code}; see {self._file('log')}"

    def _file(self, suffix: str) -> Path:
        return _private_folder() / f"{self.name}.{suffix}"


def _private_folder() -> Path:
    """It is in the state folder, since editors differ in their temporary folders."""
    folder = platformdirs.user_state_path("midspan", appauthor=False) / FOLDER_NAME
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.stat()
        if sys.platform != "win32":
            if found.st_uid != os.getuid():
                raise MidspanError(f"{folder} belongs to another user, so it is not private")
            if stat.S_IMODE(found.st_mode) != 0o700:
                folder.chmod(0o700)
    except OSError as error:
        raise MidspanError(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder
