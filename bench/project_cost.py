"""What the project's index costs: time on each keystroke, and time and memory to build it."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import islice, takewhile
from pathlib import Path
from statistics import fmean, median

import psutil

from midspan.bench.editor import Buffer, Editor, cpu_s, is_working
from midspan.bench.project_gain import LONG_NAME
from midspan.bench.tasks import Task
from midspan.bench.timing import Sample, Timed, collect
from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.core.estimates import Figures
from midspan.core.project import cache
from midspan.core.source_files import hand_written_text
from midspan.core.sources import find_sources

INDEXING, INDEXED, AFTER_IDLE = "while indexing", "indexed", "after a rest"
TIMED_KEYS = 4
"""So many keys are timed at each hole, in each situation."""
IDLE_S = 0.5
REST_S = 0.8
"""Longer than the server waits before it reads the longer window."""

Start = Callable[..., AbstractContextManager[Editor]]
"""Starts a language server, given its workspace's root and any settings."""


def time_keys(start: Start, root: Path, holes: Sequence[Task], while_indexing: bool) -> Figures:
    """The cost by situation. Two servers take turns, and only one has an index."""
    if while_indexing:
        cache.discard(cache.folder_for(root))
    with start(root, project=False) as off, start(root, project=True) as on:
        for editor in (off, on):
            editor.load_model(holes[0])
        indexer = _indexer_of(on)
        if not while_indexing:
            wait_until_indexed(on)

        def without_index(hole: Task) -> Timed:
            indexer.suspend()
            try:
                yield from _type(off, hole, while_indexing)
            finally:
                indexer.resume()

        def with_index(hole: Task) -> Timed:
            timed = list(_type(on, hole, while_indexing))
            return iter(timed if not while_indexing or is_working(indexer, IDLE_S) else ())

        rounds = takewhile(lambda _: not while_indexing or is_working(indexer, IDLE_S), holes[1:])
        sides = collect({"off": without_index, "on": with_index}, rounds)
    if not sides["on"]:
        raise MidspanError(f"{root} was indexed before a key could be timed; name a larger folder")
    return {name: _key_cost(sides["off"][name], some) for name, some in sides["on"].items()}


def _key_cost(off: Sequence[Sample], on: Sequence[Sample]) -> Figures:
    """The hole at which indexing ended has only samples without the index. They are left out."""
    off_ms, on_ms = ([sample.elapsed_ms for sample in side[: len(on)]] for side in (off, on))
    return {
        "keys": len(on),
        "off_p50_ms": median(off_ms),
        "on_p50_ms": median(on_ms),
        "off_mean_ms": fmean(off_ms),
        "on_mean_ms": fmean(on_ms),
        "p50_ratio": median(on_ms) / median(off_ms),
    }


def time_indexing(start: Start, folder: Path, files: int, hole: Task) -> Figures:
    """Builds an index, deletes a file of the median size, and starts another server on it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        root = Path(name).resolve()
        sizes, index_folder = _copy_sources(folder, root, files), cache.folder_for(root)
        cost: Figures = {"files": files, "source_mb": sum(sizes.values()) / 1e6}
        began_s, memory = time.perf_counter(), 0
        with start(root, project=True) as editor:
            Buffer(editor, hole).time_key("", Trigger.INVOKED)
            cost["first_answer_s"], indexer = time.perf_counter() - began_s, _indexer_of(editor)
            while is_working(indexer, IDLE_S) or not memory:
                memory = max(memory, indexer.memory_info().rss)
            cost["ready_s"] = time.perf_counter() - began_s - IDLE_S
            cost["cpu_s"], cost["memory_mb"] = cpu_s(indexer), memory / 1e6
            cost["server_memory_mb"] = editor.server_memory_mb()
            cost["disk_mb"] = sum(one.stat().st_size for one in index_folder.iterdir()) / 1e6
        sorted(sizes, key=sizes.__getitem__)[files // 2].unlink()
        began_s = time.perf_counter()
        with start(root, project=True) as editor:
            Buffer(editor, hole)
            # A server opens the database only once its indexing process has checked it.
            while not any(one.path.endswith(cache.DATABASE) for one in editor.server.open_files()):
                editor.explain()
                time.sleep(0.05)
            cost["restart_s"] = time.perf_counter() - began_s
            wait_until_indexed(editor)
            written = _indexer_of(editor).io_counters() if psutil.LINUX else None
            cost["deletion_mb"] = written and max(written.write_bytes, written.write_chars) / 1e6
        cache.discard(index_folder)
    return cost


def wait_until_indexed(editor: Editor) -> None:
    """The server must have answered a request in the project, which starts its index."""
    indexer = _indexer_of(editor)
    while is_working(indexer, IDLE_S):
        pass


def _type(editor: Editor, hole: Task, is_indexing: bool) -> Timed:
    buffer, keys = Buffer(editor, hole), iter(hole.canonical_solution)
    buffer.time_key("", Trigger.INVOKED)
    scratch = Buffer(editor, Task("scratch", "", "", "", "plaintext", path="scratch.txt"))
    for situation in (INDEXING,) if is_indexing else (INDEXED, AFTER_IDLE):
        if situation == AFTER_IDLE:
            editor.wait_until_idle()
            time.sleep(REST_S)
            editor.wait_until_idle()
        for key in islice(keys, TIMED_KEYS):
            scratch.type(" ")  # An edit elsewhere makes the server forget its answers here.
            yield situation, buffer.time_key(key, source="model")
    buffer.close()
    scratch.close()
    editor.wait_until_idle()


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
