"""The completion engine. `load` and the others named here are its whole public interface.

>>> from midspan.engine import Request, load
>>> load().complete(Request(prefix="import collec", language="python")).text
'tions'
"""

from pathlib import Path

from midspan.core.completion import Completer, Completion, Progress, Request, Trigger
from midspan.core.edits.asking import NextEdit, next_edit
from midspan.core.edits.question import Edit
from midspan.core.errors import MidspanError

__all__ = [
    "Completer",
    "Completion",
    "Edit",
    "MidspanError",
    "NextEdit",
    "Request",
    "Trigger",
    "load",
    "next_edit",
]


def load(
    model: str = "auto",
    *,
    adapter: str | Path = "auto",
    verify: str = "auto",
    temperature: float = 0.0,
    device: str = "auto",
    threads: int = 0,
    cache: bool = True,
    progress: Progress | None = None,
) -> Completer:
    """Load a model, downloading it first if need be. Raises `MidspanError` if it cannot.

    The arguments mean what the settings of the same names do.
    """
    # Imported here, so that this package's lighter modules load without the whole engine.
    from midspan.engine.loading.automatic_model import load_engine
    from midspan.engine.loading.options import Options

    options = Options(model, str(adapter), device, threads, cache, verify, temperature, serves=None)
    return load_engine(options, progress)
