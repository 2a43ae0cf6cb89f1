"""Evaluations that resume: each outcome is saved as it comes, and belongs to one engine."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from importlib import import_module, metadata
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from midspan.bench.quality import Outcome
from midspan.bench.tasks import Task
from midspan.core.errors import MidspanError

PACKAGES_THAT_DECIDE = ("midspan.bench", "midspan.core", "midspan.engine", "midspan.kernels")
LIBRARIES_THAT_DECIDE = ("torch", "transformers", "tokenizers")
CONFIDENCE_TOLERANCE = 1e-3


def fingerprint(setup: Mapping[str, object]) -> str:
    """Changes with the setup, any file that it names, midspan's code and its libraries.

    It names the journal, so a journal is only ever read by the code that wrote it.
    """
    digest = hashlib.sha256(json.dumps(setup, sort_keys=True).encode())
    for library in LIBRARIES_THAT_DECIDE:
        digest.update(ascii([one.version for one in metadata.distributions(name=library)]).encode())
    for package in PACKAGES_THAT_DECIDE:
        for folder in import_module(package).__path__:
            for path in _files_under(Path(folder)):
                digest.update(path.read_bytes())
    for key in ("model", "adapter"):
        for path in _files_under(Path(str(setup.get(key))).expanduser()):
            status = path.stat()
            digest.update(f"{path.resolve()!r} {status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:32]


def evaluate(
    score: Callable[[Task], Outcome], tasks: Sequence[Task], journal: Path, fresh: bool = False
) -> Iterator[Outcome]:
    """One outcome for each task, in order, taken from `journal` where it has one."""
    journal.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(journal.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise MidspanError("the same evaluation is already running; wait for it to end") from None
    keyed = [(hashlib.sha256(ascii(astuple(task)).encode()).hexdigest(), task) for task in tasks]
    with lock, journal.open("a", encoding="utf-8") as file:
        saved = {} if fresh else _read(journal)
        answered = [(saved[key], task) for key, task in keyed if key in saved and saved[key].answer]
        # Weights on the hub and the choice of back end can change under an equal fingerprint.
        if not all(_agree(before, score(task)) for before, task in answered[:1]):
            saved = {}
        if saved:
            file.write("\n")  # A kill may have cut the last record short.
        else:
            file.truncate(0)
        for key, task in keyed:
            if key not in saved:
                saved[key] = score(task)
                print(json.dumps({key: asdict(saved[key])}), file=file, flush=True)
            yield saved[key]


def _agree(before: Outcome, now: Outcome) -> bool:
    as_sure = math.isclose(before.confidence, now.confidence, abs_tol=CONFIDENCE_TOLERANCE)
    return before.answer == now.answer and as_sure


def _read(journal: Path) -> dict[str, Outcome]:
    records, outcomes = TypeAdapter(dict[str, Outcome]), {}
    for line in journal.read_bytes().splitlines():
        with suppress(ValueError):
            outcomes.update(records.validate_python(json.loads(line)))
    return outcomes


def _files_under(root: Path) -> list[Path]:
    paths = sorted([root, *root.rglob("*")])
    return [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]
