"""What a language server and its indexing process tell each other, pickled over their pipes."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from midspan.core.project.store import File


class Rules(NamedTuple):
    """What only the server knows of privacy. The process reads the rules' files itself."""

    roots: tuple[PurePath, ...]
    called_secret: frozenset[PurePath]
    editor_settings: Mapping[str, Any]


class Orders(NamedTuple):
    near: str = ""
    rules: Rules | None = None
    buffers: Sequence[tuple[File, str | None]] = ()
    """Open files that have changed, with their text. It is None once the file is closed."""
    holds: bool | None = None
    """Whether the model is working for the user, and should have the cores to itself."""
    is_damaged: bool = False


class Saved(NamedTuple):
    """The state of the index that all windows share."""

    database: str = ""
    """Its path, once it may be searched."""
    problem: str = ""


class Buffers(NamedTuple):
    """The index of this window's open files, which never touches the disk."""

    image: bytes
    texts: dict[str, str]
    """What other files may see of each."""


def read_messages(pipe: IO[bytes]) -> Iterator[Any]:
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):  # The writer may die midway.
        while True:
            yield pickle.load(pipe)


def write_message(pipe: IO[bytes], message: Orders | Saved | Buffers) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
