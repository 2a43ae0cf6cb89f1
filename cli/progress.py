"""Slow steps, shown on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import Progress as Bars
from rich.progress import TaskProgressColumn, TextColumn, TimeRemainingColumn

from midspan.core.completion import Progress


def say(message: str) -> None:
    """Unlike `click.echo`, this finds the stream through which a live bar prints lasting lines."""
    print(message, file=sys.stderr, flush=True)


def logged_progress(logs_every_step: bool = True) -> Progress:
    """A lasting line for each step, once. A long step is one that reports its fraction."""
    say_once = cache(say)

    def show(message: str, fraction: float | None) -> None:
        if fraction is not None or logs_every_step:
            say_once(message)

    return show


@contextmanager
def terminal_progress(logs_every_step: bool = False) -> Iterator[Progress]:
    """A line that vanishes when done. Without a terminal, long steps are logged."""
    if not (console := Console(stderr=True)).is_terminal:
        yield logged_progress(logs_every_step)
        return
    text = TextColumn("{task.description}", markup=False)
    columns = text, TaskProgressColumn(), TimeRemainingColumn()
    with Bars(*columns, console=console, transient=True, auto_refresh=False) as bars:
        bars.add_task("Starting", total=None)

        def show(message: str, fraction: float | None) -> None:
            if message != bars.tasks[0].description:
                bars.remove_task(bars.task_ids[0])
                bars.add_task(message, total=None)
            if fraction is not None:
                bars.update(bars.task_ids[0], total=1.0, completed=fraction)
            bars.refresh()  # A refresh on a timer would draw over a question to the user.

        yield show
