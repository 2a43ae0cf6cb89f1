"""Slow steps, shown on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bars
from rich.progress import TaskProgressColumn, TextColumn

from midspan.core.completion import Progress


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    """A line that vanishes when done. Without a terminal, only downloads are mentioned."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), TaskProgressColumn()
    with Bars(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as bars:
        task = bars.add_task("Starting", total=None)

        def show(message: str, fraction: float | None) -> None:
            nonlocal task
            if message != bars.tasks[0].description:
                bars.remove_task(task)
                task = bars.add_task(message, total=None)
            if fraction is not None:
                bars.update(task, total=1.0, completed=fraction)
                if not console.is_terminal and message not in mentioned:
                    mentioned.add(message)
                    console.print(message, markup=False, highlight=False)

            bars.refresh()  # A refresh on a timer would draw over a question to the user.

        mentioned: set[str] = set()
        yield show
