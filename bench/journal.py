"""Evaluations that resume: each outcome is saved as it comes, and belongs to one engine."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, astuple
from importlib import import_module, metadata
from pathlib import Path

from filelock import FileLock, Timeout

from midspan.bench.quality import Outcome, Shown, ask, judge
from midspan.bench.tasks import Task, TaskSet
from midspan.core.completion import Completer, Completion, Cost, Trigger
from midspan.core.errors import MidspanError

FORMAT_VERSION = 2
PACKAGES_THAT_DECIDE = ("midspan.bench", "midspan.core", "midspan.engine", "midspan.kernels")
LIBRARIES_THAT_DECIDE = ("torch", "transformers", "tokenizers")
CONFIDENCE_TOLERANCE = 1e-3


def fingerprint(settings: Mapping[str, object]) -> str:
    """Changes with the settings, any file that they name, midspan's code and its libraries."""
    digest = hashlib.sha256(json.dumps([FORMAT_VERSION, settings], sort_keys=True).encode())
    for library in LIBRARIES_THAT_DECIDE:
        digest.update(metadata.version(library).encode())
    for package in PACKAGES_THAT_DECIDE:
        for folder in import_module(package).__path__:
            for path in _files_under(Path(folder)):
                digest.update(path.read_bytes())
    for key in ("model", "adapter"):
        for path in _files_under(Path(str(settings.get(key))).expanduser()):
            status = path.stat()
            digest.update(f"{path.resolve()!r} {status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:32]


def evaluate(
    completer: Completer,
    task_set: TaskSet,
    trigger: Trigger,
    journal: Path,
    fresh: bool = False,
    eagerness: float = 1.0,
) -> Iterator[Outcome]:
    """One outcome for each task, in order, taken from `journal` where it has one."""
    journal.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(journal.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise MidspanError("the same evaluation is already running; wait for it to end") from None
    with lock, journal.open("a", encoding="utf-8") as file:
        keys = [_key(task, task_set.first_line_only, trigger, eagerness) for task in task_set.tasks]
        saved = {} if fresh else _read(journal)
        # Weights on the hub and the choice of back end can change under an equal fingerprint.
        for key, task in zip(keys, task_set.tasks, strict=True):
            if key in saved and saved[key].answer:
                if not _repeats(saved[key], ask(completer, task, trigger, eagerness), task_set):
                    saved = {}
                break
        if saved:
            file.write("\n")  # A kill may have cut the last record short.
        else:
            file.truncate(0)
        for key, task in zip(keys, task_set.tasks, strict=True):
            if key not in saved:
                completion = ask(completer, task, trigger, eagerness)
                saved[key] = judge(task, completion, task_set.first_line_only)
                record = {"version": FORMAT_VERSION, "key": key, "outcome": asdict(saved[key])}
                print(json.dumps(record), file=file, flush=True)
            yield saved[key]


def _repeats(saved: Outcome, again: Completion, task_set: TaskSet) -> bool:
    answer = again.text.partition("\n")[0] if task_set.first_line_only else again.text
    as_sure = math.isclose(again.confidence, saved.confidence, abs_tol=CONFIDENCE_TOLERANCE)
    return answer == saved.answer and as_sure


def _key(task: Task, first_line_only: bool, trigger: Trigger, eagerness: float) -> str:
    asked = json.dumps([astuple(task), first_line_only, trigger, eagerness])
    return hashlib.sha256(asked.encode()).hexdigest()[:32]


def _read(journal: Path) -> dict[str, Outcome]:
    outcomes = {}
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):
            record = json.loads(line)
            if record["version"] == FORMAT_VERSION:
                saved = record["outcome"]
                saved["cost"] = Cost(**saved["cost"])
                saved["whole"] = saved["whole"] and Shown(*saved["whole"])
                saved["stops"] = tuple(Shown(*stop) for stop in saved["stops"])
                outcomes[record["key"]] = Outcome(**saved)
    return outcomes


def _files_under(root: Path) -> list[Path]:
    paths = sorted([root, *root.rglob("*")])
    return [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]
