"""What the project's index costs: time on each keystroke, and time and memory to build it."""

import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean, median

import psutil

from midspan.bench.editor import Buffer, Editor, start_editor
from midspan.bench.lsp_client import Json
from midspan.bench.tasks import Task
from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.core.project import cache
from midspan.core.source_files import hand_written_text
from midspan.core.sources import find_sources

INDEXING, INDEXED, AFTER_IDLE = "while indexing", "indexed", "after a rest"
TIMED_KEYS = 4
"""So many keys are timed at each hole, in each situation."""
IDLE_S = 0.5
REST_S = 0.8
"""Longer than the server waits before it reads the longer window."""
LONG_NAME = re.compile(r"\b[^\W\d]\w{9,}")


@dataclass(frozen=True)
class KeyCost:
    keys: int
    off_p50_ms: float
    on_p50_ms: float
    off_mean_ms: float
    on_mean_ms: float
    p50_ratio: float


@dataclass(frozen=True)
class IndexCost:
    files: int
    source_mb: float
    first_answer_s: float
    """From starting the server, which loads the model meanwhile."""
    ready_s: float
    cpu_s: float
    """The indexing process's, as is `memory_mb`, which is the most that was seen."""
    memory_mb: float
    server_memory_mb: float
    disk_mb: float
    restart_s: float
    """From starting another server until it can search the kept index."""
    deletion_mb: float | None
    """What removing a file of the median size writes, where the system counts that."""


def time_keys(
    command: Sequence[str], settings: Json, root: Path, holes: Sequence[Task], while_indexing: bool
) -> tuple[str, dict[str, KeyCost]]:
    """The model, and the cost by situation. Two servers take turns, and only one has an index."""
    if while_indexing:
        cache.discard(cache.folder_for(root))
    times_ms: dict[str, dict[bool, list[float]]] = defaultdict(lambda: defaultdict(list))
    with (
        start_editor(command, settings | {"project": False}, root=root) as off,
        start_editor(command, settings | {"project": True}, root=root) as on,
    ):
        for editor in (off, on):
            _open_and_ask(editor, root, holes[0]).close()
        indexer, model = _indexer_of(on), on.explain()["model"]
        if not while_indexing:
            wait_until_indexed(on)
        for number, hole in enumerate(holes[1:]):
            times_now = {}
            for editor in (on, off) if number % 2 else (off, on):
                with _paused([indexer] * (editor is off)):
                    times_now[editor is on] = list(_type(editor, root, hole, while_indexing))
            if while_indexing and not _is_working(indexer):
                break
            for is_on, timed in times_now.items():
                for situation, elapsed_ms in timed:
                    times_ms[situation][is_on].append(elapsed_ms)
    if not times_ms:
        raise MidspanError(f"{root} was indexed before a key could be timed; name a larger folder")
    costs = {}
    for situation, ms in times_ms.items():
        off_ms, on_ms = median(ms[False]), median(ms[True])
        means_ms = fmean(ms[False]), fmean(ms[True])
        costs[situation] = KeyCost(len(ms[True]), off_ms, on_ms, *means_ms, on_ms / off_ms)
    return model, costs


def time_indexing(
    command: Sequence[str], settings: Json, folder: Path, files: int, hole: Task
) -> tuple[str, IndexCost]:
    """The model, and the cost. One file is deleted between the two servers that this starts."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        root, settings = Path(name).resolve(), settings | {"project": True}
        sizes = _copy_sources(folder, root, files)
        began_s, memory = time.perf_counter(), 0
        with start_editor(command, settings, root=root) as editor:
            _open_and_ask(editor, root, hole)
            first_answer_s, indexer = time.perf_counter() - began_s, _indexer_of(editor)
            while _is_working(indexer) or not memory:
                memory = max(memory, indexer.memory_info().rss)
            times = first_answer_s, time.perf_counter() - began_s - IDLE_S, _cpu_s(indexer)
            disk_bytes = sum(path.stat().st_size for path in cache.folder_for(root).iterdir())
            sizes_mb = memory / 1e6, editor.server_memory_mb(), disk_bytes / 1e6
            model = editor.explain()["model"]
        sorted(sizes, key=sizes.__getitem__)[files // 2].unlink()
        again = _time_restart(command, settings, root, hole)
        cache.discard(cache.folder_for(root))
    return model, IndexCost(files, sum(sizes.values()) / 1e6, *times, *sizes_mb, *again)


def _time_restart(
    command: Sequence[str], settings: Json, root: Path, hole: Task
) -> tuple[float, float | None]:
    began_s = time.perf_counter()
    with start_editor(command, settings, root=root) as editor:
        editor.open(str(root / hole.path), hole.language, hole.prompt, hole.suffix)
        # A server opens the database only once its indexing process has checked it.
        while not any(one.path.endswith(cache.DATABASE) for one in editor.server.open_files()):
            editor.check_health()
            time.sleep(0.05)
        restart_s = time.perf_counter() - began_s
        wait_until_indexed(editor)
        written = _indexer_of(editor).io_counters() if psutil.LINUX else None
        return restart_s, written and max(written.write_bytes, written.write_chars) / 1e6


def wait_until_indexed(editor: Editor) -> None:
    """The server must have answered a request in the project, which starts its index."""
    indexer = _indexer_of(editor)
    while _is_working(indexer):
        pass


def _type(editor: Editor, root: Path, hole: Task, is_indexing: bool) -> Iterator[tuple[str, float]]:
    buffer, keys = _open_and_ask(editor, root, hole), iter(hole.canonical_solution)
    scratch = editor.open(str(root / "scratch.txt"), "plaintext", "", "")
    for situation in (INDEXING,) if is_indexing else (INDEXED, AFTER_IDLE):
        if situation == AFTER_IDLE:
            editor.wait_until_idle()
            time.sleep(REST_S)
            editor.wait_until_idle()
        for key in islice(keys, TIMED_KEYS):
            scratch.type(" ")  # An edit elsewhere makes the server forget its answers here.
            elapsed_ms, _ = editor.time_key(buffer, key, Trigger.AUTOMATIC)
            editor.last_cost()
            yield situation, elapsed_ms
    buffer.close()
    scratch.close()
    editor.wait_until_idle()


def _open_and_ask(editor: Editor, root: Path, hole: Task) -> Buffer:
    buffer = editor.open(str(root / hole.path), hole.language, hole.prompt, hole.suffix)
    editor.wait(buffer.request(Trigger.INVOKED))
    editor.check_health()
    return buffer


def _copy_sources(folder: Path, root: Path, files: int) -> dict[Path, int]:
    """Write an even sample, or several copies whose long names differ. Returns their sizes."""
    sources, sizes = find_sources([folder]), {}
    for number in range(files):
        index, copy = divmod(number * len(sources), files)
        copy //= len(sources)
        text = hand_written_text(sources[index])
        target = root / str(copy) / sources[index].relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        sizes[target] = target.write_bytes(LONG_NAME.sub(rf"\g<0>{copy}", text).encode())
    return sizes


def _indexer_of(editor: Editor) -> psutil.Process:
    for child in editor.server.children():
        if "midspan.core.project.background" in child.cmdline():
            return child
    raise MidspanError("the server keeps no index: see `engine` and `send_project`")


def _is_working(indexer: psutil.Process) -> bool:
    before_s = _cpu_s(indexer)
    time.sleep(IDLE_S)
    return _cpu_s(indexer) - before_s > IDLE_S / 20 or indexer.status() != psutil.STATUS_SLEEPING


def _cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


@contextmanager
def _paused(processes: Sequence[psutil.Process]) -> Iterator[None]:
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()
