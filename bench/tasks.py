"""Holes with known answers, and the file format that holds them."""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from midspan.core.completion import DEFAULT_MAX_LINES, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.core.languages import canonical_language
from midspan.core.source_text import with_lf

MAX_TASK_FILE_BYTES = 256 * 2**20
GZIP_MAGIC = b"\x1f\x8b"
REQUIRED_FIELDS = ("task_id", "prompt", "suffix", "canonical_solution")
OPTIONAL_FIELDS = ("language", "test", "entry_point", "path")
DEADLINE_S = 120.0
"""Far above any real answer's time, so that no answer depends on the machine's load."""


@dataclass(frozen=True)
class Task:
    """A hole with a known answer. `prompt + canonical_solution + suffix` is the whole program."""

    task_id: str
    prompt: str
    suffix: str
    canonical_solution: str
    language: str = "python"
    test: str = ""
    """Python that defines `check(candidate)`."""
    entry_point: str = ""
    path: str = ""
    first_line_only: bool = False
    """Whether only an answer's first line is judged."""

    def request(
        self,
        trigger: Trigger = Trigger.INVOKED,
        eagerness: float = 1.0,
        max_lines: int = DEFAULT_MAX_LINES,
    ) -> Request:
        """By default nothing is held back, since silence would save time and hide mistakes."""
        request = Request(self.prompt, self.suffix, self.language, trigger, path=self.path)
        return replace(request, deadline_s=DEADLINE_S, eagerness=eagerness, max_lines=max_lines)

    def after(self, chars: int) -> "Task":
        """The hole that is left once so much of its solution has been typed."""
        typed, rest = self.canonical_solution[:chars], self.canonical_solution[chars:]
        return replace(self, prompt=self.prompt + typed, canonical_solution=rest)


def as_an_editor_asks(tasks: Sequence[Task]) -> list[Task]:
    """Where holes are whole lines, leave the last newline in the file, after the cursor.

    Both choices are made for the set as a whole, so no task gives away its answer's length.
    """
    if all(task.canonical_solution.endswith("\n") for task in tasks):
        tasks = [
            replace(
                task, canonical_solution=task.canonical_solution[:-1], suffix="\n" + task.suffix
            )
            for task in tasks
        ]
    first_line_only = all("\n" not in task.canonical_solution for task in tasks)
    return [replace(task, first_line_only=first_line_only) for task in tasks]


def read_tasks(path: Path) -> list[Task]:
    """The tasks in a JSON Lines file, gzipped or not."""
    tasks = []
    for number, line in enumerate(with_lf(_read_text(path)).split("\n"), start=1):
        try:
            if line.strip():
                tasks.append(_parse_task(line))
        except MidspanError as error:
            raise MidspanError(f"{path}, line {number}: {error}") from None
    if not tasks:
        raise MidspanError(f"{path} holds no tasks")
    return tasks


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file
            data = stream.read(MAX_TASK_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise MidspanError(f"{path} is a damaged gzip file; download it again") from None
    except OSError as error:
        raise MidspanError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_TASK_FILE_BYTES:
        raise MidspanError(f"{path} is over the limit of {MAX_TASK_FILE_BYTES >> 20} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise MidspanError(f"{path} is not a JSON Lines file in UTF-8, -16 or -32") from None


def _parse_task(line: str) -> Task:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise MidspanError("expected a task, as one JSON object on one line")
    if isinstance(record.get("task_id"), int):
        record["task_id"] = str(record["task_id"])
    values: dict[str, Any] = {}
    for name in REQUIRED_FIELDS + OPTIONAL_FIELDS:
        if isinstance(value := record.get(name), str):
            values[name] = with_lf(value)
        elif value is not None or name in REQUIRED_FIELDS:
            raise MidspanError(f"`{name}` should be a string")
    values["language"] = canonical_language(values.get("language", Task.language))
    task = Task(**values)
    if task.test and not (task.language == "python" and task.entry_point.isidentifier()):
        raise MidspanError("a task with a `test` must be Python and name its `entry_point`")
    return task
